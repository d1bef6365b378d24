// The free functions of at:: and torch::.
#pragma once

#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/layers.h"
#include "tapewatch/linalg.h"
#include "tapewatch/lookup.h"
#include "tapewatch/reductions.h"
#include "tapewatch/sampling.h"
#include "tapewatch/shape.h"
#include "torch/basics.h"

namespace torch::detail {
// The caller's line. If that is in the standard library, as under a std::function, it is the line that made the input.
CallSite site_of(Input x);
}  // namespace torch::detail

namespace at {

// NOLINTBEGIN(misc-unused-using-decls)
using tapewatch::adaptive_avg_pool1d, tapewatch::adaptive_avg_pool2d, tapewatch::adaptive_avg_pool3d,
    tapewatch::adaptive_max_pool1d, tapewatch::adaptive_max_pool2d, tapewatch::adaptive_max_pool3d, tapewatch::add,
    tapewatch::addmm, tapewatch::affine_grid_generator, tapewatch::all, tapewatch::allclose, tapewatch::amax,
    tapewatch::amin, tapewatch::any, tapewatch::arange, tapewatch::argmax, tapewatch::argmin, tapewatch::argsort,
    tapewatch::atan2, tapewatch::avg_pool1d, tapewatch::avg_pool2d, tapewatch::avg_pool3d, tapewatch::baddbmm,
    tapewatch::batch_norm, tapewatch::bernoulli, tapewatch::binary_cross_entropy_with_logits, tapewatch::bmm,
    tapewatch::cat, tapewatch::cdist, tapewatch::chunk, tapewatch::clamp, tapewatch::clamp_max, tapewatch::clamp_min,
    tapewatch::clone, tapewatch::constant_pad_nd, tapewatch::conv1d, tapewatch::conv2d, tapewatch::conv3d,
    tapewatch::conv_transpose1d, tapewatch::conv_transpose2d, tapewatch::conv_transpose3d, tapewatch::cosine_similarity,
    tapewatch::cross, tapewatch::cross_entropy_loss, tapewatch::cumprod, tapewatch::cumsum, tapewatch::det,
    tapewatch::diag, tapewatch::diag_embed, tapewatch::diagonal, tapewatch::diff, tapewatch::div, tapewatch::dot,
    tapewatch::dropout, tapewatch::dropout_, tapewatch::einsum, tapewatch::embedding, tapewatch::empty,
    tapewatch::empty_like, tapewatch::eq, tapewatch::equal, tapewatch::eye, tapewatch::flatten, tapewatch::flip,
    tapewatch::fmod, tapewatch::from_blob, tapewatch::full, tapewatch::full_like, tapewatch::gather, tapewatch::ge,
    tapewatch::gelu, tapewatch::grid_sampler, tapewatch::group_norm, tapewatch::gt, tapewatch::hardtanh,
    tapewatch::huber_loss, tapewatch::index_add, tapewatch::index_copy, tapewatch::index_fill, tapewatch::index_put,
    tapewatch::index_select, tapewatch::instance_norm, tapewatch::inverse, tapewatch::kl_div, tapewatch::l1_loss,
    tapewatch::layer_norm, tapewatch::le, tapewatch::leaky_relu, tapewatch::linalg_cholesky, tapewatch::linalg_cross,
    tapewatch::linalg_det, tapewatch::linalg_eigh, tapewatch::linalg_eigvalsh, tapewatch::linalg_inv,
    tapewatch::linalg_matrix_exp, tapewatch::linalg_qr, tapewatch::linalg_slogdet, tapewatch::linalg_solve,
    tapewatch::linalg_solve_triangular, tapewatch::linalg_svd, tapewatch::linalg_svdvals, tapewatch::linalg_vector_norm,
    tapewatch::linear, tapewatch::linspace, tapewatch::log_softmax, tapewatch::logaddexp, tapewatch::logical_and,
    tapewatch::logical_or, tapewatch::logsumexp, tapewatch::lt, tapewatch::masked_fill, tapewatch::masked_select,
    tapewatch::matmul, tapewatch::max, tapewatch::max_pool1d, tapewatch::max_pool1d_with_indices, tapewatch::max_pool2d,
    tapewatch::max_pool2d_with_indices, tapewatch::max_pool3d, tapewatch::max_pool3d_with_indices, tapewatch::maximum,
    tapewatch::mean, tapewatch::median, tapewatch::meshgrid, tapewatch::min, tapewatch::minimum, tapewatch::mm,
    tapewatch::mse_loss, tapewatch::mul, tapewatch::multinomial, tapewatch::nan_to_num, tapewatch::narrow,
    tapewatch::ne, tapewatch::nll_loss, tapewatch::nonzero, tapewatch::norm, tapewatch::normal, tapewatch::one_hot,
    tapewatch::ones, tapewatch::ones_like, tapewatch::outer, tapewatch::pad, tapewatch::permute, tapewatch::pow,
    tapewatch::prelu, tapewatch::prod, tapewatch::rand, tapewatch::rand_like, tapewatch::randint,
    tapewatch::randint_like, tapewatch::randn, tapewatch::randn_like, tapewatch::randperm, tapewatch::remainder,
    tapewatch::repeat_interleave, tapewatch::reshape, tapewatch::rms_norm, tapewatch::roll,
    tapewatch::scaled_dot_product_attention, tapewatch::scatter, tapewatch::scatter_add, tapewatch::scatter_reduce,
    tapewatch::searchsorted, tapewatch::select, tapewatch::slice, tapewatch::smooth_l1_loss, tapewatch::softmax,
    tapewatch::softplus, tapewatch::sort, tapewatch::split, tapewatch::squeeze, tapewatch::stack, tapewatch::std,
    tapewatch::sub, tapewatch::sum, tapewatch::t, tapewatch::tensor, tapewatch::topk, tapewatch::trace,
    tapewatch::transpose, tapewatch::tril, tapewatch::triu, tapewatch::unbind, tapewatch::unsqueeze,
    tapewatch::upsample_bicubic2d, tapewatch::upsample_bilinear2d, tapewatch::upsample_linear1d,
    tapewatch::upsample_nearest1d, tapewatch::upsample_nearest2d, tapewatch::upsample_nearest3d,
    tapewatch::upsample_trilinear3d, tapewatch::var, tapewatch::where, tapewatch::zeros, tapewatch::zeros_like;
// NOLINTEND(misc-unused-using-decls)

// An op of one tensor has one parameter and no overloads, so that it converts to a std::function.
#define TW_UNARY(name, Functor) \
  inline Tensor name(torch::detail::Input x) { return tapewatch::name(x.tensor, torch::detail::site_of(x)); }
#define TW_PREDICATE TW_UNARY
#define TW_BINARY(name, Functor)
#define TW_BINARY_OR_SCALAR(name, Functor)
TW_UNARY(square, )
TW_UNARY(isinf, )
TW_UNARY(silu, )
TW_UNARY(log_sigmoid, )
#include "tapewatch/elementwise.def"
inline int64_t numel(const Tensor& x, TAPEWATCH_SITE) { return x.numel(site); }
inline bool is_floating_point(const Tensor& x, TAPEWATCH_SITE) { return x.is_floating_point(site); }
Tensor elu(const Tensor& x, Scalar alpha = 1, Scalar scale = 1, Scalar input_scale = 1, TAPEWATCH_SITE);

}  // namespace at

// These are declared beside Tensor, where argument-dependent lookup finds them.
namespace tapewatch {
using TensorPair = Tensor::TensorPair;
using TensorTriple = Tensor::TensorTriple;
using TensorVector = Tensor::TensorVector;
}  // namespace tapewatch
// NOLINTBEGIN(bugprone-macro-parentheses,misc-unused-using-decls)
#define TAPEWATCH_DECLARE(Result, name, ...) \
  namespace tapewatch {                      \
  Result name(__VA_ARGS__);                  \
  }                                          \
  namespace at {                             \
  using tapewatch::name;                     \
  }
#define TW_OR(...) = __VA_ARGS__
#define TW_OVERLOAD(label, Result, name, parameters, ...) \
  TAPEWATCH_DECLARE(Result, name, const Tensor& x, TW_LIST parameters TAPEWATCH_SITE)
#define TW_FORMULA_OP(name, ...) TAPEWATCH_DECLARE(Tensor, name, detail::Operand x)
#define TW_WRITE(...)
#define TW_FUNCTION(Result, name, parameters, ...) TAPEWATCH_DECLARE(Result, name, TW_LIST parameters TAPEWATCH_SITE)
#include "torch/ops.def"

namespace torch::special {
using at::digamma, at::erf, at::erfc, at::expm1, at::log1p, at::logit, at::sinc, at::xlogy;
inline Tensor ndtr(detail::Input x) { return at::special_ndtr(x); }
inline Tensor expit(detail::Input x) { return at::sigmoid(x); }
}  // namespace torch::special
// NOLINTEND(bugprone-macro-parentheses,misc-unused-using-decls)
