#include <algorithm>
#include <cmath>

#include "autograd/views.h"
#include "core/backend/raw.h"
#include "core/generator.h"
#include "ops/creation.h"
#include "tapewatch/factories.h"

namespace tapewatch {

using namespace detail;

namespace {

// Into a contiguous tensor that is not empty.
void fill_randomly(const TensorImpl& to, RandomCall call) {
  constexpr int64_t kBlockBytes = 16;
  call.position = reserve_random_blocks(ceil_div(to.bytes(), kBlockBytes));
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
  const Tensor dense = to.contiguous ? target : allocate_like(to, to.dtype);
  fill_randomly(impl(dense), {.distribution = distribution, .first = first, .second = second});
  if (!to.contiguous) raw::copy(to, impl(dense));
}

}  // namespace

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("randint", site);
  if (low >= high) fail("needs low < high, got {} and {}", low, high);
  return create(sizes, options, kInt64, [&](const Tensor& out) {
    check_fits(low, out.dtype());
    check_fits(high - 1, out.dtype());
    if (out.numel() == 0) return;
    const Tensor numbers = allocate_like(impl(out), kInt64);
    fill_randomly(impl(numbers), {.distribution = Distribution::Integers, .low = low, .high = high});
    raw::copy(impl(out), impl(numbers));
  });
}

Tensor randint_like(const Tensor& like, int64_t low, int64_t high, TensorOptions options, CallSite site) {
  const OpCall call("randint_like", site, like);
  return randint(low, high, like.sizes(), options_like(like, options));
}

Tensor randperm(int64_t count, TensorOptions options, CallSite site) {
  const OpCall call("randperm", site);
  return create({count}, options, kInt64, [&](const Tensor& out) {
    check_fits(std::max<int64_t>(count - 1, 0), out.dtype());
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

TW_FACTORY_LIKE(rand)
TW_FACTORY_LIKE(randn)

Tensor Tensor::uniform_(double low, double high, CallSite site) const {
  const OpCall call("uniform_", site, *this);
  if (!(low <= high) || !std::isfinite(high - low))
    fail("needs finite bounds with low <= high, got {} and {}", low, high);
  overwrite(*this, [&] { draw(*this, Distribution::Uniform, low, high); });
  return *this;
}

Tensor Tensor::normal_(double mean, double deviation, CallSite site) const {
  const OpCall call("normal_", site, *this);
  if (!(deviation >= 0)) fail("the deviation must not be negative, got {}", deviation);
  overwrite(*this, [&] { draw(*this, Distribution::Normal, mean, deviation); });
  return *this;
}

}  // namespace tapewatch
