// index() and index_put(), with NumPy's rules. Integers, slices and new dims (basic indexing) make a view first.
// Index tensors (advanced indexing) then select from that view.
#include "tapewatch/indexing.h"

#include <algorithm>

#include "autograd/views.h"
#include "core/backend/raw.h"
#include "ops/operands.h"
#include "tapewatch/factories.h"

namespace tapewatch {

using namespace detail;
using indexing::TensorIndex;

namespace {

bool is_mask(const Tensor& index) { return index.dtype() == kBool || index.dtype() == kUInt8; }

}  // namespace

class detail::Selection {
  // An index tensor that covers `span` dims of the view, starting at `dim`. Only a mask covers more than one.
  struct IndexTensor {
    Tensor index;
    int dim, span;
  };

 public:
  Selection(const Tensor& x, ArrayRef<TensorIndex> indices) : items_(indices.begin(), indices.end()) {
    const int rank = checked(x).rank();
    int used = 0, ellipses = 0;
    for (TensorIndex& item : items_) {
      if (item.kind_ == Kind::Advanced) simplify(item);
      used += span_of(item);
      ellipses += item.kind_ == Kind::Rest ? 1 : 0;
    }
    if (used > rank) fail("{} indices are too many for shape {}", used, x.sizes());
    if (ellipses > 1) fail("only one Ellipsis is allowed");
    ellipsis_dims_ = rank - used;
    const bool changes_layout = find_tensor_indices();
    view_ = has_tensor_indices() && !changes_layout
                ? x
                : make_view(x, [&](const Layout& layout) { return sliced(layout); });
    if (has_tensor_indices()) find_positions();
  }

  Tensor read() const { return has_tensor_indices() ? take(view_, indices_, sizes_) : view_; }

  void write(Tensor values, ReduceOp op) const {
    const IntArrayRef sizes = has_tensor_indices() ? IntArrayRef(sizes_) : view_.sizes();
    while (checked(values, "the source").rank() > rank_of(sizes) && values.size(0) == 1) values = values.squeeze(0);
    if (!broadcasts_to(values.sizes(), sizes))
      fail("a source of shape {} does not broadcast to the indexed shape {}", values.sizes(), sizes);
    if (has_tensor_indices()) return put_in_place(view_, indices_, values.to(view_).expand(sizes), op);
    op == ReduceOp::Add ? view_.add_(values) : view_.copy_(values);
  }

  void write(Scalar value) const {
    if (has_tensor_indices()) return write(full({}, value, view_.options()), ReduceOp::Replace);
    view_.fill_(value);
  }

 private:
  using Kind = TensorIndex::Kind;

  bool has_tensor_indices() const { return !tensor_indices_.empty(); }

  // As in libtorch, an integer tensor without dims acts as a plain integer.
  static void simplify(TensorIndex& item) {
    const TensorImpl& index = checked(item.tensor_, "an index");
    if (is_floating(index.dtype)) fail("a tensor that is an index must hold integers or bool, got {}", index.dtype);
    if (index.rank() == 0 && !is_mask(item.tensor_)) item = item.tensor_.item<int64_t>();
  }

  // How many dims of the indexed tensor the item uses up.
  static int span_of(const TensorIndex& item) {
    if (item.kind_ == Kind::Advanced) return is_mask(item.tensor_) ? impl(item.tensor_).rank() : 1;
    return item.kind_ == Kind::Position || item.kind_ == Kind::Range ? 1 : 0;
  }
  // True for None, and for a mask without dims, which adds a dim and then selects from it.
  static bool adds_dim(const TensorIndex& item) { return item.kind_ != Kind::Rest && span_of(item) == 0; }

  // Lists the index tensors. Returns whether the other items change the layout, so that a view is needed.
  bool find_tensor_indices() {
    bool changes_layout = false;
    int dim = 0;
    for (const TensorIndex& item : items_) {
      const int span = item.kind_ == Kind::Rest       ? ellipsis_dims_
                       : item.kind_ == Kind::Position ? 0
                                                      : std::max(span_of(item), 1);
      if (item.kind_ == Kind::Advanced) tensor_indices_.push_back({item.tensor_, dim, span});
      dim += span;
      const bool is_sliced = item.slice_.start_ || item.slice_.stop_ || item.slice_.step_ != 1;
      changes_layout = changes_layout || is_sliced || item.kind_ == Kind::Position || adds_dim(item);
    }
    return changes_layout;
  }

  Layout sliced(Layout layout) const {
    const int rank = layout.rank();
    // New dims are inserted last, or the rank could pass its limit on the way.
    Dims new_dims;
    int dim = 0;
    for (const TensorIndex& item : items_) {
      if (item.kind_ == Kind::Position) select_in(layout, dim, item.position_, dim + rank - layout.rank());
      if (item.kind_ == Kind::Range) slice_in(layout, dim++, item.slice_.start_, item.slice_.stop_, item.slice_.step_);
      if (item.kind_ == Kind::Rest) dim += ellipsis_dims_;
      if (item.kind_ == Kind::Advanced) dim += span_of(item);
      if (adds_dim(item)) new_dims.push_back(dim + new_dims.size());
    }
    for (const int64_t place : new_dims) {
      layout.sizes.insert(static_cast<int>(place), 1);
      layout.strides.insert(static_cast<int>(place), 1);
    }
    return layout;
  }

  // As in NumPy, if the index tensors are not adjacent, their dims move to the front.
  void make_tensor_indices_adjacent() {
    const auto are_apart = [](const IndexTensor& a, const IndexTensor& b) { return a.dim + a.span != b.dim; };
    if (std::ranges::adjacent_find(tensor_indices_, are_apart) == tensor_indices_.end()) return;
    Dims order;
    for (IndexTensor& entry : tensor_indices_) {
      const int first = std::exchange(entry.dim, order.size());
      for (int d = first; d < first + entry.span; ++d) order.push_back(d);
    }
    for (int d = 0; d < view_.dim(); ++d) {
      if (std::ranges::count(order, d) == 0) order.push_back(d);
    }
    view_ = view_.permute(order);
  }

  // Returns the entry's indices as int64 on the view's device. A mask gives flat indices into the dims that it covers.
  Tensor flat_index(const IndexTensor& entry) const {
    if (!entry.index.is_cpu()) check_same_device(impl(view_), impl(entry.index));
    if (!is_mask(entry.index)) return entry.index.to(view_.device(), kInt64);
    const IntArrayRef covered = view_.sizes().slice(entry.dim, entry.span);
    if (sizes_with_a_dim(entry.index) != covered)
      fail("a mask of shape {} does not match the indexed dims {}", entry.index.sizes(), covered);
    return entry.index.to(kBool).reshape(-1).nonzero().view(-1).to(view_.device());
  }

  void find_positions() {
    make_tensor_indices_adjacent();
    Dims shape;
    for (IndexTensor& entry : tensor_indices_) {
      entry.index = flat_index(entry);
      shape = broadcast_sizes(shape, entry.index.sizes());
    }
    const IntArrayRef sizes = view_.sizes();
    const int first = tensor_indices_.front().dim, end = tensor_indices_.back().dim + tensor_indices_.back().span;
    indices_ = {raw::full(impl(view_).backend(), kInt64, shape, 0), axis_shape(sizes, first, end)};
    for (const IndexTensor& entry : tensor_indices_) {
      const AxisShape own = axis_shape(sizes.slice(0, end), entry.dim, entry.dim + entry.span);
      ravel_index(indices_.positions, entry.index, own.extent, own.inner, true);
    }
    sizes_ = sizes.slice(0, first);
    for (const IntArrayRef part : {IntArrayRef(shape), sizes.slice(end)}) {
      for (const int64_t size : part) sizes_.push_back(size);
    }
  }

  pool::Vector<TensorIndex> items_;
  int ellipsis_dims_;  // the dims that an Ellipsis stands for
  pool::Vector<IndexTensor> tensor_indices_;
  Tensor view_;
  Indices indices_;
  Dims sizes_;
};

TensorIndex::TensorIndex(const char (&dots)[4], CallSite site) : kind_(Kind::Rest) {
  const Frame frame("index", site);
  const std::string_view text(dots, 3);
  if (text != "...") fail(R"(the only text that is an index is "...", got "{}")", printable(text));
}

Tensor TensorIndex::as_mask(bool truth) { return raw::full(host_backend(), kBool, {}, truth); }

Tensor Tensor::index(ArrayRef<TensorIndex> indices, CallSite site) const {
  const OpCall call("index", site, *this);
  return Selection(*this, indices).read();
}

// Takes only an index that gives a view, or `x[mask] = 0` would write to a copy.
Tensor Tensor::operator[](Operand position) const {
  const OpCall call("select", position.where, *this);
  if (checked(position.tensor, "the index").rank() > 0 || is_mask(position.tensor))
    fail("x[i] takes one integer; for several or a mask, use index({{i}}) and index_put_({{i}}, values)");
  return index({position.tensor});
}

Tensor Tensor::index_put_(ArrayRef<TensorIndex> indices, const Tensor& values, CallSite site) const&& {
  const OpCall call("index_put_", site, *this, values);
  Selection(*this, indices).write(values, ReduceOp::Replace);
  return *this;
}

Tensor Tensor::index_put_(ArrayRef<TensorIndex> indices, Scalar value, CallSite site) const&& {
  const OpCall call("index_put_", site, *this);
  Selection(*this, indices).write(value);
  return *this;
}

Tensor Tensor::index_put_(OptionalTensors indices, const Tensor& values, bool accumulate, CallSite site) const&& {
  const OpCall call("index_put_", site, *this, values);
  pool::Vector<TensorIndex> items;
  for (const std::optional<Tensor>& index : indices)
    items.push_back(index && index->defined() ? TensorIndex(*index) : TensorIndex(indexing::Slice()));
  Selection(*this, items).write(values, accumulate ? ReduceOp::Add : ReduceOp::Replace);
  return *this;
}

Tensor Tensor::index_put(OptionalTensors indices, const Tensor& values, bool accumulate, CallSite site) const {
  const OpCall call("index_put", site, *this, values);
  return clone().index_put_(indices, values, accumulate);
}

}  // namespace tapewatch
