// sum and mean, and the sum of squares behind variances and norms.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/backend/raw.h"
#include "ops/elementwise.h"
#include "ops/reducing.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// Sums floats or int64. `sizes` is the result's shape, with or without the reduced dims. The result is not narrow.
Tensor run_sum_kernel(const Tensor& x, DimSet dims, IntArrayRef sizes, double divisor, SumOf terms) {
  const TensorImpl& in = impl(x);
  Tensor out = allocate(in.backend(), compute_type(in.dtype), sizes);
  if (in.numel == 0) {
    raw::fill(out, divisor == 0 ? std::numeric_limits<double>::quiet_NaN() : 0);
    return out;
  }
  // Along expanded dims, each distinct term is read once, and each distinct sum is computed once.
  const DimSet repeated = in.contiguous ? 0 : in.layout.repeated_dims();
  const Layout read = first_slice(in.layout, repeated & dims);
  if ((repeated & ~dims) != 0 && read.numel() > impl(out).numel) {
    const Tensor part = distinct_part(in, ~dims);
    raw::copy(impl(alias(impl(out), Layout::contiguous(reduced_sizes(in.sizes(), dims, true)))),
              impl(run_sum_kernel(part, dims, reduced_sizes(part.sizes(), dims, true), divisor, terms)));
    return out;
  }
  launch(in.backend(),
         SumCall{in.dtype, in.buffer(), read, dims, divisor, buffer_of(out), terms, in.numel / read.numel()});
  return out;
}

// Kernels add in double, so a float64 sum can overflow or underflow on the way. Such a sum is computed again, scaled by
// a power of two. A device always does both passes, since checking the first would take a wait, and so does a replay.
Tensor sum_without_overflow(const Tensor& x, DimSet dims, IntArrayRef sizes, double divisor, SumOf terms) {
  constexpr double kStep = 0x1p600, kMinRoot = 0x1p-450;
  Tensor first = run_sum_kernel(x, dims, sizes, divisor, terms);
  if (x.dtype() != kFloat64 || (terms == SumOf::Values && divisor <= 1)) return first;
  const double least = terms == SumOf::SquaresThenRoot ? kMinRoot : -HUGE_VAL;
  const auto is_in_range = [&](double sum) { return std::isfinite(sum) && sum >= least; };
  if (x.device().is_cpu() && !will_be_replayed() &&
      std::ranges::all_of(std::span(first.data_ptr<double>(), first.numel()), is_in_range))
    return first;
  return unrecorded([&] {
    const Tensor scales = raw::full(impl(x).backend(), kFloat64, sizes, 1 / kStep);
    scales.masked_fill_(first.isfinite(), 1).masked_fill_(first < least, kStep);
    const Tensor again =
        run_sum_kernel(x * scales.view(reduced_sizes(x.sizes(), dims, true)), dims, sizes, divisor, terms);
    return terms == SumOf::Squares ? again.div_(scales).div_(scales) : again.div_(scales);
  });
}

// The result has the dtype of x, or with `is_wide` its compute_type().
Tensor divided_sum(const Tensor& x, DimSet dims, IntArrayRef sizes, double divisor, bool is_wide = false) {
  Tensor out = sum_without_overflow(x, dims, sizes, divisor, SumOf::Values);
  if (is_narrow(x.dtype()) && !is_wide) out = out.to(x.dtype());
  if (records(x)) {
    record(out, {&x}, {}, [dims, divisor](BackwardContext& pass) {
      const IntArrayRef whole = pass.input_spec(0).sizes();
      const Tensor scaled = divisor == 1 ? pass.take_grad() : pass.grad().div(divisor);
      pass.set(0, scaled.to(pass.input_spec(0).dtype).reshape(reduced_sizes(whole, dims, true)).expand(whole));
    });
  }
  return out;
}

// Kernels add integers as int64. Converting in chunks avoids a copy of up to eight times the tensor's size.
Tensor integer_sum(const Tensor& x, DimSet dims, IntArrayRef sizes) {
  constexpr int64_t kMaxConverted = 1 << 24;
  const Tensor distinct = distinct_part(impl(x));
  if (x.dtype() == kInt64 || distinct.numel() <= kMaxConverted)
    return divided_sum(distinct.to(kInt64).expand(x.sizes()), dims, sizes, 1);
  int d = 0;
  while (distinct.size(d) == 1) ++d;
  const auto sum_of_part = [&](int64_t begin, int64_t end) {
    const Tensor part = x.slice(d, begin, end);
    return integer_sum(part, dims, reduced_sizes(part.sizes(), dims, true));
  };
  const Tensor first = sum_of_part(0, x.size(d) / 2), second = sum_of_part(x.size(d) / 2, x.size(d));
  return (contains(dims, d) ? first.add(second) : cat({first, second}, d)).view(sizes);
}

// Sums x as `dtype`. Only the first slice of an expanded tensor is converted. See Note [Expanded operands].
Tensor converted_sum(const Tensor& x, ScalarType dtype, DimSet dims, IntArrayRef sizes, double divisor) {
  if (is_floating(dtype) && (x.dtype() == dtype || compute_type(x.dtype()) == dtype))
    return divided_sum(x, dims, sizes, divisor, x.dtype() != dtype);
  const auto sum = [=, whole = Dims(x.sizes()), kept = Dims(sizes)](const Tensor& part) {
    const Terms terms(part, dtype);
    return divided_sum(part.sizes() == whole ? terms.values : terms.values.expand(whole), dims, kept, divisor)
        .to(dtype);
  };
  const DimSet expanded = is_floating(dtype) ? expanded_dims(x) : 0;
  return expanded != 0 ? on_first_slice(x, expanded, sizes, sum) : sum(x);
}

Tensor sum_of(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) {
  const OpCall call("sum", site, x, dims);
  const DimSet reduced = dims_to_reduce(x, dims);
  const Dims sizes = reduced_sizes(x.sizes(), reduced, keepdim);
  if (!is_floating(x.dtype()) && dtype.value_or(kInt64) == kInt64) return integer_sum(x, reduced, sizes);
  return converted_sum(x, dtype.value_or(accumulated_dtype(x)), reduced, sizes, 1);
}

Tensor mean_of(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) {
  const OpCall call("mean", site, x, dims);
  const DimSet reduced = dims_to_reduce(x, dims);
  const ScalarType result = dtype.value_or(accumulated_dtype(x));
  if (!is_floating(result)) fail("needs a floating-point dtype, got {}; pass one, or convert with to()", result);
  const auto terms = static_cast<double>(reduced_count(x.sizes(), reduced));
  return converted_sum(x, result, reduced, reduced_sizes(x.sizes(), reduced, keepdim), terms);
}

// Replaces zeros with infinity. Dividing by the result makes the gradient of a root of 0 zero, at every order.
Tensor without_zeros(const Tensor& roots) { return roots.masked_fill(roots == 0, HUGE_VAL); }

Tensor squares_over(const Tensor& x, DimSet dims, IntArrayRef sizes, double divisor, SumOf terms) {
  Tensor out = sum_without_overflow(x, dims, sizes, divisor, terms);
  if (!records(x)) return out;
  const Tensor roots = terms == SumOf::SquaresThenRoot ? without_zeros(out) : Tensor();
  record(out, {&x}, {&x, &roots}, [dims, divisor, terms](BackwardContext& pass) {
    const Tensor input = pass.saved(0);
    const Dims kept = reduced_sizes(input.sizes(), dims, true);
    const Tensor g = pass.grad().reshape(kept);
    if (terms == SumOf::Squares) return pass.set(0, functors::times(input, g * (2 / divisor)));
    const Tensor lengths =
        tape.recording ? without_zeros(squares_over(input, dims, kept, divisor, terms)) : pass.saved(1).view(kept);
    pass.set(0, functors::times_over(input, divisor == 1 ? g : g / divisor, lengths));
  });
  return out;
}

}  // namespace

Tensor detail::sum_of_squares(const Tensor& x, IntArrayRef dims, bool keepdim, double divisor, SumOf terms) {
  const DimSet reduced = dims_to_reduce(x, dims);
  return squares_over(x, reduced, reduced_sizes(x.sizes(), reduced, keepdim), divisor, terms);
}

#define TW_REDUCTION(name)                                                                                            \
  Tensor Tensor::name(CallSite site) const { return name##_of(*this, {}, false, {}, site); }                          \
  Tensor Tensor::name(ScalarType dtype, CallSite site) const { return name##_of(*this, {}, false, dtype, site); }     \
  Tensor Tensor::name(OptionalIntArrayRef dims, bool keepdim, std::optional<ScalarType> dtype, CallSite site) const { \
    return name##_of(*this, dims.values(), keepdim, dtype, site);                                                     \
  }                                                                                                                   \
  Tensor Tensor::name(std::initializer_list<int64_t> dims, bool keepdim, std::optional<ScalarType> dtype,             \
                      CallSite site) const {                                                                          \
    return name##_of(*this, dims, keepdim, dtype, site);                                                              \
  }

TW_REDUCTION(sum)
TW_REDUCTION(mean)

Tensor Tensor::sum_to_size(IntArrayRef sizes, CallSite site) const {
  const bool is_for_user = is_called_by_user();
  const OpCall call("sum_to_size", site, *this);
  const TensorImpl& x = checked(*this);
  if (x.sizes() == sizes) return *this;
  if (accumulated_dtype(*this) != x.dtype && is_for_user) return in_compute_type(*this).sum_to_size(sizes);
  if (!broadcasts_to(sizes, x.sizes())) fail("shape {} does not broadcast to the tensor's shape {}", sizes, x.sizes());
  if (numel_of(sizes) == x.numel && is_floating(x.dtype)) return reshape(sizes);
  const int lead = x.rank() - rank_of(sizes);
  DimSet dims = 0;
  for (int d = 0; d < x.rank(); ++d) dims |= d < lead || sizes[d - lead] == 1 ? 1U << d : 0;
  return is_floating(x.dtype) ? divided_sum(*this, dims, sizes, 1) : integer_sum(*this, dims, sizes);
}

}  // namespace tapewatch
