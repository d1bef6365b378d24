// Loss functions, made of ordinary ops.
#include "tapewatch/losses.h"

#include <algorithm>
#include <cmath>

#include "autograd/record.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/operands.h"
#include "ops/reducing.h"

namespace tapewatch {

using namespace detail;

namespace {

// With times(), a weight or a probability of zero removes its term, even an infinite one.
using functors::times;

// The sum of `weights`, if they are defined, takes the place of the count in a mean.
Tensor reduced(const Tensor& losses, int64_t reduction, const Tensor& weights = {}) {
  if (reduction == Reduction::None) return losses;
  if (reduction == Reduction::Sum) return losses.sum();
  if (reduction != Reduction::Mean) fail("the reduction must be 0 (none), 1 (mean) or 2 (sum), got {}", reduction);
  return weights.defined() ? losses.mean() / weights.mean() : losses.mean();
}

Tensor difference(const Tensor& x, const Tensor& target) {
  const Dims sizes = broadcast_sizes(checked(x, "the input").sizes(), checked(target, "the target").sizes());
  if (checked_numel(sizes) > std::max(x.numel(), target.numel())) {
    fail(
        "the input {} and the target {} broadcast to {}, which compares each element with several others; give them "
        "one shape with view(), squeeze() or unsqueeze(), or expand() them if that is intended",
        x.sizes(), target.sizes(), sizes);
  }
  Tensor result = x - target;
  check_floating(result);
  return result;
}

// The class dim of the scores, which is dim 0 for a vector and dim 1 otherwise, and the checked class weights.
struct Classes {
  Classes(const Tensor& scores, const std::optional<Tensor>& given) : weight(given.value_or(Tensor())) {
    check_floating(scores);
    if (scores.dim() == 0) fail("needs an input [classes] or [batch, classes, ...], got one without dims");
    dim = scores.dim() == 1 ? 0 : 1;
    count = scores.size(dim);
    if (!weight.defined()) return;
    if (weight.sizes() != IntArrayRef{count}) fail("the weight must have shape [{}], got {}", count, weight.sizes());
    weight = wide_parameter(weight, scores);
  }

  Tensor weighted(const Tensor& terms) const {
    return weight.defined() ? times(terms, along_dim(weight, dim, impl(terms).rank())) : terms;
  }

  Tensor weight;
  int dim;
  int64_t count;
};

// The scores are log-probabilities, or with `are_logits` the input of a softmax. The result is not narrow.
Tensor class_loss(const Tensor& scores, bool are_logits, const Classes& classes, const Tensor& target,
                  int64_t reduction, int64_t ignore_index, double smoothing) {
  Dims sizes = scores.sizes();
  sizes.erase(classes.dim);
  if (is_floating(checked(target, "the target").dtype) || target.dtype() == kBool)
    fail("the target must hold class numbers as integers, got {}", target.dtype());
  if (target.sizes() != sizes && !(sizes.empty() && target.sizes() == IntArrayRef{1}))
    fail("an input of shape {} needs a target of shape {}, got {}{}", scores.sizes(), sizes, target.sizes(),
         scores.dim() > 2 ? "; the classes are dim 1 of the input" : "");
  const Tensor given = target.reshape(sizes).to(kInt64), ignored = given == ignore_index;
  const Tensor class_ids = given.masked_fill(ignored, 0);
  const Tensor picks = class_ids.unsqueeze(classes.dim);
  Tensor losses =
      are_logits ? cross_entropies(scores, classes.dim, picks) : -in_compute_type(scores.gather(classes.dim, picks));
  losses = losses.squeeze(classes.dim);
  Tensor weights = (~ignored).to(losses.dtype());
  if (classes.weight.defined()) {
    weights = classes.weight.index_select(0, class_ids.reshape(-1)).view(sizes).masked_fill(ignored, 0);
    losses = times(losses, weights);
  }
  if (smoothing > 0) losses = (-smoothing * classes.weighted(scores).mean(classes.dim)).add(losses, 1 - smoothing);
  return reduced(losses.masked_fill(ignored, 0), reduction, weights);
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, int64_t reduction, CallSite site) {
  const OpCall call("mse_loss", site, x, target);
  if (const InFloat32 wide(x, target); wide) return wide.result(mse_loss(wide(x), wide(target), reduction));
  const Tensor errors = difference(x, target);
  if (reduction != Reduction::Mean) return reduced(errors.square(), reduction);
  return sum_of_squares(errors, {}, false, static_cast<double>(errors.numel()));
}

Tensor l1_loss(const Tensor& x, const Tensor& target, int64_t reduction, CallSite site) {
  const OpCall call("l1_loss", site, x, target);
  if (const InFloat32 wide(x, target); wide) return wide.result(l1_loss(wide(x), wide(target), reduction));
  return reduced(difference(x, target).abs(), reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, int64_t reduction, double delta, CallSite site) {
  const OpCall call("huber_loss", site, x, target, reduction, Scalar(delta));
  if (const InFloat32 wide(x, target); wide) return wide.result(huber_loss(wide(x), wide(target), reduction, delta));
  if (!(delta > 0)) fail("delta must be positive, got {}", delta);
  return reduced(apply<functors::Huber>(nullptr, difference(x, target), Scalar(delta)), reduction);
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, int64_t reduction, double beta, CallSite site) {
  const OpCall call("smooth_l1_loss", site, x, target, reduction, Scalar(beta));
  if (const InFloat32 wide(x, target); wide) return wide.result(smooth_l1_loss(wide(x), wide(target), reduction, beta));
  if (!(beta >= 0)) fail("beta must not be negative, got {}", beta);
  return beta == 0 ? l1_loss(x, target, reduction) : huber_loss(x, target, reduction, beta).div_(beta);
}

Tensor kl_div(const Tensor& x, const Tensor& target, int64_t reduction, bool log_target, CallSite site) {
  const OpCall call("kl_div", site, x, target, reduction, log_target);
  if (const InFloat32 wide(x, target); wide) return wide.result(kl_div(wide(x), wide(target), reduction, log_target));
  check_floating(x);
  check_floating(target);
  return reduced(times(log_target ? target.exp() : target, (log_target ? target : target.log()) - x), reduction);
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight, int64_t reduction,
                int64_t ignore_index, CallSite site) {
  const OpCall call("nll_loss", site, x, target);
  const Classes classes(x, weight);
  const InFloat32 wide(x);
  return wide.result(class_loss(x, false, classes, target, reduction, ignore_index, 0));
}

Tensor cross_entropy_loss(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight, int64_t reduction,
                          int64_t ignore_index, double label_smoothing, CallSite site) {
  const OpCall call("cross_entropy_loss", site, x, target);
  if (!(label_smoothing >= 0 && label_smoothing <= 1))
    fail("the smoothing must be from 0 to 1, got {}", label_smoothing);
  const Classes classes(x, weight);
  const InFloat32 wide(x);
  const bool has_ids = !is_floating(checked(target, "the target").dtype);
  if (has_ids && label_smoothing == 0)
    return wide.result(class_loss(x, true, classes, target, reduction, ignore_index, 0));
  const Tensor log_probs = wide(x).log_softmax(classes.dim);
  if (has_ids)
    return wide.result(class_loss(log_probs, false, classes, target, reduction, ignore_index, label_smoothing));
  if (target.sizes() != x.sizes())
    fail("a target of probabilities must have the input's shape {}, got {}", x.sizes(), target.sizes());
  const Tensor wanted =
      label_smoothing > 0 ? wide(target) * (1 - label_smoothing) + label_smoothing / static_cast<double>(classes.count)
                          : target;
  return wide.result(reduced(-classes.weighted(times(log_probs, wanted)).sum(classes.dim), reduction));
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight,
                                        const std::optional<Tensor>& pos_weight, int64_t reduction, CallSite site) {
  const OpCall call("binary_cross_entropy_with_logits", site, x, target);
  if (const InFloat32 wide(x); wide)
    return wide.result(
        binary_cross_entropy_with_logits(wide(x), wide(target), wide(weight), wide(pos_weight), reduction));
  check_floating(x);
  const auto is_given = [&](const std::optional<Tensor>& factor, const char* role) {
    if (!factor || !factor->defined()) return false;
    if (!broadcasts_to(factor->sizes(), x.sizes()))
      fail("the {} of shape {} does not broadcast to the input's shape {}", role, factor->sizes(), x.sizes());
    return true;
  };
  if (checked(target, "the target").sizes() != x.sizes())
    fail("the target must have the input's shape {}, got {}", x.sizes(), target.sizes());
  const Tensor losses =
      apply<functors::BinaryCrossEntropy>(nullptr, x, target.to(widened(x.dtype())),
                                          is_given(pos_weight, "pos_weight") ? Argument(*pos_weight) : Scalar(1));
  return reduced(is_given(weight, "weight") ? times(losses, *weight) : losses, reduction);
}

}  // namespace tapewatch
