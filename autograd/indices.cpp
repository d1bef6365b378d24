#include "autograd/indices.h"

#include <numeric>

#include "autograd/anomaly.h"
#include "autograd/hooks.h"
#include "autograd/regions.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "tapewatch/elementwise.h"

namespace tapewatch::detail {
namespace {

IndexCall index_call(ScalarType dtype, const Indices& picks, Buffer<void> table, Buffer<void> values) {
  return {dtype, picks.shape, picks.picked_sizes()[1], buffer_of(picks.positions), table, values, picks.per_element};
}

// As positions in memory, counted from the tensor's first element.
Indices in_memory(const TensorImpl& tensor, const Indices& picks) {
  return tensor.contiguous ? picks
                           : picks.through({tensor.layout.sizes, tensor.layout.strides, 0}, tensor.layout.span());
}

// It saves the positions, and for Replace which of them stayed.
class PutNode final : public Node {
 public:
  PutNode(const Indices& picks, ReduceOp combine)
      : lines_(picks.shape), per_element_(picks.per_element), combine_(combine) {}

  void backward(BackwardContext& pass) override {
    const Indices picks{pass.saved(0), lines_, per_element_};
    const Dims picked = picks.picked_sizes();
    if (pass.needs(1)) {
      Tensor values = take(pass.grad(), picks, picked);
      if (combine_ == ReduceOp::Replace) values = where(pass.saved(1), values, 0);
      pass.set(1, values.view(pass.input_spec(1).sizes()));
    }
    if (!pass.needs(0)) return;
    if (combine_ == ReduceOp::Add) return pass.set(0, pass.take_grad());
    const Tensor zeros = raw::full(*outputs()[0].backend, outputs()[0].dtype, picked, 0);
    pass.set(0, put(pass.take_grad(), picks, zeros, ReduceOp::Replace));
  }

 private:
  AxisShape lines_;
  bool per_element_;
  ReduceOp combine_;
};

// Returns the target's new history, if it has one.
Edge scatter_and_record(const TensorImpl& target, Edge before, const Indices& picks, const Tensor& values,
                        ReduceOp combine) {
  Edge source = tape.recording ? edge_of(impl(values)) : Edge();
  Tensor is_last;
  if (source.node && combine == ReduceOp::Replace)
    is_last = raw::full(target.backend(), kBool,
                        picks.per_element ? picks.picked_sizes() : Dims{picks.positions.numel(), 1}, true);
  scatter_into(target, picks, values, combine, is_last);
  if (!before.node && !source.node) return {};

  Ref<PutNode> node =
      Node::make<PutNode>(*tape.origin, {.inputs = 2, .saved = is_last.defined() ? 2U : 1U}, picks, combine);
  set_result(*node, 0, target);
  node->inputs()[0] = std::move(before);
  node->inputs()[1] = std::move(source);
  node->save(0, impl(picks.positions), SavedRole::constant());
  if (is_last.defined()) node->save(1, impl(is_last), SavedRole::constant());
  return {std::move(node)};
}

}  // namespace

Indices Indices::flattened(const Layout& where, int64_t count) const {
  Backend& backend = impl(positions).backend();
  const Tensor offsets = allocate(backend, kInt64, {numel_of(picked_sizes())});
  if (offsets.numel() > 0)
    launch(backend, IndexOffsetsCall{index_call(kInt64, *this, {}, {}), where, buffer_of(offsets)});
  return {offsets, {1, count, 1}};
}

Indices Indices::through(const Layout& where, int64_t count) const {
  if (where.numel() == count && where.is_contiguous()) return *this;
  Layout slices = coalesced(where);
  if (per_element || slices.rank() == 0 || slices.strides.back() != 1) return flattened(where, count);
  // The longest slices that all start at a multiple of their length.
  int64_t length = std::gcd(std::gcd(shape.inner, slices.sizes.back()), std::gcd(slices.offset, count));
  for (int d = 0; d + 1 < slices.rank(); ++d) length = std::gcd(length, slices.strides[d]);
  for (int d = 0; d + 1 < slices.rank(); ++d) slices.strides[d] /= length;
  slices.sizes.back() /= length;
  slices.offset /= length;
  const Indices whole_slices{positions, {shape.outer, shape.extent, shape.inner / length}};
  return {whole_slices.flattened(slices, count / length).positions, {1, count / length, length}};
}

void add_positions(const Tensor& positions, const Tensor& index, int64_t extent, int64_t stride, bool wraps) {
  if (positions.numel() == 0) return;
  const Tensor dense = raw::contiguous(index.numel() == positions.numel() ? index : index.expand_as(positions));
  launch(impl(positions).backend(),
         RavelIndexCall{positions.numel(), buffer_of(dense), extent, stride, wraps, buffer_of(positions)});
}

void scatter_into(const TensorImpl& target, const Indices& picks, const Tensor& values, ReduceOp combine,
                  const Tensor& is_last) {
  if (impl(values).numel == 0) return;
  const Indices placed = in_memory(target, picks);
  const Tensor dense = raw::contiguous(values);
  launch(target.backend(),
         ScatterCall{index_call(target.dtype, placed, target.buffer(), buffer_of(dense)), combine, buffer_of(is_last)});
}

Tensor take(const Tensor& x, const Indices& picks, IntArrayRef sizes) {
  Tensor out = allocate(impl(x).backend(), impl(x).dtype, sizes);
  if (impl(out).numel > 0) {
    const Tensor table = picks.are_sparse() ? x : raw::contiguous(x);
    const Indices placed = in_memory(impl(table), picks);
    launch(impl(x).backend(), GatherCall{index_call(x.dtype(), placed, buffer_of(table), buffer_of(out))});
  }
  if (!records(x)) return out;
  record(out, {&x}, {&picks.positions}, [lines = picks.shape, per_element = picks.per_element](BackwardContext& pass) {
    pass.set_picked(0, {pass.saved(0), lines, per_element}, pass.take_grad());
  });
  return out;
}

Tensor put(Tensor base, const Indices& picks, const Tensor& values, ReduceOp combine) {
  Edge before = tape.recording ? edge_of(impl(base)) : Edge();
  Tensor result = owned(std::move(base));
  set_grad_fn(impl(result), scatter_and_record(impl(result), std::move(before), picks, values, combine));
  return result;
}

void put_in_place(const Tensor& target, Indices picks, Tensor values, ReduceOp combine) {
  const bool recorded = check_write(target, needs_gradient(values));
  TensorImpl& written = impl(target);
  if (may_overlap(written, impl(values))) values = values.to(values.options(), false, true);
  if (may_overlap(written, impl(picks.positions))) picks.positions = raw::clone(impl(picks.positions));
  if (!written.contiguous && (!picks.are_sparse() || (recorded && any_view_has_listeners()))) {
    target.copy_(put(target, picks, values, combine));
    return;
  }
  // A write to the view would cost all of the view in backward.
  if (recorded && (written.base || !written.contiguous) && picks.are_sparse() && !any_view_has_listeners()) {
    const auto [base, where] = place_in_base(target);
    return put_in_place(base, picks.through(where, base.numel()), std::move(values), combine);
  }
  Edge after = scatter_and_record(written, recorded ? edge_of(written) : Edge(), picks, values, combine);
  written.storage->bump_version();
  if (recorded) record_update(target, std::move(after));
}

}  // namespace tapewatch::detail
