// The operations on regions, and the nodes of views and of writes through views.
#include "autograd/regions.h"

#include "autograd/node.h"
#include "autograd/record.h"
#include "core/backend/raw.h"

namespace tapewatch::detail {
namespace {

Tensor region_of(const TensorImpl& whole, Layout where) {
  where.offset += whole.layout.offset;
  return alias(whole, where);
}

// Maps regions of the view to regions of its input, so a chain of views never builds the gradients in between. A view
// of a view has the chain's first tensor as a second input, and goes straight there unless somebody needs the gradients
// in between. Otherwise `rest = rest.slice(0, 1)` in a loop would pass each region through all earlier slices.
class ViewNode final : public Node {
 public:
  ViewNode() : Node(Kind::View) {}

  void backward(BackwardContext& pass) override {
    const size_t input = pass.must_visit_views() ? 0 : inputs().size() - 1;
    const Layout view = where_in(input);
    GradientSum& sum = pass.incoming();
    for (Region& region : sum.take_regions()) {
      if (region.indices.positions.defined()) {
        pass.set_indexed(input, region.indices.remapped(view, numel_of(pass.input_spec(input).sizes())),
                         std::move(region.values));
      } else if (const auto outer = composed(region.where, view)) {
        pass.set_region(input, *outer, std::move(region.values));
      } else {
        sum.add(std::move(region), outputs()[0], false);
      }
    }
    sum.densify(outputs()[0]);
    if (pass.grad().defined()) pass.set_region(input, view, pass.take_grad());
  }

  Layout where_in(size_t input) const { return (input == 0 ? where : where_in_first).unpack(); }

  PackedLayout where, where_in_first;
};

// A write to a region. Input 0 is the tensor before the write, and input 1 the written values.
class WriteNode final : public Node {
 public:
  void backward(BackwardContext& pass) override {
    const Layout region = where.unpack();
    Tensor gradient = pass.take_grad();
    if (!impl(gradient).contiguous) gradient = gradient.contiguous();
    if (pass.needs(1)) pass.set(1, read_region(gradient, region));
    if (pass.needs(0)) pass.set(0, clear_region(std::move(gradient), region));
  }

  PackedLayout where;
};

// Input 0 is the dense part; the others are the regions' values.
class AddRegionsNode final : public Node {
 public:
  void backward(BackwardContext& pass) override {
    Tensor gradient = pass.take_grad().contiguous();
    for (size_t i = 0; i < layouts.size(); ++i) {
      if (pass.needs(i + 1)) pass.set(i + 1, read_region(gradient, layouts[i]));
    }
    if (pass.needs(0)) pass.set(0, std::move(gradient));
  }

  pool::Vector<Layout> layouts;
};

}  // namespace

Tensor owned(Tensor gradient) {  // NOLINT(performance-unnecessary-value-param): the caller gives it up
  const TensorImpl& given = impl(gradient);
  if (!given.contiguous || !is_sole_owner(given)) return raw::clone(given);
  return given.grad_fn || given.base ? alias(given, given.layout) : gradient;
}

Edge viewed(const Origin& origin, Edge whole, const Layout& where, const TensorImpl& like) {
  auto* parent = whole.node->kind() == Node::Kind::View ? static_cast<ViewNode*>(whole.node.get()) : nullptr;
  const auto in_first =
      parent != nullptr ? composed(where, parent->where_in(parent->inputs().size() - 1)) : std::nullopt;
  Ref<ViewNode> node = Node::make<ViewNode>(origin, {.inputs = in_first ? 2U : 1U});
  if (in_first) {
    node->where_in_first.assign(*in_first, in_first->is_contiguous());
    node->inputs()[1] = parent->inputs().back();
  }
  node->where.assign(where, where.is_contiguous());
  node->outputs()[0].assign(like.backend(), like.dtype, where);
  if (tape.detects_anomalies) [[unlikely]]
    mark_if_not_finite(*node, like);
  node->inputs()[0] = std::move(whole);
  return {std::move(node)};
}

DimSet summed_dims(Node& node) {
  if (node.kind() != Node::Kind::View) return 0;
  auto& view = static_cast<ViewNode&>(node);
  return view.where_in(view.inputs().size() - 1).repeated_dims();
}

Edge overwritten(const Origin& origin, Edge before, Edge values, const Layout& where, const TensorImpl& whole) {
  Ref<WriteNode> node = Node::make<WriteNode>(origin, {.inputs = 2});
  node->where.assign(where, where.is_contiguous());
  set_result(*node, 0, whole);
  node->inputs()[0] = std::move(before);
  node->inputs()[1] = std::move(values);
  return {std::move(node)};
}

Tensor read_region(const Tensor& gradient, const Layout& where) {
  Tensor values = raw::clone(impl(region_of(impl(gradient), where)));
  Edge whole = edge_if_recording(gradient);
  if (whole.node) set_grad_fn(impl(values), viewed(*tape.origin, std::move(whole), where, impl(values)));
  return values;
}

Tensor clear_region(Tensor gradient, const Layout& where) {
  Edge before = edge_if_recording(gradient);
  Tensor result = owned(std::move(gradient));
  TensorImpl& whole = impl(result);
  raw::fill(region_of(whole, where), 0);
  if (before.node) set_grad_fn(whole, overwritten(*tape.origin, std::move(before), {}, where, whole));
  return result;
}

Tensor add_regions(Tensor gradient, std::span<const Region> regions) {
  Edge before = edge_if_recording(gradient);
  Tensor result = owned(std::move(gradient));
  bool recorded = static_cast<bool>(before.node);
  for (const Region& region : regions) {
    const Tensor part = region_of(impl(result), region.where);
    raw::elementwise<functors::Add>(part, {part, region.values});
    recorded = records(region.values) || recorded;
  }
  if (!recorded) return result;

  Ref<AddRegionsNode> node = Node::make<AddRegionsNode>(*tape.origin, {.inputs = 1 + regions.size()});
  node->outputs()[0].assign(impl(result));
  node->inputs()[0] = std::move(before);
  for (size_t i = 0; i < regions.size(); ++i) {
    node->inputs()[i + 1] = edge_of(impl(regions[i].values));
    node->layouts.push_back(regions[i].where);
  }
  set_grad_fn(impl(result), {std::move(node)});
  return result;
}

}  // namespace tapewatch::detail
