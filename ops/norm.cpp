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

void* data_or_null(const Tensor& tensor) { return tensor.defined() ? impl(tensor).data() : nullptr; }
Tensor dense_or_undefined(const Tensor& tensor) { return tensor.defined() ? raw::contiguous(tensor) : tensor; }

// What backward needs. See NormCall.
struct Scores {
  Tensor standard, scale;
};

Normalised composed_norm(const Tensor& x, NormShape shape, const Tensor& gain, const Tensor& offset, double eps,
                         Scores& scores) {
  const bool keeps_scores = records(x, gain);
  const Override no_recording(tape.recording, false);
  const Dims dims = group_dims(shape);
  const Tensor groups = x.reshape(sizes_in(shape)), mean = mean_by_group(groups, shape);
  const Tensor halves = half_deviations(groups, mean, dims);
  const auto count = static_cast<double>(terms_of(groups.sizes(), dims_to_reduce(groups, dims)));
  const Tensor spread = sum_of_squares(halves, dims, true, count / 4, SumOf::SquaresThenRoot);
  const Tensor scale = apply<functors::InverseHypot>(nullptr, spread, Scalar(std::sqrt(eps)));
  Tensor result = halves.mul_(2 * scale);
  if (keeps_scores) scores = {result.view(x.sizes()).detach(), scale};
  if (gain.defined()) {
    result = result * gain.reshape(parameter_sizes(shape));
  } else if (keeps_scores) {
    result = result.clone();
  }
  if (offset.defined()) result.add_(offset.reshape(parameter_sizes(shape)));
  return {result.view(x.sizes()).detach(), mean, shape.across_batch ? spread.square() : Tensor()};
}

Normalised fused_norm(FusedLines& kernels, const Tensor& x, NormShape shape, const Tensor& gain, const Tensor& offset,
                      double eps, Scores& scores) {
  const auto made = [&](IntArrayRef sizes) { return allocate(impl(x).backend(), x.dtype(), sizes); };
  Normalised out{made(x.sizes()), made(moment_sizes(shape)), made(moment_sizes(shape))};
  scores = {records(x, gain) ? made(x.sizes()) : Tensor(), made(moment_sizes(shape))};
  kernels.normalise({x.dtype(), shape, eps, impl(raw::contiguous(x)).data(), data_or_null(dense_or_undefined(gain)),
                     data_or_null(dense_or_undefined(offset)), impl(out.result).data(), impl(out.mean).data(),
                     impl(out.variance).data(), impl(scores.scale).data(), data_or_null(scores.standard)});
  count_work(8 * x.numel(), (scores.standard.defined() ? 3 : 2) * impl(x).bytes());
  return out;
}

// Its inputs are x, the gain and the offset. It saves the standard scores, the gain and the scale.
struct NormFormula {
  void operator()(BackwardContext& pass) const {
    const bool is_fused = kernels != nullptr && !tape.recording && (pass.needs(0) || pass.needs(1));
    if (pass.needs(2) && !(is_fused && shape.across_batch)) set_sum(pass, 2, pass.grad());
    if (is_fused) return fused(pass);
    if (pass.needs(0) || pass.needs(1)) composed(pass);
  }

  void set_sum(BackwardContext& pass, size_t input, const Tensor& terms) const {
    const Tensor sums = terms.reshape(sizes_in(shape)).sum_to_size(parameter_sizes(shape));
    pass.set(input, sums.reshape(pass.input_spec(input).sizes()));
  }

  void fused(BackwardContext& pass) const {
    const Tensor g = raw::contiguous(pass.take_grad()), standard = pass.saved(0),
                 gain = dense_or_undefined(pass.saved(1));
    const auto made = [&](IntArrayRef sizes) { return allocate(impl(g).backend(), g.dtype(), sizes); };
    Tensor results[3];
    if (pass.needs(0)) results[0] = is_sole_owner(impl(g)) ? g : made(g.sizes());
    if (pass.needs(1)) results[1] = made(shape.across_batch ? pass.input_spec(1).sizes() : g.sizes());
    if (pass.needs(2) && shape.across_batch) results[2] = made(pass.input_spec(2).sizes());
    kernels->norm_backward({g.dtype(), shape, impl(g).data(), impl(standard).data(), pass.saved_data(2),
                            data_or_null(gain), data_or_null(results[0]), data_or_null(results[1]),
                            data_or_null(results[2])});
    count_work(12 * g.numel(), (results[1].defined() && !shape.across_batch ? 4 : 3) * impl(g).bytes());
    for (size_t input = 0; input < 3; ++input) {
      if (!results[input].defined()) continue;
      input == 1 && !shape.across_batch ? set_sum(pass, 1, results[1]) : pass.set(input, std::move(results[input]));
    }
  }

  // The saved scores are x, shifted and scaled by constants. To be differentiated again, they are standardised anew.
  Scores recorded(const Scores& saved) const {
    const Tensor scaled = saved.standard.detach();
    record(scaled, {&saved.standard}, {&saved.scale},
           [](BackwardContext& pass) { pass.set(0, functors::times(pass.grad(), pass.saved(0))); });
    const Tensor centred = scaled - mean_by_group(scaled, shape);
    const Tensor factor = (mean_by_group(centred.square(), shape) + (saved.scale * std::sqrt(eps)).square()).rsqrt();
    return {centred * factor, saved.scale * factor};
  }

  void composed(BackwardContext& pass) const {
    using functors::times;
    const Scores saved{pass.saved(0).view(sizes_in(shape)), pass.saved(2)};
    const auto [standard, scale] = records(saved.standard) ? recorded(saved) : saved;
    Tensor g = pass.grad().reshape(sizes_in(shape)), products = times(g, standard);
    if (pass.needs(1)) set_sum(pass, 1, products);
    if (!pass.needs(0)) return;
    if (const Tensor gain = pass.saved(1); gain.defined()) {
      g = g * gain.reshape(parameter_sizes(shape));
      products = times(products, gain.reshape(parameter_sizes(shape)));
    }
    const Tensor gradient = times(scale, g - mean_by_group(g, shape) - times(standard, mean_by_group(products, shape)));
    pass.set(0, gradient.view(pass.input_spec(0).sizes()));
  }

  FusedLines* kernels;
  NormShape shape;
  double eps;
};

}  // namespace

Normalised norm_forward(const Tensor& x, NormShape shape, const Tensor& gain, const Tensor& offset, double eps) {
  FusedLines* const kernels = x.numel() > 0 ? impl(x).backend().fused_lines() : nullptr;
  Scores scores;
  Normalised out = kernels != nullptr ? fused_norm(*kernels, x, shape, gain, offset, eps, scores)
                                      : composed_norm(x, shape, gain, offset, eps, scores);
  if (!records(x, gain, offset)) return out;
  // The scores stand in for x, which may then be changed in place.
  if (needs_gradient(x)) set_grad_fn(impl(scores.standard), edge_of(impl(x)));
  record(out.result, {&scores.standard, &gain, &offset}, {&scores.standard, if_needed(x, gain), &scores.scale},
         NormFormula{kernels, shape, eps});
  return out;
}

}  // namespace tapewatch::detail
