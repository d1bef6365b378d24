// Running sums, and products.
#include "autograd/picks.h"
#include "core/raw.h"
#include "ops/reducing.h"

namespace tapewatch {

using namespace detail;

namespace {

Tensor running_sum(const Tensor& x, int dim, bool backwards) {
  const Tensor dense = raw::contiguous(x);
  const TensorImpl& in = impl(dense);
  Tensor out = allocate_like(in, in.dtype);
  if (in.numel > 0) {
    in.backend().running_sum({in.dtype, lines_of(in.sizes(), dim, dim + 1), in.data(), impl(out).data(), nullptr},
                             backwards);
    count_work(in.numel, 2 * in.bytes());
  }
  if (records(x))
    record(out, {&x}, {}, [=](Backward& pass) { pass.set(0, running_sum(pass.grad(), dim, !backwards)); });
  return out;
}

// Neighbours are multiplied until one slice is left, so that factors which cancel in their order do not overflow. With
// no division, zeros are no special case at any order.
Tensor product_along(Tensor x, int dim) {
  if (x.size(dim) == 0) return x.sum(dim).add(1);
  if (x.size(dim) == 1) return x.select(dim, 0).clone();
  Tensor left_over;
  for (int64_t length = x.size(dim); length > 1; length /= 2) {
    if (length % 2 == 1) left_over = left_over.defined() ? left_over.mul(x.select(dim, -1)) : x.select(dim, -1);
    x = length < 4 ? x.select(dim, 0).mul(x.select(dim, 1)) : x.slice(dim, 0, -1, 2).mul(x.slice(dim, 1, length, 2));
  }
  return left_over.defined() ? x.mul(left_over) : x;
}

}  // namespace

Tensor Tensor::cumsum(int64_t dim, std::optional<ScalarType> dtype, CallSite site) const {
  const OpCall call("cumsum", site, *this);
  const int axis = wrap_dim(dim, checked(*this).rank());
  const Terms terms(*this, dtype);
  return running_sum(terms.values, axis, false).to(terms.dtype);
}

Tensor Tensor::cumsum_(int64_t dim, CallSite site) const {
  const OpCall call("cumsum_", site, *this);
  return copy_(cumsum(dim));
}

Tensor Tensor::prod(std::optional<ScalarType> dtype, CallSite site) const {
  const OpCall call("prod", site, *this);
  return reshape(-1).prod(0, false, dtype);
}

Tensor Tensor::prod(int64_t dim, bool keepdim, std::optional<ScalarType> dtype, CallSite site) const {
  const OpCall call("prod", site, *this);
  const int axis = wrap_dim(dim, checked(*this).rank());
  const Terms terms(*this, dtype);
  if (impl_->rank() == 0) return terms.values.clone().to(terms.dtype);
  const Tensor result = product_along(terms.values, axis).to(terms.dtype);
  return keepdim ? without_base(result.unsqueeze(axis)) : result;
}

}  // namespace tapewatch
