// index_select and index_add, which take a list of indices, and nonzero and masked_select, which take a mask.
#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/operands.h"

namespace tapewatch {

using namespace detail;

namespace {

struct Slices {
  Indices indices;
  Dims sizes;  // of the selected values
};

Slices slices_of(const Tensor& x, int64_t dim, const Tensor& index) {
  const int axis = wrap_dim(dim, checked(x).rank());
  const Tensor positions = raw::contiguous(checked_index(index, impl(x)));
  if (index.dim() > 1) fail("the index must have at most 1 dim, got shape {}", index.sizes());
  if (x.dim() == 0 && index.numel() != 1) fail("a tensor without dims needs 1 index, got {}", index.numel());
  Slices slices{{positions, axis_shape(x.sizes(), axis, axis + 1)}, x.sizes()};
  if (x.dim() > 0) slices.sizes[axis] = index.numel();
  // With no values to move, no gather or scatter runs, so the indices are checked here.
  if (slices.indices.shape.outer * slices.indices.shape.inner == 0)
    ravel_index(raw::clone(impl(positions)), positions, slices.indices.shape.extent, 0, false);
  return slices;
}

// Checks the source, and scales it. Under gradcheck, `base` may be converted.
Tensor terms_to_add(Tensor& base, const Slices& slices, const Tensor& source, Scalar alpha) {
  if (checked(source, "the source").sizes() != slices.sizes) {
    fail("{} indices into shape {} need a source of shape {}, got {}", slices.indices.positions.numel(), base.sizes(),
         slices.sizes, source.sizes());
  }
  Tensor terms = source;
  unify_operands({&base, &terms});
  if (alpha.isFloatingPoint() && !base.is_floating_point() && alpha.toDouble() != static_cast<double>(alpha.toLong()))
    fail("alpha must be an integer for {} tensors, got {}", base.dtype(), alpha);
  if (alpha.toDouble() == 1) return terms;
  return terms.mul(base.is_floating_point() ? alpha : Scalar(alpha.toLong())).to(base.dtype());
}

}  // namespace

Tensor Tensor::index_select(int64_t dim, const Tensor& index, CallSite site) const {
  const OpCall call("index_select", site, *this, index, dim);
  const Slices slices = slices_of(*this, dim, index);
  return take(*this, slices.indices, slices.sizes);
}

Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source, Scalar alpha, CallSite site) const {
  const OpCall call("index_add", site, *this, index, source);
  const Slices slices = slices_of(*this, dim, index);
  Tensor base = *this;
  const Tensor terms = terms_to_add(base, slices, source, alpha);
  return put(base, slices.indices, terms, ReduceOp::Add);
}

Tensor Tensor::index_add_(int64_t dim, const Tensor& index, const Tensor& source, Scalar alpha, CallSite site) const {
  const OpCall call("index_add_", site, *this, index, source);
  const Slices slices = slices_of(*this, dim, index);
  Tensor base = *this;
  put_in_place(*this, slices.indices, terms_to_add(base, slices, source, alpha).to(dtype()), ReduceOp::Add);
  return *this;
}

// On a device, this waits for the count.
Tensor Tensor::nonzero(CallSite site) const {
  const OpCall call("nonzero", site, *this);
  const Tensor mask = checked(*this).dtype == kBool ? *this : ne(0);
  Tensor coordinates = allocate(impl(mask).backend(), kInt64, {mask.sum().item<int64_t>(), mask.dim()});
  if (coordinates.numel() == 0) return coordinates;
  launch(impl(mask).backend(),
         NonzeroCall{buffer_of(raw::contiguous(mask)), mask.sizes(), coordinates.size(0), buffer_of(coordinates)});
  return coordinates;
}

Tensor Tensor::masked_select(const Tensor& mask, CallSite site) const {
  const OpCall call("masked_select", site, *this, mask);
  if (checked(mask, "the mask").dtype != kBool) fail("the mask must be bool, got {}", mask.dtype());
  check_same_device(checked(*this), impl(mask));
  const Dims whole = broadcast_sizes(sizes(), mask.sizes());
  const Tensor positions = mask.expand(whole).reshape(-1).nonzero();
  return take(sizes() == whole ? *this : expand(whole), {positions, {1, numel_of(whole), 1}}, positions.numel());
}

}  // namespace tapewatch
