// Launches and records the gathers and scatters.
#include "autograd/indices.h"

#include <numeric>

#include "autograd/hooks.h"
#include "autograd/node.h"
#include "autograd/regions.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "tapewatch/elementwise.h"

namespace tapewatch::detail {
namespace {

IndexCall index_call(ScalarType dtype, const Indices& indices, Buffer<void> table, Buffer<void> values) {
  return {dtype, indices.shape, indices.value_sizes()[1], buffer_of(indices.positions),
          table, values,        indices.per_element};
}

// Converts indices into a contiguous tensor to offsets from the first element of `tensor`, which may be strided.
Indices in_storage_order(const TensorImpl& tensor, const Indices& indices) {
  return tensor.contiguous ? indices
                           : indices.remapped({tensor.layout.sizes, tensor.layout.strides, 0}, tensor.layout.span());
}

// The node of put() saves the positions, and for Replace a mask of the values that no later one overwrote.
void put_backward(BackwardContext& pass, const Indices& indices, ReduceOp op) {
  const Dims sizes = indices.value_sizes();
  if (pass.needs(1)) {
    Tensor values = take(pass.grad(), indices, sizes);
    if (op == ReduceOp::Replace) values = where(pass.saved(1), values, 0);
    pass.set(1, values.view(pass.input_spec(1).sizes()));
  }
  if (!pass.needs(0)) return;
  if (op == ReduceOp::Add) return pass.set(0, pass.take_grad());
  const Tensor zeros = raw::full(impl(pass.grad()).backend(), pass.grad().dtype(), sizes, 0);
  pass.set(0, put(pass.take_grad(), indices, zeros, ReduceOp::Replace));
}

// Returns the edge to the target's new grad_fn, which is empty if nothing needs a gradient.
Edge scatter_and_record(const TensorImpl& target, Edge before, const Indices& indices, const Tensor& values,
                        ReduceOp op) {
  Edge source = edge_if_recording(values);
  Tensor is_last;
  if (source.node && op == ReduceOp::Replace)
    is_last = raw::full(target.backend(), kBool,
                        indices.per_element ? indices.value_sizes() : Dims{indices.positions.numel(), 1}, true);
  scatter_into(target, indices, values, op, is_last);
  if (!before.node && !source.node) return {};

  const auto formula = [shape = indices.shape, per_element = indices.per_element, op](BackwardContext& pass) {
    put_backward(pass, {pass.saved(0), shape, per_element}, op);
  };
  Ref<Node> node = Node::make<FormulaNode<decltype(formula)>>(*tape.origin, {2, is_last.defined() ? 2U : 1U}, formula);
  set_result(*node, 0, target);
  node->inputs()[0] = std::move(before);
  node->inputs()[1] = std::move(source);
  node->save(0, impl(indices.positions), SavedRole::constant());
  if (is_last.defined()) node->save(1, impl(is_last), SavedRole::constant());
  return {std::move(node)};
}

}  // namespace

Indices Indices::flattened(const Layout& where, int64_t count) const {
  Backend& backend = impl(positions).backend();
  const Tensor offsets = allocate(backend, kInt64, {numel_of(value_sizes())});
  if (offsets.numel() > 0)
    launch(backend, IndexOffsetsCall{index_call(kInt64, *this, {}, {}), where, buffer_of(offsets)});
  return {offsets, {1, count, 1}};
}

Indices Indices::remapped(const Layout& where, int64_t count) const {
  if (where.numel() == count && where.is_contiguous()) return *this;
  Layout slices = coalesced(where);
  if (per_element || slices.rank() == 0 || slices.strides.back() != 1) return flattened(where, count);
  // Find the longest slice length at whose multiples all slices start.
  int64_t length = std::gcd(std::gcd(shape.inner, slices.sizes.back()), std::gcd(slices.offset, count));
  for (int d = 0; d + 1 < slices.rank(); ++d) length = std::gcd(length, slices.strides[d]);
  for (int d = 0; d + 1 < slices.rank(); ++d) slices.strides[d] /= length;
  slices.sizes.back() /= length;
  slices.offset /= length;
  const Indices whole_slices{positions, {shape.outer, shape.extent, shape.inner / length}};
  return {whole_slices.flattened(slices, count / length).positions, {1, count / length, length}};
}

void ravel_index(const Tensor& positions, const Tensor& index, int64_t extent, int64_t stride, bool wraps) {
  if (positions.numel() == 0) return;
  const Tensor dense = raw::contiguous(index.numel() == positions.numel() ? index : index.expand_as(positions));
  launch(impl(positions).backend(),
         RavelIndexCall{positions.numel(), buffer_of(dense), extent, stride, wraps, buffer_of(positions)});
}

void scatter_into(const TensorImpl& target, const Indices& indices, const Tensor& values, ReduceOp op,
                  const Tensor& is_last) {
  if (impl(values).numel == 0) return;
  const Indices in_storage = in_storage_order(target, indices);
  const Tensor dense = raw::contiguous(values);
  launch(target.backend(), ScatterCall{index_call(target.dtype, in_storage, target.buffer(), buffer_of(dense)), op,
                                       buffer_of(is_last), in_storage.are_distinct});
}

Tensor take(const Tensor& x, const Indices& indices, IntArrayRef sizes) {
  Tensor out = allocate(impl(x).backend(), impl(x).dtype, sizes);
  if (impl(out).numel > 0) {
    const Tensor table = indices.are_sparse() ? x : raw::contiguous(x);
    const Indices in_storage = in_storage_order(impl(table), indices);
    launch(impl(x).backend(), GatherCall{index_call(x.dtype(), in_storage, buffer_of(table), buffer_of(out))});
  }
  if (!records(x)) return out;
  record(out, {&x}, {&indices.positions},
         [shape = indices.shape, per_element = indices.per_element,
          are_distinct = indices.are_distinct](BackwardContext& pass) {
           pass.set_indexed(0, {pass.saved(0), shape, per_element, are_distinct}, pass.take_grad());
         });
  return out;
}

Tensor put(Tensor base, const Indices& indices, const Tensor& values, ReduceOp op) {
  Edge before = edge_if_recording(base);
  Tensor result = owned(std::move(base));
  set_grad_fn(impl(result), scatter_and_record(impl(result), std::move(before), indices, values, op));
  return result;
}

void put_in_place(const Tensor& target, Indices indices, Tensor values, ReduceOp op) {
  const bool recorded = check_write(target, needs_gradient(values));
  TensorImpl& written = impl(target);
  if (may_overlap(written, impl(values))) values = values.to(values.options(), false, true);
  if (may_overlap(written, impl(indices.positions))) indices.positions = raw::clone(impl(indices.positions));
  if (!written.contiguous && (!indices.are_sparse() || (recorded && any_view_has_listeners()))) {
    target.copy_(put(target, indices, values, op));
    return;
  }
  // Write to the base instead, because backward of a write to the view would touch all of the view.
  if (recorded && (written.base || !written.contiguous) && indices.are_sparse() && !any_view_has_listeners()) {
    const auto [base, where] = place_in_base(target);
    return put_in_place(base, indices.remapped(where, base.numel()), std::move(values), op);
  }
  Edge after = scatter_and_record(written, recorded ? edge_of(written) : Edge(), indices, values, op);
  written.storage->bump_version();
  if (recorded) record_update(target, std::move(after));
}

}  // namespace tapewatch::detail
