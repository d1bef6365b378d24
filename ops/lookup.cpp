// Slices picked by a tensor of indices. Reading them and adding to them are each other's gradient.
#include "autograd/record.h"
#include "core/raw.h"
#include "ops/operands.h"

namespace tapewatch {

using namespace detail;

namespace {

// A tensor without dims counts as one of one element.
Dims sizes_with_a_dim(const TensorImpl& tensor) { return tensor.rank() == 0 ? Dims{1} : tensor.layout.sizes; }

Tensor checked_index(const Tensor& index, const TensorImpl& table, int dim) {
  const TensorImpl& given = checked(index, "the index");
  if (given.dtype != kInt64 && given.dtype != kInt32) fail("the index must be int64 or int32, got {}", given.dtype);
  if (given.rank() > 1) fail("the index must have at most 1 dim, got shape {}", given.sizes());
  check_same_device(table, given);
  if (given.numel > 0 && sizes_with_a_dim(table)[dim] == 0)
    fail("no index is in range for dim {} of shape {}", dim, table.sizes());
  return raw::contiguous(index.to(kInt64));
}

// All three are contiguous.
LookupCall lookup_call(const TensorImpl& table, int dim, const TensorImpl& index, const TensorImpl& picked) {
  const Dims sizes = sizes_with_a_dim(table);
  const IntArrayRef all = sizes;
  return {table.dtype,
          numel_of(all.slice(0, dim)),
          sizes[dim],
          index.numel,
          numel_of(all.slice(dim + 1)),
          reinterpret_cast<const int64_t*>(index.data()),
          table.data(),
          picked.data()};
}

}  // namespace

Tensor Tensor::index_select(int64_t dim, const Tensor& index, CallSite site) const {
  const OpCall call("index_select", site, *this, index);
  const TensorImpl& x = checked(*this);
  const int axis = wrap_dim(dim, x.rank());
  const Tensor positions = checked_index(index, x, axis);
  if (x.rank() == 0 && index.numel() != 1) fail("a tensor without dims needs 1 index, got {}", index.numel());
  Dims sizes = x.sizes();
  if (x.rank() > 0) sizes[axis] = index.numel();
  Tensor out = allocate(x.backend(), x.dtype, sizes);
  if (out.numel() > 0) {
    x.backend().gather(lookup_call(impl(raw::contiguous(*this)), axis, impl(positions), impl(out)));
    count_work(0, 2 * impl(out).bytes() + impl(positions).bytes());
  }
  if (!records(*this)) return out;
  record(out, {this}, {&positions}, [axis](Backward& pass) {
    pass.set(0, zeros_for(pass.input_spec(0)).index_add(axis, pass.saved(0), pass.grad()));
  });
  return out;
}

Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source, Scalar alpha, CallSite site) const {
  const OpCall call("index_add", site, *this, index, source);
  const int axis = wrap_dim(dim, checked(*this).rank());
  const Tensor positions = checked_index(index, impl(*this), axis);
  Dims wanted = sizes_with_a_dim(impl(*this));
  wanted[axis] = index.numel();
  if (checked(source, "the source").rank() != impl(*this).rank() ||
      IntArrayRef(wanted) != sizes_with_a_dim(impl(source))) {
    fail("{} indices into dim {} of shape {} need a source of shape {}, got {}", index.numel(), axis, sizes(), wanted,
         source.sizes());
  }
  Tensor base = *this, terms = source;
  unify_operands({&base, &terms});
  if (alpha.isFloatingPoint() && !base.is_floating_point())
    fail("alpha must be an integer for {} tensors, got {}", base.dtype(), alpha);
  if (alpha.toDouble() != 1) terms = terms.mul(alpha).to(base.dtype());

  Tensor out = raw::clone(impl(base));
  if (terms.numel() > 0) {
    impl(out).backend().scatter_add(lookup_call(impl(out), axis, impl(positions), impl(raw::contiguous(terms))));
    count_work(terms.numel(), 3 * impl(terms).bytes() + impl(positions).bytes());
  }
  if (!records(base, terms)) return out;
  record(out, {&base, &terms}, {if_needed(terms, positions)}, [axis](Backward& pass) {
    if (pass.needs(1)) pass.set(1, pass.grad().index_select(axis, pass.saved(0)));
    if (pass.needs(0)) pass.set(0, pass.take_grad());
  });
  return out;
}

}  // namespace tapewatch
