// Ops that make new tensors: from constants, ranges, the user's memory or random values. Also uniform_ and normal_.
#include "tapewatch/factories.h"

#include <algorithm>
#include <cmath>

#include "autograd/views.h"
#include "core/backend/accelerator.h"
#include "core/backend/raw.h"
#include "core/kernels/philox.h"

namespace tapewatch {

using namespace detail;

namespace {

// Allocates as the options say, with the dtype `fallback` if they name none, and has `fill` write the values.
template <class Fill>
Tensor create(IntArrayRef sizes, TensorOptions options, ScalarType fallback, const Fill& fill) {
  Tensor result = allocate(backend_for(options.device()), options.has_dtype() ? options.dtype() : fallback, sizes);
  fill(result);
  return options.has_requires_grad() ? result.requires_grad_(options.requires_grad()) : result;
}

// Fills in the dtype and the device of `like` where the options name none.
TensorOptions options_like(const Tensor& like, TensorOptions options) {
  if (!options.has_dtype()) options = options.dtype(widened(checked(like).dtype));
  return options.has_device() ? options : options.device(checked(like).backend().device());
}

Tensor filled(IntArrayRef sizes, Scalar value, TensorOptions options, ScalarType fallback) {
  return create(sizes, options, fallback, [&](const Tensor& out) {
    check_fits(value, out.dtype());
    raw::fill(out, value);
  });
}

int64_t arange_length(Scalar start, Scalar end, Scalar step, bool floats) {
  const double low = start.toDouble(), high = end.toDouble(), stride = step.toDouble();
  if (!std::isfinite(low) || !std::isfinite(high) || !std::isfinite(stride) || stride == 0) {
    fail("needs finite bounds and a step that is not 0, got start {}, end {}, step {}", start, end, step);
  }
  const bool backwards = floats ? (high - low) * stride < 0
                                : end.toLong() != start.toLong() && (end.toLong() < start.toLong()) != (stride < 0);
  if (backwards) fail("a step of {} leads away from {} when it starts at {}", step, end, start);
  const double length = std::ceil((high - low) / stride);
  if (!(length < 0x1p62)) fail("the size overflows for start {}, end {}, step {}", start, end, step);
  if (floats) return static_cast<int64_t>(length);
  // Divide as integers, since a double cannot tell large integers apart.
  const auto magnitude = [&](uint64_t difference) { return stride < 0 ? 0 - difference : difference; };
  const uint64_t distance = magnitude(static_cast<uint64_t>(end.toLong()) - static_cast<uint64_t>(start.toLong()));
  return distance == 0 ? 0 : static_cast<int64_t>((distance - 1) / magnitude(step.toLong()) + 1);
}

// See ArangeCall.
void fill_with_steps(const Tensor& out, Scalar start, Scalar step, int64_t first) {
  const TensorImpl& to = impl(out);
  if (to.numel == 0) return;
  const Tensor exact = is_narrow(to.dtype) ? allocate_like(to, kFloat64) : out;
  launch(to.backend(), ArangeCall{exact.dtype(), to.numel, start, step, buffer_of(exact), first});
  if (is_narrow(to.dtype)) raw::copy(to, impl(exact));
}

// A narrow dtype would round different integers to one value.
void check_integers_fit(int64_t value, ScalarType dtype) {
  check_fits(value, dtype);
  const int64_t limit = dtype == kFloat16 ? 2048 : 256;
  if (is_narrow(dtype) && (value > limit || value < -limit))
    fail("{} holds all integers only up to {}, got {}", dtype, limit, value);
}

// `to` is contiguous and not empty.
void fill_randomly(const TensorImpl& to, RandomCall call) {
  call.position = reserve_random_blocks(random_blocks_for(to.bytes()));
  call.dtype = to.dtype;
  call.numel = to.numel;
  call.out = to.buffer();
  launch(to.backend(), call);
}

void draw(const Tensor& target, Distribution distribution, double first, double second) {
  const TensorImpl& to = impl(target);
  if (!is_floating(to.dtype)) fail("needs a floating-point dtype, got {}", to.dtype);
  check_fits(first, to.dtype);
  check_fits(second, to.dtype);
  if (distribution == Distribution::Uniform) check_fits(second - first, to.dtype);
  if (to.numel == 0) return;
  const bool is_direct = to.contiguous && !is_narrow(to.dtype);
  const Tensor dense = is_direct ? target : allocate_like(to, compute_type(to.dtype));
  fill_randomly(impl(dense), {.distribution = distribution, .first = first, .second = second});
  if (!is_direct) raw::copy(to, impl(dense));
  if (!is_narrow(to.dtype) || distribution != Distribution::Uniform) return;
  const Tensor values = target.detach();
  values.masked_fill_(values.ge(second), first);  // rounding can reach the open end
}

}  // namespace

detail::TensorData::TensorData(std::initializer_list<TensorData> rows) : sizes{static_cast<int64_t>(rows.size())} {
  for (const TensorData& row : rows) {
    ragged = ragged || row.ragged || row.sizes != rows.begin()->sizes;
    values.insert(values.end(), row.values.begin(), row.values.end());
  }
  if (rows.size() > 0) sizes.insert(sizes.end(), rows.begin()->sizes.begin(), rows.begin()->sizes.end());
}

Tensor tensor(const TensorData& data, TensorOptions options, CallSite site) {
  const OpCall call("tensor", site);
  if (data.ragged) fail("the nested lists differ in length");
  ScalarType fallback = data.values.empty() ? default_float() : kBool;
  for (const Scalar value : data.values) fallback = promote(fallback, default_dtype(value));
  return create(data.sizes, options, fallback, [&](const Tensor& out) {
    const ScalarType dtype = out.dtype();
    const Tensor host = out.is_cpu() ? out : allocate(host_backend(), dtype, data.sizes);
    std::byte* next = impl(host).data();
    for (const Scalar value : data.values) {
      check_fits(value, dtype);
      std::memcpy(next, to_element(value, dtype).bytes, static_cast<size_t>(size_of(dtype)));
      next += size_of(dtype);
    }
    if (is_recorded() && out.numel() > 0) {
      thread_state.recorder->on_constant(*impl(out).storage, {reinterpret_cast<const char*>(impl(host).data()),
                                                              static_cast<size_t>(impl(out).bytes())});
    }
    const Override<Recorder*> unseen(thread_state.recorder, nullptr);
    if (!out.is_cpu()) raw::copy(impl(out), impl(host));
  });
}

Tensor empty(IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("empty", site);
  return create(sizes, options, default_float(), [](const Tensor& /*out*/) {});
}

Tensor zeros(IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("zeros", site);
  return filled(sizes, 0, options, default_float());
}

Tensor ones(IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("ones", site);
  return filled(sizes, 1, options, default_float());
}

Tensor full(IntArrayRef sizes, Scalar value, TensorOptions options, CallSite site) {
  const OpCall call("full", site, value);
  return filled(sizes, value, options, default_dtype(value));
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TW_FACTORY_LIKE(name)                                                    \
  Tensor name##_like(const Tensor& like, TensorOptions options, CallSite site) { \
    const OpCall call(#name "_like", site, like);                                \
    return name(like.sizes(), options_like(like, options));                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

TW_FACTORY_LIKE(empty)
TW_FACTORY_LIKE(zeros)
TW_FACTORY_LIKE(ones)
TW_FACTORY_LIKE(rand)
TW_FACTORY_LIKE(randn)

Tensor full_like(const Tensor& like, Scalar value, TensorOptions options, CallSite site) {
  const OpCall call("full_like", site, like);
  return full(like.sizes(), value, options_like(like, options));
}

Tensor Tensor::new_empty(IntArrayRef sizes, TensorOptions options, CallSite site) const {
  const OpCall call("new_empty", site);
  return empty(sizes, options_like(*this, options));
}

Tensor Tensor::new_full(IntArrayRef sizes, Scalar value, TensorOptions options, CallSite site) const {
  const OpCall call("new_full", site);
  return full(sizes, value, options_like(*this, options));
}

Tensor eye(int64_t rows, int64_t columns, TensorOptions options, CallSite site) {
  const OpCall call("eye", site);
  return create({rows, columns}, options, default_float(), [](const Tensor& out) { out.zero_().diagonal().fill_(1); });
}

// The second half counts back from `end`, so that the last value is exact and the values are symmetric.
Tensor linspace(Scalar start, Scalar end, int64_t steps, TensorOptions options, CallSite site) {
  const OpCall call("linspace", site, start, end);
  const double low = start.toDouble(), high = end.toDouble();
  if (!std::isfinite(high - low)) fail("needs finite bounds, got {} and {}", start, end);
  return create({steps}, options, default_float(), [&](const Tensor& out) {
    if (out.dtype() == kBool) fail("cannot count in bool");
    check_fits(start, out.dtype());
    check_fits(end, out.dtype());
    const double step = (high - low) / static_cast<double>(std::max<int64_t>(steps - 1, 1));
    const int64_t middle = ceil_div(steps, 2);
    fill_with_steps(out.slice(0, 0, middle), low, step, 0);
    fill_with_steps(out.slice(0, middle), high, step, middle + 1 - steps);
  });
}

Tensor arange(Scalar end, TensorOptions options, CallSite site) { return arange(0, end, 1, options, site); }
Tensor arange(Scalar start, Scalar end, TensorOptions options, CallSite site) {
  return arange(start, end, 1, options, site);
}

Tensor arange(Scalar start, Scalar end, Scalar step, TensorOptions options, CallSite site) {
  const OpCall call("arange", site, start, end, step);
  const bool floats = start.isFloatingPoint() || end.isFloatingPoint() || step.isFloatingPoint();
  const int64_t length = arange_length(start, end, step, floats);
  return create({length}, options, floats ? default_float() : kInt64, [&](const Tensor& result) {
    const TensorImpl& out = impl(result);
    if (out.dtype == kBool) fail("cannot count in bool");
    if (length == 0) return;
    check_fits(start, out.dtype);
    if (out.dtype != kInt64 || floats)
      check_fits(start.toDouble() + static_cast<double>(length - 1) * step.toDouble(), out.dtype);
    fill_with_steps(result, start, step, 0);
  });
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("randint", site);
  if (low >= high) fail("needs low < high, got {} and {}", low, high);
  return create(sizes, options, kInt64, [&](const Tensor& out) {
    check_integers_fit(low, out.dtype());
    check_integers_fit(high - 1, out.dtype());
    if (out.numel() == 0) return;
    const Tensor integers = out.dtype() == kInt64 ? out : allocate_like(impl(out), kInt64);
    fill_randomly(impl(integers), {.distribution = Distribution::Integers, .low = low, .high = high});
    if (out.dtype() != kInt64) raw::copy(impl(out), impl(integers));
  });
}

Tensor randint_like(const Tensor& like, int64_t low, int64_t high, TensorOptions options, CallSite site) {
  const OpCall call("randint_like", site, like);
  return randint(low, high, like.sizes(), options_like(like, options));
}

Tensor randperm(int64_t count, TensorOptions options, CallSite site) {
  const OpCall call("randperm", site);
  return create({count}, options, kInt64, [&](const Tensor& out) {
    check_integers_fit(std::max<int64_t>(count - 1, 0), out.dtype());
    out.copy_(randint(INT64_MIN, INT64_MAX, {count}, out.device()).argsort());
  });
}

Tensor rand(IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("rand", site);
  return create(sizes, options, default_float(), [](const Tensor& out) { draw(out, Distribution::Uniform, 0, 1); });
}

Tensor randn(IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("randn", site);
  return create(sizes, options, default_float(), [](const Tensor& out) { draw(out, Distribution::Normal, 0, 1); });
}

Tensor Tensor::uniform_(double low, double high, CallSite site) const&& {
  const OpCall call("uniform_", site, *this);
  if (!(low <= high) || !std::isfinite(high - low))
    fail("needs finite bounds with low <= high, got {} and {}", low, high);
  overwrite(*this, [&] { draw(*this, Distribution::Uniform, low, high); });
  return *this;
}

Tensor Tensor::normal_(double mean, double deviation, CallSite site) const&& {
  const OpCall call("normal_", site, *this);
  if (!(deviation >= 0)) fail("the deviation must not be negative, got {}", deviation);
  overwrite(*this, [&] { draw(*this, Distribution::Normal, mean, deviation); });
  return *this;
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, Deleter deleter, TensorOptions options,
                 CallSite site) {
  const Frame frame("from_blob", site);
  const ScalarType dtype = options.dtype();
  const int64_t numel = checked_numel(sizes);
  if (strides.size() != sizes.size()) fail("shape {} and strides {} differ in length", sizes, strides);
  int64_t extent = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (strides[d] < 0) fail("strides must not be negative, got {}", strides);
    extent = checked_add(extent, checked_mul(checked_mul(sizes[d], strides[d]), sizeof(double)));
  }
  if (data == nullptr && numel > 0) fail("the pointer is null, and shape {} is not empty", sizes);
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) fail("the pointer is not aligned for {}", dtype);
  if (options.requires_grad() && !is_floating(dtype)) fail("only floating-point tensors have gradients, got {}", dtype);

  const Layout layout{sizes, strides, 0};
  const auto bytes = static_cast<size_t>(layout.span() * size_of(dtype));
  Backend& backend = backend_for(options.device());
  if (Accelerator* device = as_accelerator(backend); device != nullptr && numel > 0) device->check_pointer(data);
  const Tensor result = alias(Storage::borrow(backend, data, bytes, std::move(deleter)), dtype, layout);
  impl(result).storage->set_shared(true);
  return options.has_requires_grad() ? result.requires_grad_(options.requires_grad()) : result;
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options, CallSite site) {
  return from_blob(data, sizes, strides, Deleter(), options, site);
}

Tensor from_blob(void* data, IntArrayRef sizes, Deleter deleter, TensorOptions options, CallSite site) {
  const Frame frame("from_blob", site);
  checked_numel(sizes);
  return from_blob(data, sizes, Layout::contiguous(sizes).strides, std::move(deleter), options, site);
}

Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options, CallSite site) {
  return from_blob(data, sizes, Deleter(), options, site);
}

}  // namespace tapewatch
