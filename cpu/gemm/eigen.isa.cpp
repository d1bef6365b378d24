// Eigen's GEMM and GEMV, single-threaded, because Eigen's own threading would make results depend on the thread count.
#include <Eigen/Core>

#include "cpu/runtime/tables.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

using Eigen::ColMajor;
using Eigen::Index;
using Eigen::RowMajor;

// Gives Eigen memory for its packed panels, which it would otherwise get from malloc on each call.
template <class T>
struct Blocking : Eigen::internal::level3_blocking<T, T> {
  Blocking(Index rows, Index columns, T* workspace) {
    this->m_mc = rows;
    this->m_nc = columns;
    this->m_kc = kEigenDepth;
    this->m_blockA = workspace;
    this->m_blockB = workspace + rows * kEigenDepth;
  }
};

// Eigen's kernel writes a column-major result, so compute the transpose: out' = b' a'.
template <class T, int kOrderOfB, int kOrderOfA>
void transposed_gemm(const GemmBlock<T>& job, T* workspace) {
  Blocking<T> blocking(job.n, job.m, workspace);
  const Index b_stride = kOrderOfB == ColMajor ? job.b.row_stride : job.b.column_stride;
  const Index a_stride = kOrderOfA == ColMajor ? job.a.row_stride : job.a.column_stride;
  Eigen::internal::general_matrix_matrix_product<Index, T, kOrderOfB, false, T, kOrderOfA, false, ColMajor, 1>::run(
      job.n, job.m, job.k, job.b.data, b_stride, job.a.data, a_stride, job.out, 1, job.out_stride, 1, blocking,
      nullptr);
}

template <class T>
void gemm(const GemmBlock<T>& job, T* workspace) {
  const bool is_a_row_major = job.a.column_stride == 1;
  if (job.b.column_stride == 1) {
    return is_a_row_major ? transposed_gemm<T, ColMajor, ColMajor>(job, workspace)
                          : transposed_gemm<T, ColMajor, RowMajor>(job, workspace);
  }
  return is_a_row_major ? transposed_gemm<T, RowMajor, ColMajor>(job, workspace)
                        : transposed_gemm<T, RowMajor, RowMajor>(job, workspace);
}

template <class T, int kOrder>
void gemv_in_order(const GemmBlock<T>& job, Index stride) {
  using Column = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  using Stored = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
  const Eigen::Map<const Stored, 0, Eigen::OuterStride<>> a(job.a.data, job.m, job.k, Eigen::OuterStride<>(stride));
  Eigen::Map<Column>(job.out, job.m).noalias() += a * Eigen::Map<const Column>(job.b.data, job.k);
}

template <class T>
void gemv(const GemmBlock<T>& job) {
  if (job.a.column_stride == 1) return gemv_in_order<T, RowMajor>(job, job.a.row_stride);
  gemv_in_order<T, ColMajor>(job, job.a.column_stride);
}

}  // namespace

constinit const PerFloatType<EigenKernels> kEigenKernels = {{gemm<float>, gemv<float>}, {gemm<double>, gemv<double>}};

}  // namespace tapewatch::detail::cpu::TW_ISA
