// Linear systems, determinants and the matrix exponential, on batches of matrices. Also the products of vectors.
#include "tapewatch/linalg.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "ops/expanded.h"
#include "ops/operands.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// As in libtorch, a singular matrix throws in the call that gets it, and not at some later wait.
void wait_for_errors(const Tensor& a) {
  ++thread_state.host_accesses;
  impl(a).backend().synchronize();
}

// The LU factors as a SolveCall leaves them, without a grad_fn. A small matrix is factored again instead, and has none.
// A contiguous lower triangular matrix needs no factoring: it stands for itself, without pivots.
struct LuFactors {
  Tensor lu, pivots;
};

// Factors `a`, and solves in place for `rhs`, which is contiguous [..., k, n] or undefined. `diagonal`, if given, gets
// the pivots.
LuFactors lu_solve(const Tensor& a, const Tensor& rhs, const Tensor& determinants, bool must_be_regular,
                   Tensor* diagonal = nullptr) {
  const int64_t batch = numel_of(batch_of(a)), n = a.size(-1), k = rhs.defined() ? rhs.size(-2) : 0;
  if (a.numel() == 0) return {};
  const LuFactors factors{raw::clone(impl(a)), allocate(impl(a).backend(), kInt32, {batch, n})};
  launch(impl(a).backend(), SolveCall{a.dtype(), batch, n, k, buffer_of(factors.lu), buffer_of(rhs),
                                      buffer_of(factors.pivots), buffer_of(determinants), must_be_regular});
  if (diagonal != nullptr) *diagonal = factors.lu.diagonal(0, -2, -1);
  return n > kMostRefactoredRows ? factors : LuFactors();
}

void solve_factored(const LuFactors& factors, const Tensor& rhs, bool transposed) {
  if (rhs.numel() == 0) return;
  const TensorImpl& lu = impl(factors.lu);
  const int64_t batch = numel_of(batch_of(rhs)), n = rhs.size(-1), k = rhs.size(-2);
  SolveCall call{lu.dtype, batch, n, k, lu.buffer(), buffer_of(rhs), buffer_of(factors.pivots)};
  call.is_factored = true;
  call.is_transposed = transposed;
  launch(lu.backend(), call);
}

// Solves a x = b, or with `transposed` a^T x = b, for a [..., n, n] and b [..., n, k] of the same batch. `factors` are
// those of `a`, or undefined. With `transposed` they may be undefined only for small matrices.
Tensor solve(const Tensor& a, LuFactors factors, bool transposed, const Tensor& b, bool must_be_regular = false) {
  Tensor x = unrecorded([&] {
    const Tensor rhs = b.mT().clone();
    if (factors.lu.defined()) {
      solve_factored(factors, rhs, transposed);
    } else {
      factors = lu_solve(transposed ? a.mT() : a, rhs, {}, must_be_regular);
    }
    return rhs.mT().contiguous();
  });
  if (!records(a, b)) return x;
  record(x, {&a, &b}, {&a, if_needed(a, x), &factors.lu, &factors.pivots}, [transposed](BackwardContext& pass) {
    const Tensor grad_b = solve(pass.saved(0), {pass.saved(2), pass.saved(3)}, !transposed, pass.grad());
    if (pass.needs(0))
      pass.set(0, transposed ? pass.saved(1).matmul(-grad_b.mT()) : (-grad_b).matmul(pass.saved(1).mT()));
    if (pass.needs(1)) pass.set(1, grad_b);
  });
  return x;
}

Tensor expanded(const Tensor& x, IntArrayRef sizes) { return x.sizes() == sizes ? x : x.expand(sizes); }

enum class Matrices : uint8_t { General, Lower, TransposedLower };

// Each matrix is factored once, however many right-hand sides share it.
template <Matrices kKind>
Tensor solve_broadcast(const Tensor& a, const Tensor& b) {
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b)), sizes = with_matrices(batch, b.size(-2), b.size(-1));
  if (const DimSet dims = expanded_in_batch(a); dims != 0)
    return on_first_slices({a, b}, dims, sizes, [](TensorList in) { return solve_broadcast<kKind>(in[0], in[1]); });
  if (checked_numel(batch) > numel_of(batch_of(a))) return with_batch_folded(a, b, batch, -1, solve_broadcast<kKind>);
  const Tensor matrices = expanded(a, with_matrices(batch, a.size(-1), a.size(-1)));
  if (kKind == Matrices::General) return solve(matrices, {}, false, expanded(b, sizes), true);
  return solve(matrices, {raw::contiguous(matrices.detach()), {}}, kKind == Matrices::TransposedLower,
               expanded(b, sizes));
}

Tensor inverse_of(const Tensor& a, const LuFactors& factors, bool must_be_regular) {
  Tensor inverse =
      unrecorded([&] { return solve(a, factors, false, eye(a.size(-1), a.options()).expand_as(a), must_be_regular); });
  if (!records(a)) return inverse;
  record(inverse, {&a}, {&inverse}, [](BackwardContext& pass) {
    const Tensor transposed = pass.saved(0).mT();
    pass.set(0, -transposed.matmul(pass.grad()).matmul(transposed));
  });
  return inverse;
}

// Computes the cofactors from the determinants of the minors. This takes n^5 steps, but works for singular matrices.
Tensor cofactors_of(const Tensor& a) {
  const int64_t n = a.size(-1);
  const Tensor all = arange(n, a.device()), fewer = arange(n - 1, a.device());
  const Tensor without = fewer + (fewer >= all.unsqueeze(1));
  const Tensor signs = pow(-1, all);
  std::vector<Tensor> rows;
  const Tensor matrices = a.reshape({numel_of(batch_of(a)), n, n});
  for (int64_t row = 0; row < n; ++row) {
    const Tensor minors = matrices.index_select(1, without[row]).index_select(2, without.view(-1));
    rows.push_back(linalg_det(minors.view({matrices.size(0), n - 1, n, n - 1}).transpose(1, 2)));
  }
  return (stack(rows, 1) * (signs * signs.unsqueeze(1))).view(a.sizes());
}

// Returns the cofactors. det(a) * inverse(a)^T is cheaper than the minors for all but the smallest matrices, but the
// host must wait to learn which matrices are invertible.
Tensor determinant_gradient(const Tensor& a, const Tensor& determinant, const LuFactors& factors = {}) {
  constexpr int64_t kMaxFasterByMinors = 4, kMaxByMinors = 128;
  const int64_t n = a.size(-1);
  if (a.numel() == 0) return a;
  if (n <= kMaxFasterByMinors) return cofactors_of(a);
  const Tensor inverse = inverse_of(a, factors, false);
  const Tensor is_singular = (a.isfinite().all({-2, -1}) & ~inverse.isfinite().all({-2, -1})).view(-1);
  const Tensor singular = is_singular.nonzero().view(-1);
  if (singular.numel() == 0) return determinant.view(with_matrices(batch_of(a), 1, 1)) * inverse.mT();
  if (n > kMaxByMinors) {
    fail("matrix {} of the flattened batch is singular, and then the gradient is only computed up to {} rows, got {}",
         singular[0].item<int64_t>(), kMaxByMinors, n);
  }
  const Tensor matrices = a.reshape({-1, n, n}), invertible = (~is_singular).nonzero().view(-1);
  return zeros_like(matrices)
      .index_add_(0, singular, cofactors_of(matrices.index_select(0, singular)))
      .index_add_(
          0, invertible,
          determinant_gradient(matrices.index_select(0, invertible), determinant.view(-1).index_select(0, invertible)))
      .view(a.sizes());
}

// `a` and `b` have the result's shape.
Tensor cross_along(const Tensor& a, const Tensor& b, int dim) {
  // Each component is read twice, so on the CPU it is worth a dense copy, unless it is expanded.
  const auto components = [dim](const Tensor& x) {
    std::vector<Tensor> parts = x.detach().unbind(dim);
    for (Tensor& part : parts)
      part = x.is_cpu() && impl(part).layout.repeated_dims() == 0 ? raw::contiguous(part) : part;
    return parts;
  };
  const std::vector<Tensor> u = components(a), v = components(b);
  Tensor out = allocate_like(impl(a), widened(a.dtype()));
  for (int i = 0; i < 3; ++i) {
    const int next = (i + 1) % 3, last = (i + 2) % 3;
    raw::elementwise<functors::Sub>(out.select(dim, i), {u[next] * v[last], u[last] * v[next]});
  }
  if (!records(a, b)) return out;
  record(out, {&a, &b}, {if_needed(b, a), if_needed(a, b)}, [dim](BackwardContext& pass) {
    if (pass.needs(0)) pass.set(0, cross_along(pass.saved(1), pass.grad(), dim));
    if (pass.needs(1)) pass.set(1, cross_along(pass.grad(), pass.saved(0), dim));
  });
  return out;
}

// `a` is float64. If it `was_float32`, products of its elements stay in range, and cofactors may be cross products.
Tensor determinant_of(const Tensor& a, bool was_float32) {
  Tensor out = raw::full(impl(a).backend(), a.dtype(), batch_of(a), 1);
  const LuFactors factors = lu_solve(a, {}, out, false);
  if (!records(a)) return out;
  record(out, {&a}, {&a, &out, &factors.lu, &factors.pivots}, [was_float32](BackwardContext& pass) {
    const Tensor matrices = pass.saved(0), weights = pass.grad().reshape(with_matrices(pass.grad().sizes(), 1, 1));
    const Tensor cofactors = was_float32 && matrices.size(-1) == 3
                                 ? linalg_cross(matrices, matrices.roll(-1, -2)).roll(-1, -2)
                                 : determinant_gradient(matrices, pass.saved(1), {pass.saved(2), pass.saved(3)});
    pass.set(0, functors::times(weights, cofactors));
  });
  return out;
}

}  // namespace

Tensor linalg_solve(const Tensor& a, const Tensor& b, CallSite site) {
  const OpCall call("linalg_solve", site, a, b);
  if (const InFloat32 wide(a, b); wide) return wide.result(linalg_solve(wide(a), wide(b)));
  const int64_t n = checked_matrix_size(a);
  const bool is_vector = checked(b, "the right-hand side").rank() == 1 || b.sizes() == a.sizes().slice(0, a.dim() - 1);
  Tensor matrices = a, rhs = is_vector ? b.unsqueeze(-1) : b;
  if (rhs.dim() < 2 || rhs.size(-2) != n)
    fail("matrices of shape {} need a right-hand side [{}] or [..., {}, k], got {}", a.sizes(), n, n, b.sizes());
  unify_operands({&matrices, &rhs});
  const Tensor x = solve_broadcast<Matrices::General>(matrices, rhs);
  return is_vector ? without_base(x.squeeze(-1)) : x;
}

Tensor linalg_solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular,
                               CallSite site) {
  const OpCall call("linalg_solve_triangular", site, a, b, upper, left, unitriangular);
  if (const InFloat32 wide(a, b); wide)
    return wide.result(linalg_solve_triangular(wide(a), wide(b), upper, left, unitriangular));
  const int64_t n = checked_matrix_size(a);
  if (checked(b, "the right-hand side").rank() < 2 || b.size(left ? -2 : -1) != n)
    fail("matrices of shape {} need a right-hand side [..., {}, {}], got {}", a.sizes(), left ? std::to_string(n) : "k",
         left ? "k" : std::to_string(n), b.sizes());
  if (const DimSet dims = expanded_in_batch(a); dims != 0) {
    const Dims sizes = with_matrices(broadcast_sizes(batch_of(a), batch_of(b)), b.size(-2), b.size(-1));
    return on_first_slices({a, b}, dims, sizes, [=](TensorList in) {
      return linalg_solve_triangular(in[0], in[1], upper, left, unitriangular);
    });
  }
  Tensor lower = (upper ? a.mT() : a).tril(unitriangular ? -1 : 0), rhs = left ? b : b.mT();
  if (unitriangular) lower.diagonal(0, -2, -1).fill_(1);
  unify_operands({&lower, &rhs});
  const Tensor x = upper == left ? solve_broadcast<Matrices::TransposedLower>(lower, rhs)
                                 : solve_broadcast<Matrices::Lower>(lower, rhs);
  return left ? x : without_base(x.mT().contiguous());
}

Tensor linalg_inv(const Tensor& a, CallSite site) {
  const OpCall call("linalg_inv", site, a);
  if (const InFloat32 wide(a); wide) return wide.result(linalg_inv(wide(a)));
  checked_matrix_size(a);
  if (const DimSet dims = expanded_in_batch(a); dims != 0)
    return on_first_slice(a, dims, a.sizes(), [](const Tensor& part) { return linalg_inv(part); });
  Tensor inverse = inverse_of(a, {}, true);
  wait_for_errors(a);
  return inverse;
}

Tensor linalg_det(const Tensor& a, CallSite site) {
  const OpCall call("linalg_det", site, a);
  if (const InFloat32 wide(a); wide) return wide.result(linalg_det(wide(a)));
  checked_matrix_size(a);
  if (const DimSet dims = expanded_in_batch(a); dims != 0)
    return on_first_slice(a, dims, batch_of(a), [](const Tensor& part) { return linalg_det(part); });
  // Use float64, because the pivots and the inverse can overflow float32 even if the result and its gradient do not.
  if (a.dtype() == kFloat32) return determinant_of(a.to(kFloat64), true).to(widened(kFloat32));
  return determinant_of(a, false);
}

std::tuple<Tensor, Tensor> linalg_slogdet(const Tensor& a, CallSite site) {
  const OpCall call("linalg_slogdet", site, a);
  if (const InFloat32 wide(a); wide) return wide.result(linalg_slogdet(wide(a)));
  checked_matrix_size(a);
  const Tensor determinant = raw::full(impl(a).backend(), a.dtype(), batch_of(a), 1);
  Tensor pivots = a.detach().diagonal(0, -2, -1);
  const LuFactors factors = lu_solve(a, {}, determinant, false, &pivots);
  const Tensor
      is_singular = (pivots == 0).any(-1),
      out = pivots.abs().log_().sum(-1).masked_fill_(is_singular, -HUGE_VAL).masked_fill_(a.isnan().any({-2, -1}), NAN);
  if (records(a)) {
    record(out, {&a}, {&a, &factors.lu, &factors.pivots}, [](BackwardContext& pass) {
      const Tensor weights = pass.grad().reshape(with_matrices(pass.grad().sizes(), 1, 1));
      pass.set(0, functors::times(weights, inverse_of(pass.saved(0), {pass.saved(1), pass.saved(2)}, false).mT()));
    });
  }
  // A determinant that has underflowed to 0 still has its sign.
  return {(determinant + 1 / determinant).sign_().masked_fill_(is_singular, 0), out};
}

// Scaling and squaring: the Taylor series of a / 2^s, whose norm is at most 1, is squared s times. The series is a
// polynomial in the fourth power (Paterson and Stockmeyer), which takes fewer products.
Tensor linalg_matrix_exp(const Tensor& a, CallSite site) {
  const OpCall call("linalg_matrix_exp", site, a);
  if (const InFloat32 wide(a); wide) return wide.result(linalg_matrix_exp(wide(a)));
  const int64_t n = checked_matrix_size(a);
  if (n == 1 || a.numel() == 0) return a.exp();
  const Tensor norms = a.detach().to(kFloat64).abs().mean(-2, true).amax(-1, true);
  const Tensor squarings = (norms.log().add_(std::log(n)) * std::numbers::log2e).ceil_().relu_().nan_to_num(0, 0);
  const Tensor x = a * pow(0.5, squarings).to(a.dtype()), x2 = x.matmul(x), x3 = x2.matmul(x), x4 = x2.matmul(x2);
  Tensor result;
  for (int k = x.dtype() == kFloat32 ? 8 : 16; k >= 0; k -= 4) {
    const auto coefficient = [&](int i) { return 1 / std::tgamma(k + i + 1); };
    result = result.defined() ? result.matmul(x4).add_(x3, coefficient(3)) : x3 * coefficient(3);
    result.add_(x2, coefficient(2)).add_(x, coefficient(1)).add_(eye(n, x.options()), coefficient(0));
  }
  for (int64_t done = 0, most = squarings.max().item<int64_t>(); done < most; ++done) {
    const Tensor is_due = squarings > done, factor = where(is_due, result, 0);
    result = where(is_due, factor.matmul(factor), result);
  }
  return result;
}

Tensor linalg_cholesky(const Tensor& a, bool upper, CallSite site) {
  const OpCall call("linalg_cholesky", site, a, upper);
  if (const InFloat32 wide(a); wide) return wide.result(linalg_cholesky(wide(a), upper));
  const int64_t n = checked_matrix_size(a);
  if (upper) return linalg_cholesky(a.mT()).mT().contiguous();
  if (const DimSet dims = expanded_in_batch(a); dims != 0)
    return on_first_slice(a, dims, a.sizes(), [](const Tensor& part) { return linalg_cholesky(part); });
  Tensor factor = unrecorded([&] { return a.tril().to(a.dtype()); });
  if (a.numel() > 0) launch(impl(a).backend(), CholeskyCall{a.dtype(), numel_of(batch_of(a)), n, buffer_of(factor)});
  wait_for_errors(a);
  if (!records(a)) return factor;
  // The input is taken to be symmetric, so the gradient is symmetric too (Murray, arXiv:1602.07527).
  record(factor, {&a}, {&factor}, [](BackwardContext& pass) {
    const Tensor triangle = pass.saved(0), lower = triangle.mT().matmul(pass.grad()).tril();
    const Tensor middle = 0.5 * (lower + lower.tril(-1).mT());
    const LuFactors factors{triangle.detach(), {}};
    pass.set(0, solve(triangle, factors, true, solve(triangle, factors, true, middle).mT()));
  });
  return factor;
}

Tensor linalg_cross(const Tensor& a, const Tensor& b, int64_t dim, CallSite site) {
  const OpCall call("linalg_cross", site, a, b);
  if (const InFloat32 wide(a, b); wide) return wide.rounded(linalg_cross(wide(a), wide(b), dim));
  const int axis = wrap_dim(dim, checked(a).rank());
  if (checked(b).rank() != a.dim() || a.dim() == 0 || a.size(axis) != 3 || b.size(axis) != 3)
    fail("needs tensors with equally many dims and size 3 in dim {}, got shapes {} and {}", dim, a.sizes(), b.sizes());
  if (a.dtype() == kBool) fail("is not defined for bool tensors; convert them with to()");
  Tensor left = a, right = b;
  unify_operands({&left, &right});
  const Dims sizes = broadcast_sizes(a.sizes(), b.sizes());
  return cross_along(expanded(left, sizes), expanded(right, sizes), axis);
}

Tensor Tensor::cross(const Tensor& other, std::optional<int64_t> dim, CallSite site) const {
  const OpCall call("cross", site, *this, other);
  const IntArrayRef shape = checked(*this).sizes();
  const int64_t* first_of_three = std::find(shape.begin(), shape.end(), 3);
  return linalg_cross(*this, other, dim.value_or(first_of_three != shape.end() ? first_of_three - shape.begin() : -1));
}

Tensor Tensor::inverse(CallSite site) const { return linalg_inv(*this, site); }
Tensor Tensor::det(CallSite site) const { return linalg_det(*this, site); }

Tensor Tensor::outer(const Tensor& other, CallSite site) const {
  const OpCall call("outer", site, *this, other);
  if (checked(*this).rank() != 1 || checked(other).rank() != 1)
    fail("needs two tensors of 1 dim, got shapes {} and {}", sizes(), other.sizes());
  return unsqueeze(1) * other;
}

}  // namespace tapewatch
