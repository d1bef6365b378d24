#include "autograd/op_call.h"
#include "core/backend/raw.h"
#include "ops/kinks.h"

namespace tapewatch {

using namespace detail;

namespace {

// The indices of the first `kept` along the dim; of all if that is not given.
Tensor order_of(const Tensor& x, int64_t dim, bool descending, std::optional<int64_t> kept = {}) {
  const int axis = wrap_dim(dim, checked(x).rank());
  const int64_t length = x.dim() == 0 ? 1 : x.size(axis), count = kept.value_or(length);
  if (count < 0 || count > length) fail("k must be from 0 to {}, the size of dim {}, got {}", length, axis, count);
  if (x.dim() == 0) return raw::full(impl(x).backend(), kInt64, {}, 0);
  const Tensor distinct = alias(impl(x), first_slice(impl(x).layout, impl(x).layout.repeated_dims() & ~(1U << axis)));
  const Tensor rows =
      raw::converted(impl(distinct.transpose(axis, -1)), impl(x).backend(), x.is_floating_point() ? x.dtype() : kInt64);
  Dims sizes = rows.sizes();
  sizes.back() = count;
  const Tensor indices = allocate(impl(x).backend(), kInt64, sizes);
  if (indices.numel() > 0) {
    launch(impl(x).backend(),
           SortCall{{rows.dtype(), {rows.numel() / length, length, 1}, buffer_of(rows), {}, buffer_of(indices)},
                    descending,
                    count});
  }
  sizes = x.sizes();
  sizes[axis] = count;
  return raw::contiguous(indices.transpose(axis, -1).expand(sizes));
}

}  // namespace

Tensor Tensor::argsort(int64_t dim, bool descending, CallSite site) const {
  const OpCall call("argsort", site, *this);
  return order_of(*this, dim, descending);
}

ValuesAndIndices Tensor::sort(int64_t dim, bool descending, CallSite site) const {
  const OpCall call("sort", site, *this);
  const Tensor indices = order_of(*this, dim, descending);
  return {piecewise_linear(gather(dim, indices), *this), indices};
}

ValuesAndIndices Tensor::topk(int64_t k, int64_t dim, bool largest, bool /*sorted*/, CallSite site) const {
  const OpCall call("topk", site, *this);
  const Tensor indices = order_of(*this, dim, largest, k);
  return {piecewise_linear(gather(dim, indices), *this), indices};
}

}  // namespace tapewatch
