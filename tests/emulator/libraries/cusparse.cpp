// A stand-in for cuSPARSE's product of a CSR matrix and a row-major one, which the benchmark's rival uses.
#if __has_include(<cusparse.h>)
#include <cusparse.h>

#include <vector>

#include "tests/emulator/machine.h"

struct cusparseContext {
  cudaStream_t stream;
};
struct cusparseSpMatDescr {
  int64_t rows, columns, entries;
  const int32_t *offsets, *indices;
  const void* values;
  cudaDataType type;
};
struct cusparseDnMatDescr {
  int64_t rows, columns;
  void* values;
  cudaDataType type;
};

namespace emulator {
namespace {

template <class T>
void multiply_sparse(const cusparseSpMatDescr& a, const cusparseDnMatDescr& b, const cusparseDnMatDescr& c, T alpha,
                     T beta) {
  const auto require = [](const void* data, size_t bytes) {
    require_allocated(data, bytes, running_device(), "an array of cuSPARSE");
  };
  require(a.offsets, (a.rows + 1) * sizeof(int32_t));
  require(a.indices, a.entries * sizeof(int32_t));
  require(a.values, a.entries * sizeof(T));
  for (const cusparseDnMatDescr& dense : {b, c}) require(dense.values, dense.rows * dense.columns * sizeof(T));
  for (int64_t i = 0; i < c.rows * c.columns; ++i) {
    T total = 0;
    for (int64_t entry = a.offsets[i / c.columns]; entry < a.offsets[i / c.columns + 1]; ++entry) {
      total += static_cast<const T*>(a.values)[entry] *
               static_cast<const T*>(b.values)[a.indices[entry] * b.columns + i % c.columns];
    }
    T& result = static_cast<T*>(c.values)[i];
    result = alpha * total + (beta == 0 ? 0 : beta * result);
  }
}

}  // namespace
}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cusparseStatus_t cusparseCreate(cusparseHandle_t* handle) {
  *handle = new cusparseContext{};
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateCsr(cusparseSpMatDescr_t* made, int64_t rows, int64_t columns, int64_t entries,
                                   void* offsets, void* indices, void* values, cusparseIndexType_t offset_type,
                                   cusparseIndexType_t index_type, cusparseIndexBase_t base, cudaDataType type) {
  if (offset_type != CUSPARSE_INDEX_32I || index_type != CUSPARSE_INDEX_32I || base != CUSPARSE_INDEX_BASE_ZERO)
    fault("only 32-bit indices from 0 are emulated");
  *made = new cusparseSpMatDescr{
      rows, columns, entries, static_cast<int32_t*>(offsets), static_cast<int32_t*>(indices), values, type};
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t* made, int64_t rows, int64_t columns, int64_t leading,
                                     void* values, cudaDataType type, cusparseOrder_t order) {
  if (order != CUSPARSE_ORDER_ROW || leading != columns) fault("only contiguous rows are emulated");
  *made = new cusparseDnMatDescr{rows, columns, values, type};
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroyDnMat(cusparseConstDnMatDescr_t matrix) {
  delete matrix;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t /*handle*/, cusparseOperation_t /*a_operation*/,
                                         cusparseOperation_t /*b_operation*/, const void* /*alpha*/,
                                         cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t /*b*/,
                                         const void* /*beta*/, cusparseDnMatDescr_t /*c*/, cudaDataType /*precision*/,
                                         cusparseSpMMAlg_t /*algorithm*/, size_t* bytes) {
  *bytes = a->rows;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t a_operation, cusparseOperation_t b_operation,
                              const void* alpha, cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                              const void* beta, cusparseDnMatDescr_t c, cudaDataType precision,
                              cusparseSpMMAlg_t /*algorithm*/, void* workspace) {
  if (a_operation != CUSPARSE_OPERATION_NON_TRANSPOSE || b_operation != CUSPARSE_OPERATION_NON_TRANSPOSE)
    fault("transposed products are not emulated");
  if (a->rows != c->rows || a->columns != b->rows || b->columns != c->columns || a->type != precision ||
      b->type != precision || c->type != precision) {
    return CUSPARSE_STATUS_INVALID_VALUE;
  }
  const auto queue = [&]<class T>(const T* of_product, const T* of_old) {
    enqueue(handle->stream, 3000, [left = *a, right = *b, out = *c, first = *of_product, second = *of_old, workspace] {
      require_allocated(workspace, left.rows, running_device(), "the workspace of cuSPARSE");
      multiply_sparse(left, right, out, first, second);
    });
  };
  precision == CUDA_R_32F ? queue(static_cast<const float*>(alpha), static_cast<const float*>(beta))
                          : queue(static_cast<const double*>(alpha), static_cast<const double*>(beta));
  return CUSPARSE_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif
