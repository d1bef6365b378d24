// Random draws whose parameters are tensors, made from uniform and normal values. None has a gradient.
#include "autograd/record.h"
#include "core/kernels/unary_functors.h"
#include "ops/operands.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/lookup.h"

namespace tapewatch {

using namespace detail;

Tensor normal(double mean, double deviation, IntArrayRef sizes, TensorOptions options, CallSite site) {
  const OpCall call("normal", site);
  const Tensor result = empty(sizes, options);
  const Override no_recording(tape.recording, false);
  return result.normal_(mean, deviation);
}

Tensor normal(const Tensor& mean, double deviation, CallSite site) {
  const OpCall call("normal", site, mean);
  if (const InFloat32 wide(mean); wide) return wide.rounded(normal(wide(mean), deviation));
  return empty_like(mean).normal_(0, deviation).add_(mean.detach());
}

Tensor normal(const Tensor& mean, const Tensor& deviation, CallSite site) {
  const OpCall call("normal", site, mean, deviation);
  if (const InFloat32 wide(mean, deviation); wide) return wide.rounded(normal(wide(mean), wide(deviation)));
  check_none(~(deviation >= 0), "the deviations must not be negative or NaN");
  return randn(broadcast_sizes(checked(mean).sizes(), deviation.sizes()), mean.options()) * deviation.detach() +
         mean.detach();
}

Tensor normal(double mean, const Tensor& deviation, CallSite site) {
  const OpCall call("normal", site, deviation);
  return normal(deviation.new_full({}, mean), deviation);
}

Tensor Tensor::bernoulli(CallSite site) const {
  const OpCall call("bernoulli", site, *this);
  check_floating(*this);
  check_none(~(ge(0) & le(1)), "the probabilities must be from 0 to 1");
  return (rand_like(*this, compute_type(dtype())) < *this).to(dtype());
}

Tensor Tensor::bernoulli_(double probability, CallSite site) const&& {
  const OpCall call("bernoulli_", site, *this);
  if (!(probability >= 0 && probability <= 1)) fail("the probability must be from 0 to 1, got {}", probability);
  return copy_(rand_like(*this, kFloat32) < probability);
}

// With replacement, it inverts the cumulative weights. Without, it takes the largest weights after each has been
// divided by an exponential draw (Efraimidis and Spirakis, 2006).
Tensor Tensor::multinomial(int64_t samples, bool replacement, CallSite site) const {
  const OpCall call("multinomial", site, *this);
  check_floating(*this);
  if (dim() < 1 || dim() > 2 || size(-1) == 0 || samples < 1)
    fail("needs a vector or a matrix of weights and at least 1 sample, got shape {} and {}", sizes(), samples);
  const Tensor weights = detach().to(kFloat64) / detach().amax(-1, true);
  check_none(~((weights >= 0) & ge(0)),
             "the weights must be finite and not negative, and each row needs a positive one");
  if (replacement) {
    const Tensor totals = weights.cumsum(-1),
                 draws = rand(with_size(sizes(), impl_->rank() - 1, samples), totals.options());
    return searchsorted(totals, (1 - draws) * totals.slice(-1, -1));
  }
  if (is_any_bad((weights > 0).sum(-1) < samples, "without replacement, each sample needs a positive weight"))
    fail("without replacement, {} samples need as many positive weights", samples);
  return std::get<1>(functors::over(weights, rand_like(weights).log_().neg_()).topk(samples));
}

}  // namespace tapewatch
