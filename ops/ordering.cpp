// Ops that compare elements: max, min, all, any, sort, topk, median and searchsorted.
#include <bit>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/piecewise_linear.h"
#include "ops/reducing.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/lookup.h"

namespace tapewatch {

using namespace detail;

namespace {

// Returns values and indices of shape `sizes`, and records nothing. An index is flat over all the reduced dims.
ValuesAndIndices find_extrema(const TensorImpl& x, DimSet dims, IntArrayRef sizes, bool largest) {
  const int64_t extent = reduced_count(x.sizes(), dims);
  if (extent == 0) fail("there is no element to choose: a reduced dim of shape {} is empty", x.sizes());
  if (is_narrow(x.dtype)) {
    const Tensor distinct = distinct_part(x);
    const auto [values, indices] = find_extrema(impl(distinct.to(kFloat32).expand(x.sizes())), dims, sizes, largest);
    return {values.to(x.dtype), indices};
  }
  const Tensor values = allocate(x.backend(), x.dtype, sizes), indices = allocate(x.backend(), kInt64, sizes);
  if (x.numel == 0) return {values, indices};

  // The first of equal elements wins, so an expanded dim can be cut to one slice. But an index that is flat over
  // several dims needs their full sizes.
  if (const DimSet repeated = x.layout.repeated_dims() & (std::has_single_bit(dims) ? ~0U : ~dims); repeated != 0) {
    const Tensor part = distinct_part(x, repeated);
    const auto [extremes, positions] = find_extrema(impl(part), dims, reduced_sizes(part.sizes(), dims, true), largest);
    const Layout kept = Layout::contiguous(reduced_sizes(x.sizes(), dims, true));
    raw::copy(impl(alias(impl(values), kept)), impl(extremes));
    raw::copy(impl(alias(impl(indices), kept)), impl(positions));
    return {values, indices};
  }

  // The kernel reduces one axis, so the reduced dims are moved next to the last of them.
  const int end = std::bit_width(dims);
  const Tensor dense = raw::contiguous(alias(x, permuted(x.layout, order_with_dims_adjacent(dims, end, x.rank()))));
  const AxisShape shape = axis_shape(dense.sizes(), end - std::popcount(dims), end);
  launch(x.backend(),
         ArgReduceCall{{x.dtype, shape, buffer_of(dense), buffer_of(values), buffer_of(indices)}, largest});
  return {values, indices};
}

// Records that `out` is one of the elements of x along the `reduced` dims. Ties split the gradient evenly.
Tensor chosen_from(const Tensor& x, DimSet reduced, const Tensor& out) {
  if (!records(x)) return out;
  record(out, {&x}, {&x, &out}, [reduced](BackwardContext& pass) {
    const Tensor input = pass.saved(0);
    const Dims kept = reduced_sizes(input.sizes(), reduced, true);
    const Tensor chosen = (input == pass.saved(1).view(kept)) | input.isnan();
    pass.set(0, where(chosen, pass.grad().reshape(kept) / chosen.to(compute_type(input.dtype())).sum_to_size(kept), 0));
  });
  return piecewise_linear(out, x);
}

// amax and amin.
Tensor extreme_values(const Tensor& x, IntArrayRef dims, bool keepdim, bool largest) {
  const DimSet reduced = dims_to_reduce(x, dims);
  const Dims sizes = reduced_sizes(x.sizes(), reduced, keepdim);
  if (const DimSet expanded = expanded_dims(x); expanded != 0) {
    return on_first_slice(x, expanded, sizes, [=, listed = Dims(dims)](const Tensor& part) {
      return extreme_values(part, listed, keepdim, largest);
    });
  }
  return chosen_from(x, reduced, std::get<0>(find_extrema(impl(x), reduced, sizes, largest)));
}

// max and min along a dim. The first extreme gets all of the gradient.
ValuesAndIndices extremes_along(const Tensor& x, int64_t dim, bool keepdim, bool largest) {
  const DimSet reduced = dims_to_reduce(x, dim);
  const Dims sizes = reduced_sizes(x.sizes(), reduced, keepdim);
  auto [values, indices] = find_extrema(impl(x), reduced, sizes, largest);
  if (records(x))
    values = without_base(x.gather(dim, indices.view(reduced_sizes(x.sizes(), reduced, true))).view(sizes));
  return {piecewise_linear(values, x), indices};
}

Tensor extreme_indices(const Tensor& x, std::optional<int64_t> dim, bool keepdim, bool largest) {
  const DimSet reduced = dims_to_reduce(x, dim ? IntArrayRef(*dim) : IntArrayRef());
  return std::get<1>(find_extrema(impl(x), reduced, reduced_sizes(x.sizes(), reduced, keepdim), largest));
}

Tensor all_or_any(const Tensor& x, IntArrayRef dims, bool keepdim, bool is_any) {
  const Tensor truths = checked(x).dtype == kBool ? x : distinct_part(impl(x)).ne(0).expand(x.sizes());
  const DimSet reduced = dims_to_reduce(x, dims);
  const Tensor result = x.numel() > 0
                            ? extreme_values(truths, dims, keepdim, is_any)
                            : raw::full(impl(x).backend(), kBool, reduced_sizes(x.sizes(), reduced, keepdim), !is_any);
  return x.dtype() == kUInt8 ? result.to(kUInt8) : result;
}

// argsort along `dim`. If `kept` is given, returns only that many indices, after the first `skipped`.
Tensor sorted_indices(const Tensor& x, int64_t dim, bool descending, std::optional<int64_t> kept = {},
                      int64_t skipped = 0) {
  const int axis = wrap_dim(dim, checked(x).rank());
  const int64_t length = x.dim() == 0 ? 1 : x.size(axis), count = kept.value_or(length);
  if (count < 0 || count > length) fail("k must be from 0 to {}, the size of dim {}, got {}", length, axis, count);
  if (x.dim() == 0) return raw::full(impl(x).backend(), kInt64, {}, 0);
  const Tensor distinct = distinct_part(impl(x), ~(1U << axis));
  const Tensor rows = raw::converted(impl(distinct.transpose(axis, -1)), impl(x).backend(),
                                     x.is_floating_point() ? compute_type(x.dtype()) : kInt64);
  Dims sizes = rows.sizes();
  sizes.back() = count;
  const Tensor indices = allocate(impl(x).backend(), kInt64, sizes);
  if (indices.numel() > 0) {
    launch(impl(x).backend(),
           SortCall{{rows.dtype(), {rows.numel() / length, length, 1}, buffer_of(rows), {}, buffer_of(indices)},
                    descending,
                    count,
                    skipped});
  }
  sizes = x.sizes();
  sizes[axis] = count;
  return raw::contiguous(indices.transpose(axis, -1).expand(sizes));
}

// Gathers along `dim` at indices that do not repeat. The user may change them, so the node saves a copy.
Tensor in_order(const Tensor& x, int64_t dim, const Tensor& indices) {
  const int axis = wrap_dim(dim, impl(x).rank());
  const Indices distinct{records(x) ? raw::clone(impl(indices)) : indices, axis_shape(x.sizes(), axis, axis + 1), true,
                         true};
  return piecewise_linear(take(x, distinct, indices.sizes()), x);
}

}  // namespace

#define TW_EXTREMES(name, largest)                                                          \
  Tensor Tensor::a##name(OptionalIntArrayRef dims, bool keepdim, CallSite site) const {     \
    const OpCall call("a" #name, site, *this, dims.values());                               \
    return extreme_values(*this, dims.values(), keepdim, largest);                          \
  }                                                                                         \
  Tensor Tensor::name(CallSite site) const {                                                \
    const OpCall call(#name, site, *this);                                                  \
    return extreme_values(*this, {}, false, largest);                                       \
  }                                                                                         \
  ValuesAndIndices Tensor::name(int64_t dim, bool keepdim, CallSite site) const {           \
    const OpCall call(#name, site, *this);                                                  \
    return extremes_along(*this, dim, keepdim, largest);                                    \
  }                                                                                         \
  Tensor Tensor::arg##name(std::optional<int64_t> dim, bool keepdim, CallSite site) const { \
    const OpCall call("arg" #name, site, *this);                                            \
    return extreme_indices(*this, dim, keepdim, largest);                                   \
  }

TW_EXTREMES(max, true)
TW_EXTREMES(min, false)

Tensor Tensor::all(OptionalIntArrayRef dims, bool keepdim, CallSite site) const {
  const OpCall call("all", site, *this);
  return all_or_any(*this, dims.values(), keepdim, false);
}

Tensor Tensor::any(OptionalIntArrayRef dims, bool keepdim, CallSite site) const {
  const OpCall call("any", site, *this);
  return all_or_any(*this, dims.values(), keepdim, true);
}

Tensor Tensor::argsort(int64_t dim, bool descending, CallSite site) const {
  const OpCall call("argsort", site, *this);
  return sorted_indices(*this, dim, descending);
}

ValuesAndIndices Tensor::sort(int64_t dim, bool descending, CallSite site) const {
  const OpCall call("sort", site, *this);
  const Tensor indices = sorted_indices(*this, dim, descending);
  return {in_order(*this, dim, indices), indices};
}

ValuesAndIndices Tensor::topk(int64_t k, int64_t dim, bool largest, bool /*sorted*/, CallSite site) const {
  const OpCall call("topk", site, *this);
  const Tensor indices = sorted_indices(*this, dim, largest, k);
  return {in_order(*this, dim, indices), indices};
}

ValuesAndIndices Tensor::median(int64_t dim, bool keepdim, CallSite site) const {
  const OpCall call("median", site, *this);
  const auto [largest, first_nan] = detach().max(dim, true);
  const int64_t length = impl_->rank() > 0 ? size(dim) : 1;
  const Tensor indices =
      tapewatch::where(largest.isnan(), first_nan, sorted_indices(*this, dim, false, 1, (length - 1) / 2));
  const Dims sizes = reduced_sizes(impl_->sizes(), dims_to_reduce(*this, dim), keepdim);
  return {piecewise_linear(without_base(gather(dim, indices).view(sizes)), *this), indices.view(sizes)};
}

Tensor Tensor::median(CallSite site) const {
  const OpCall call("median", site, *this);
  if (checked(*this).numel == 0 && is_floating_point()) return mean(dtype());  // NaN
  return chosen_from(*this, dims_to_reduce(*this, {}), std::get<0>(detach().reshape(-1).median(0)).detach());
}

// A binary search for all values at once. Each result is among the last `open` positions up to its entry in `ends`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool out_int32, bool right, CallSite site) {
  const OpCall call("searchsorted", site, sorted, values, out_int32, right);
  const int rank = checked(sorted).rank();
  if (rank == 0 || (rank > 1 && (checked(values).rank() != rank ||
                                 sorted.sizes().slice(0, rank - 1) != values.sizes().slice(0, rank - 1))))
    fail("needs a sorted vector, or shapes that differ only in the last dim, got {} and {}", sorted.sizes(),
         checked(values).sizes());
  check_same_device(impl(sorted), checked(values));
  const Tensor table = sorted.detach(), keys = rank == 1 ? values.detach().reshape(-1) : values.detach();
  Tensor ends = raw::full(impl(keys).backend(), kInt64, keys.sizes(), table.size(-1));
  for (int64_t open = table.size(-1) + 1; open > 1; open -= open / 2) {
    const Tensor probes = ends - open / 2, found = table.gather(-1, probes);
    ends = tapewatch::where(right ? found > keys : found >= keys, probes, ends);
  }
  return ends.view(values.sizes()).to(out_int32 ? kInt32 : kInt64);
}

}  // namespace tapewatch
