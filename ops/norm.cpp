#include "ops/norm.h"

#include <cmath>

#include "autograd/record.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "ops/elementwise.h"
#include "ops/reducing.h"

namespace tapewatch::detail {
namespace {

Dims sizes_in(NormShape shape) { return {shape.batch, shape.groups, shape.channels, shape.length}; }
Dims parameter_sizes(NormShape shape) { return {shape.groups, shape.channels, 1}; }
Dims moment_sizes(NormShape shape) { return {shape.across_batch ? 1 : shape.batch, shape.groups, 1, 1}; }
Dims group_dims(NormShape shape) { return {shape.across_batch ? 0 : 2, 3}; }
Tensor mean_by_group(const Tensor& x, NormShape shape) { return x.mean(IntArrayRef(group_dims(shape)), true); }

Tensor dense_or_undefined(const Tensor& tensor) { return tensor.defined() ? raw::contiguous(tensor) : tensor; }

// What backward needs. See NormCall.
struct Scores {
  Tensor normalised, scale;
};

Normalised composed_norm(const Tensor& x, NormShape shape, const Tensor& weight, const Tensor& bias, double eps,
                         Scores& scores) {
  const bool keeps_scores = records(x, weight);
  const Override no_recording(tape.recording, false);
  const Dims dims = group_dims(shape);
  const Tensor groups = x.reshape(sizes_in(shape)), mean = mean_by_group(groups, shape);
  const Tensor halves = half_deviations(groups, mean, dims);
  const auto count = static_cast<double>(terms_of(groups.sizes(), dims_to_reduce(groups, dims)));
  const Tensor spread = sum_of_squares(halves, dims, true, count / 4, SumOf::SquaresThenRoot);
  const Tensor scale = apply<functors::InverseHypot>(nullptr, spread, Scalar(std::sqrt(eps)));
  Tensor result = halves.mul_(2 * scale);
  if (keeps_scores) scores = {result.view(x.sizes()).detach(), scale};
  if (weight.defined()) {
    result = result * weight.reshape(parameter_sizes(shape));
  } else if (keeps_scores) {
    result = result.clone();
  }
  if (bias.defined()) result.add_(bias.reshape(parameter_sizes(shape)));
  return {result.view(x.sizes()).detach(), mean, shape.across_batch ? spread.square() : Tensor()};
}

Normalised fused_norm(const Tensor& x, NormShape shape, const Tensor& weight, const Tensor& bias, double eps,
                      Scores& scores) {
  const auto made = [&](IntArrayRef sizes) { return allocate(impl(x).backend(), x.dtype(), sizes); };
  Normalised out{made(x.sizes()), made(moment_sizes(shape)), made(moment_sizes(shape))};
  scores = {records(x, weight) ? made(x.sizes()) : Tensor(), made(moment_sizes(shape))};
  launch(impl(x).backend(),
         NormCall{x.dtype(), shape, eps, buffer_of(raw::contiguous(x)), buffer_of(dense_or_undefined(weight)),
                  buffer_of(dense_or_undefined(bias)), buffer_of(out.result), buffer_of(out.mean),
                  buffer_of(out.variance), buffer_of(scores.scale), buffer_of(scores.normalised)});
  return out;
}

// Its inputs are x, the gain and the offset. It saves the standard scores, the gain and the scale.
struct NormFormula {
  void operator()(BackwardContext& pass) const {
    const bool is_fused = has_kernels && !tape.recording && (pass.needs(0) || pass.needs(1));
    if (pass.needs(2) && !(is_fused && shape.across_batch)) set_sum(pass, 2, pass.grad());
    if (is_fused) return fused(pass);
    if (pass.needs(0) || pass.needs(1)) composed(pass);
  }

  void set_sum(BackwardContext& pass, size_t input, const Tensor& terms) const {
    const Tensor sums = terms.reshape(sizes_in(shape)).sum_to_size(parameter_sizes(shape));
    pass.set(input, sums.reshape(pass.input_spec(input).sizes()));
  }

  void fused(BackwardContext& pass) const {
    const Tensor g = raw::contiguous(pass.take_grad()), normalised = pass.saved(0),
                 weight = dense_or_undefined(pass.saved(1));
    const auto made = [&](IntArrayRef sizes) { return allocate(impl(g).backend(), g.dtype(), sizes); };
    Tensor results[3];
    if (pass.needs(0)) results[0] = is_sole_owner(impl(g)) ? g : made(g.sizes());
    if (pass.needs(1)) results[1] = made(shape.across_batch ? pass.input_spec(1).sizes() : g.sizes());
    if (pass.needs(2) && shape.across_batch) results[2] = made(pass.input_spec(2).sizes());
    launch(impl(g).backend(),
           NormBackwardCall{g.dtype(), shape, buffer_of(g), buffer_of(normalised), pass.saved_buffer(2),
                            buffer_of(weight), buffer_of(results[0]), buffer_of(results[1]), buffer_of(results[2])});
    for (size_t input = 0; input < 3; ++input) {
      if (!results[input].defined()) continue;
      input == 1 && !shape.across_batch ? set_sum(pass, 1, results[1]) : pass.set(input, std::move(results[input]));
    }
  }

  // The saved scores are x, shifted and scaled by constants. To be differentiated again, they are standardised anew.
  Scores recorded(const Scores& saved) const {
    const Tensor scaled = saved.normalised.detach();
    record(scaled, {&saved.normalised}, {&saved.scale},
           [](BackwardContext& pass) { pass.set(0, functors::times(pass.grad(), pass.saved(0))); });
    const Tensor centred = scaled - mean_by_group(scaled, shape);
    const Tensor factor = (mean_by_group(centred.square(), shape) + (saved.scale * std::sqrt(eps)).square()).rsqrt();
    return {centred * factor, saved.scale * factor};
  }

  void composed(BackwardContext& pass) const {
    using functors::times;
    const Scores saved{pass.saved(0).view(sizes_in(shape)), pass.saved(2)};
    const auto [normalised, scale] = records(saved.normalised) ? recorded(saved) : saved;
    Tensor g = pass.grad().reshape(sizes_in(shape)), products = times(g, normalised);
    if (pass.needs(1)) set_sum(pass, 1, products);
    if (!pass.needs(0)) return;
    if (const Tensor weight = pass.saved(1); weight.defined()) {
      g = g * weight.reshape(parameter_sizes(shape));
      products = times(products, weight.reshape(parameter_sizes(shape)));
    }
    const Tensor gradient =
        times(scale, g - mean_by_group(g, shape) - times(normalised, mean_by_group(products, shape)));
    pass.set(0, gradient.view(pass.input_spec(0).sizes()));
  }

  bool has_kernels;
  NormShape shape;
  double eps;
};

}  // namespace

Normalised norm_forward(const Tensor& x, NormShape shape, const Tensor& weight, const Tensor& bias, double eps) {
  const bool has_kernels = x.numel() > 0 && impl(x).backend().supports_fused_norms();
  Scores scores;
  Normalised out = has_kernels ? fused_norm(x, shape, weight, bias, eps, scores)
                               : composed_norm(x, shape, weight, bias, eps, scores);
  if (!records(x, weight, bias)) return out;
  // The scores stand in for x, which may then be changed in place.
  if (needs_gradient(x)) set_grad_fn(impl(scores.normalised), edge_of(impl(x)));
  record(out.result, {&scores.normalised, &weight, &bias}, {&scores.normalised, if_needed(x, weight), &scores.scale},
         NormFormula{has_kernels, shape, eps});
  return out;
}

}  // namespace tapewatch::detail
