#include <cmath>
#include <mutex>

#include "autograd/views.h"
#include "core/raw.h"
#include "ops/creation.h"
#include "tapewatch/factories.h"

namespace tapewatch {

using namespace detail;

namespace {

// One sequence for the process. Each draw reserves the blocks that it needs.
struct Generator {
  std::mutex mutex;
  uint64_t seed = 0;
  uint64_t next_block = 0;
};
constinit Generator generator;

void draw(const Tensor& target, Distribution distribution, double first, double second) {
  const TensorImpl& to = impl(target);
  if (!is_floating(to.dtype)) fail("needs a floating-point dtype, got {}", to.dtype);
  check_fits(first, to.dtype);
  check_fits(second, to.dtype);
  if (distribution == Distribution::Uniform) check_fits(second - first, to.dtype);
  if (to.numel == 0) return;
  const Tensor dense = to.contiguous ? target : allocate_like(to, to.dtype);
  RandomCall call{distribution, first, second, 0, 0, to.dtype, to.numel, impl(dense).data()};
  {
    constexpr int64_t kBlockBytes = 16;
    const std::lock_guard lock(generator.mutex);
    call.seed = generator.seed;
    call.first_block = generator.next_block;
    generator.next_block += static_cast<uint64_t>(ceil_div(to.bytes(), kBlockBytes));
  }
  to.backend().random(call);
  count_work(0, to.bytes());
  if (!to.contiguous) raw::copy(to, impl(dense));
}

}  // namespace

void manual_seed(uint64_t seed) {
  const std::lock_guard lock(generator.mutex);
  generator.seed = seed;
  generator.next_block = 0;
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
