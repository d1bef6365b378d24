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
#define TW tapewatch
using TW::adaptive_avg_pool1d, TW::adaptive_avg_pool2d, TW::adaptive_avg_pool3d, TW::adaptive_max_pool1d,
    TW::adaptive_max_pool2d, TW::adaptive_max_pool3d, TW::add, TW::addmm, TW::affine_grid_generator, TW::all,
    TW::allclose, TW::amax, TW::amin, TW::any, TW::arange, TW::argmax, TW::argmin, TW::argsort, TW::atan2,
    TW::avg_pool1d, TW::avg_pool2d, TW::avg_pool3d, TW::baddbmm, TW::batch_norm, TW::bernoulli,
    TW::binary_cross_entropy_with_logits, TW::bmm, TW::cat, TW::cdist, TW::chunk, TW::clamp, TW::clamp_max,
    TW::clamp_min, TW::clone, TW::constant_pad_nd, TW::conv1d, TW::conv2d, TW::conv3d, TW::conv_transpose1d,
    TW::conv_transpose2d, TW::conv_transpose3d, TW::cosine_similarity, TW::cross, TW::cross_entropy_loss, TW::cumprod,
    TW::cumsum, TW::det, TW::diag, TW::diag_embed, TW::diagonal, TW::diff, TW::div, TW::dot, TW::dropout, TW::dropout_,
    TW::einsum, TW::embedding, TW::empty, TW::empty_like, TW::eq, TW::equal, TW::eye, TW::flatten, TW::flip, TW::fmod,
    TW::from_blob, TW::full, TW::full_like, TW::gather, TW::ge, TW::gelu, TW::grid_sampler, TW::group_norm, TW::gt,
    TW::hardtanh, TW::huber_loss, TW::index_add, TW::index_copy, TW::index_fill, TW::index_put, TW::index_select,
    TW::instance_norm, TW::inverse, TW::kl_div, TW::l1_loss, TW::layer_norm, TW::le, TW::leaky_relu,
    TW::linalg_cholesky, TW::linalg_cross, TW::linalg_det, TW::linalg_eigh, TW::linalg_eigvalsh, TW::linalg_inv,
    TW::linalg_matrix_exp, TW::linalg_qr, TW::linalg_slogdet, TW::linalg_solve, TW::linalg_solve_triangular,
    TW::linalg_svd, TW::linalg_svdvals, TW::linalg_vector_norm, TW::linear, TW::linspace, TW::log_softmax,
    TW::logaddexp, TW::logical_and, TW::logical_or, TW::logsumexp, TW::lt, TW::masked_fill, TW::masked_select,
    TW::matmul, TW::max, TW::max_pool1d, TW::max_pool1d_with_indices, TW::max_pool2d, TW::max_pool2d_with_indices,
    TW::max_pool3d, TW::max_pool3d_with_indices, TW::maximum, TW::mean, TW::median, TW::meshgrid, TW::min, TW::minimum,
    TW::mm, TW::mse_loss, TW::mul, TW::multinomial, TW::nan_to_num, TW::narrow, TW::ne, TW::nll_loss, TW::nonzero,
    TW::norm, TW::normal, TW::one_hot, TW::ones, TW::ones_like, TW::outer, TW::pad, TW::permute, TW::pow, TW::prelu,
    TW::prod, TW::rand, TW::rand_like, TW::randint, TW::randint_like, TW::randn, TW::randn_like, TW::randperm,
    TW::remainder, TW::repeat_interleave, TW::reshape, TW::rms_norm, TW::roll, TW::scaled_dot_product_attention,
    TW::scatter, TW::scatter_add, TW::scatter_reduce, TW::searchsorted, TW::select, TW::slice, TW::smooth_l1_loss,
    TW::softmax, TW::softplus, TW::sort, TW::split, TW::squeeze, TW::stack, TW::std, TW::sub, TW::sum, TW::t,
    TW::tensor, TW::topk, TW::trace, TW::transpose, TW::tril, TW::triu, TW::unbind, TW::unsqueeze,
    TW::upsample_bicubic2d, TW::upsample_bilinear2d, TW::upsample_linear1d, TW::upsample_nearest1d,
    TW::upsample_nearest2d, TW::upsample_nearest3d, TW::upsample_trilinear3d, TW::var, TW::where, TW::zeros,
    TW::zeros_like;
#undef TW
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
using TensorQuadruple = Tensor::TensorQuadruple;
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
using at::digamma, at::erf, at::erfc, at::erfinv, at::expm1, at::log1p, at::logit, at::sinc, at::xlogy;
inline Tensor ndtr(detail::Input x) { return at::special_ndtr(x); }
inline Tensor expit(detail::Input x) { return at::sigmoid(x); }
inline Tensor gammaln(detail::Input x) { return at::lgamma(x); }
}  // namespace torch::special
// NOLINTEND(bugprone-macro-parentheses,misc-unused-using-decls)
