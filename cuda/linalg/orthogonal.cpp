// QR, symmetric eigenvalues and the SVD on cuSOLVER. See FactoriseCall.
#include "core/kernels/functor_list.h"
#include "cuda/gemm/blas.h"
#include "cuda/linalg/solver.h"

namespace tapewatch::detail::gpu {
namespace {

constexpr int kMaxRowsForBatchedJacobi = 32;  // cuSOLVER's limit

// Copies the first `count` doubles of each matrix, which leaves the rest of `to` as it is.
void copy_matrices(const StreamGuard& guard, int64_t batch, int64_t count, void* to, int64_t to_size, const void* from,
                   int64_t from_size) {
  const int64_t to_strides[] = {to_size, 1}, from_strides[] = {from_size, 1};
  guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Identity>, kFloat64, to, {from}, {batch, count},
                                      {to_strides, from_strides}));
}

// Calls `factor(first, count)` for parts of the batch: large ones for a batched routine, and otherwise each matrix.
template <class Factor>
void for_each_part(const FactoriseCall& call, bool is_batched, const Factor& factor) {
  const int64_t most = is_batched ? Blas::kMaxBatch : 1;
  for (int64_t first = 0; first < call.batch; first += most)
    check_cusolver(factor(first, static_cast<int>(std::min(most, call.batch - first))), "factor");
}

}  // namespace

void Solver::factorise(const StreamGuard& guard, const FactoriseCall& call) {
  if (call.kind == Factorisation::Qr) return qr(guard, call);
  call.kind == Factorisation::Eigh ? eigh(guard, call) : svd(guard, call);
}

// geqrf leaves its reflections below R, and orgqr turns a copy of them into Q.
void Solver::qr(const StreamGuard& guard, const FactoriseCall& call) {
  const auto m = static_cast<int>(call.m), n = static_cast<int>(call.n), columns = static_cast<int>(call.columns),
             k = std::min(m, n);
  const Scratch<double> scales(guard, call.batch * k);
  int for_r = 0, for_q = 0;
  check_cusolver(cusolverDnDgeqrf_bufferSize(handle(guard), m, n, call.a, m, &for_r), "size its workspace");
  check_cusolver(cusolverDnDorgqr_bufferSize(handle(guard), m, columns, k, call.left, m, scales.data(), &for_q),
                 "size its workspace");
  const Scratch<double> workspace(guard, std::max(for_r, for_q));
  for_each_part(call, false, [&](int64_t i, int /*count*/) {
    return cusolverDnDgeqrf(handle(guard), m, n, call.a + i * m * n, m, scales.data() + i * k, workspace.data(), for_r,
                            call.failures + i);
  });
  copy_matrices(guard, call.batch, m * k, call.left, m * columns, call.a, m * n);
  for_each_part(call, false, [&](int64_t i, int /*count*/) {
    return cusolverDnDorgqr(handle(guard), m, columns, k, call.left + i * m * columns, m, scales.data() + i * k,
                            workspace.data(), for_q, call.failures + i);
  });
}

void Solver::eigh(const StreamGuard& guard, const FactoriseCall& call) {
  const auto n = static_cast<int>(call.n), most = static_cast<int>(std::min(call.batch, int64_t{Blas::kMaxBatch}));
  const cusolverEigMode_t mode = call.left != nullptr ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  const bool is_batched = call.batch > 1 && n <= kMaxRowsForBatchedJacobi;
  int size = 0;
  check_cusolver(is_batched ? cusolverDnDsyevjBatched_bufferSize(handle(guard), mode, CUBLAS_FILL_MODE_LOWER, n, call.a,
                                                                 n, call.values, &size, eigh_defaults_, most)
                            : cusolverDnDsyevd_bufferSize(handle(guard), mode, CUBLAS_FILL_MODE_LOWER, n, call.a, n,
                                                          call.values, &size),
                 "size its workspace");
  const Scratch<double> workspace(guard, size);
  for_each_part(call, is_batched, [&](int64_t i, int count) {
    double *const a = call.a + i * n * n, *const values = call.values + i * n;
    return is_batched ? cusolverDnDsyevjBatched(handle(guard), mode, CUBLAS_FILL_MODE_LOWER, n, a, n, values,
                                                workspace.data(), size, call.failures + i, eigh_defaults_, count)
                      : cusolverDnDsyevd(handle(guard), mode, CUBLAS_FILL_MODE_LOWER, n, a, n, values, workspace.data(),
                                         size, call.failures + i);
  });
  if (call.left != nullptr) copy_matrices(guard, call.batch, n * n, call.left, n * n, call.a, n * n);
}

// The Jacobi routines want room for the vectors even if they are not to compute them.
void Solver::svd(const StreamGuard& guard, const FactoriseCall& call) {
  const auto n = static_cast<int>(call.n), most = static_cast<int>(std::min(call.batch, int64_t{Blas::kMaxBatch}));
  const bool has_vectors = call.left != nullptr, is_batched = n <= kMaxRowsForBatchedJacobi;
  const cusolverEigMode_t mode = has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  const Scratch<double> spare(guard, has_vectors ? 0 : 2 * call.batch * n * n);
  double *const left = has_vectors ? call.left.data : spare.data(), *const right = has_vectors
                                                                                       ? call.right.data
                                                                                       : left + call.batch * n * n;
  int size = 0;
  check_cusolver(is_batched ? cusolverDnDgesvdjBatched_bufferSize(handle(guard), mode, n, n, call.a, n, call.values,
                                                                  left, n, right, n, &size, svd_defaults_, most)
                            : cusolverDnDgesvdj_bufferSize(handle(guard), mode, 0, n, n, call.a, n, call.values, left,
                                                           n, right, n, &size, svd_defaults_),
                 "size its workspace");
  const Scratch<double> workspace(guard, size);
  for_each_part(call, is_batched, [&](int64_t i, int count) {
    double *const a = call.a + i * n * n, *const values = call.values + i * n, *const u = left + i * n * n,
                  *const v = right + i * n * n;
    return is_batched ? cusolverDnDgesvdjBatched(handle(guard), mode, n, n, a, n, values, u, n, v, n, workspace.data(),
                                                 size, call.failures + i, svd_defaults_, count)
                      : cusolverDnDgesvdj(handle(guard), mode, 0, n, n, a, n, values, u, n, v, n, workspace.data(),
                                          size, call.failures + i, svd_defaults_);
  });
}

}  // namespace tapewatch::detail::gpu
