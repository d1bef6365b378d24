// torch::nn::functional: the ops, with their settings as options.
#pragma once

#include "torch/nn/options.h"
#include "torch/ops.h"

namespace torch::detail {

// Stands for omitted options. The conversion is instantiated only where they are omitted, which not all types allow.
template <class Options>
struct Omitted {
  operator Options() const { return {}; }
};

template <size_t kAxes>
auto max_pooled(const auto& op, const Tensor& x, const nn::PoolOptions<kAxes>& o, CallSite site) {
  return op(x, o.kernel_size(), o.stride(), o.padding(), o.dilation(), o.ceil_mode(), site);
}

}  // namespace torch::detail

namespace torch::nn::functional {

// NOLINTNEXTLINE(misc-unused-using-decls)
using at::linear, at::mish, at::one_hot, at::prelu, at::silu, at::softsign;
inline Tensor logsigmoid(detail::Input x) { return at::log_sigmoid(x); }
inline Tensor affine_grid(const Tensor& theta, IntArrayRef size, bool align_corners = false, TAPEWATCH_SITE) {
  return affine_grid_generator(theta, size, align_corners, site);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TW_LIST(...) __VA_ARGS__ __VA_OPT__(, )
#define TW_FUNCTIONAL(name, Stem, Options, tensors, ...) \
  using Stem##FuncOptions = Options;                     \
  Tensor name(const Tensor& x, TW_LIST tensors const Options& o = detail::Omitted<Options>(), TAPEWATCH_SITE);
// NOLINTEND(bugprone-macro-parentheses)
#include "torch/nn/functional.def"

}  // namespace torch::nn::functional
