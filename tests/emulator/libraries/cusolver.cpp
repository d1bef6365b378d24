// Stand-ins for cuSOLVER's LU and Cholesky routines. They overwrite what the real ones may overwrite.
#include <array>
#include <cstring>

#include "tests/emulator/libraries/cusolver_handle.h"
#include "tests/emulator/libraries/lu.h"

struct cusolverDnParams {};

namespace emulator {
namespace {

constexpr size_t kHostWorkspace = 64;

// Cholesky factorisation in the upper triangle. Returns the order of the first leading minor that is not positive
// definite, or 0. NaN is not detected.
template <class T>
int factor_upper(int64_t n, T* matrix, int64_t leading) {
  checked(matrix, leading * (n - 1) + n);
  for (int64_t column = 0; column < n; ++column) {
    T* const own = matrix + column * leading;
    for (int64_t row = 0; row <= column; ++row) {
      const T* const earlier = matrix + row * leading;
      for (int64_t i = 0; i < row; ++i) own[row] -= earlier[i] * own[i];
      if (row == column && own[row] <= 0) return static_cast<int>(column + 1);
      own[row] = row == column ? std::sqrt(own[row]) : own[row] / earlier[row];
    }
  }
  return 0;
}

template <class T>
cusolverStatus_t queue_getrf(cusolverDnHandle_t handle, int m, int n, T* matrix, int leading, T* workspace, int* swaps,
                             int* zero_pivot) {
  if (m != n) fault("only square matrices are emulated");
  if (n < 1 || leading < n) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_routine("getrf", handle, [=] {
    checked(workspace, n * n);
    *checked(zero_pivot, 1) = factor_lu(n, matrix, leading, swaps);
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T>
cusolverStatus_t queue_getrs(cusolverDnHandle_t handle, cublasOperation_t operation, int n, int rhs_count, const T* lu,
                             int leading, const int* swaps, T* solutions, int solutions_leading, int* bad_argument) {
  if (n < 1 || rhs_count < 1 || leading < n || solutions_leading < n) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_routine("getrs", handle, [=] {
    solve_lu(operation != CUBLAS_OP_N, n, rhs_count, lu, leading, swaps, solutions, solutions_leading);
    *checked(bad_argument, 1) = 0;
  });
  return CUSOLVER_STATUS_SUCCESS;
}

template <class T>
cusolverStatus_t queue_potrf_batched(cusolverDnHandle_t handle, cublasFillMode_t triangle, int n, T** matrices,
                                     int leading, int* failures, int batch) {
  if (triangle != CUBLAS_FILL_MODE_UPPER) fault("only upper triangles are emulated");
  if (n < 1 || leading < n || batch < 1) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_routine("potrfBatched", handle, [=] {
    for (int index = 0; index < batch; ++index) {
      T* const matrix = checked(matrices, batch)[index];
      checked(failures, batch)[index] = factor_upper(n, matrix, leading);
      // The real routine may use the other triangle as workspace.
      for (int column = 0; column < n; ++column)
        std::memset(matrix + column * leading + column + 1, 0xFF, (n - column - 1) * sizeof(T));
    }
  });
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, 1 << 20) != cudaSuccess) return CUSOLVER_STATUS_ALLOC_FAILED;
  *handle = new cusolverDnContext{current_device()};
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverGetProperty(libraryPropertyType part, int* value) {
  *value = std::array{CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR, CUSOLVER_VER_PATCH}.at(part);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t* params) {
  *params = new cusolverDnParams;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

#if CUDART_VERSION >= 12020
cusolverStatus_t cusolverDnSetDeterministicMode(cusolverDnHandle_t /*handle*/, cusolverDeterministicMode_t mode) {
  if (mode != CUSOLVER_DETERMINISTIC_RESULTS) fault("only deterministic results are emulated");
  return CUSOLVER_STATUS_SUCCESS;
}
#endif

cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t /*handle*/, cusolverDnParams_t /*params*/,
                                             cublasFillMode_t /*triangle*/, int64_t n, cudaDataType /*type*/,
                                             const void* /*matrix*/, int64_t /*leading*/, cudaDataType /*precision*/,
                                             size_t* device_bytes, size_t* host_bytes) {
  *device_bytes = n;
  *host_bytes = kHostWorkspace;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t /*params*/, cublasFillMode_t triangle,
                                  int64_t n, cudaDataType type, void* matrix, int64_t leading, cudaDataType precision,
                                  void* on_device, size_t device_bytes, void* on_host, size_t host_bytes,
                                  int* failure) {
  if (triangle != CUBLAS_FILL_MODE_UPPER) fault("only upper triangles are emulated");
  if (n < 1 || leading < n || type != precision || std::cmp_less(device_bytes, n) || host_bytes < kHostWorkspace)
    return CUSOLVER_STATUS_INVALID_VALUE;
  queue_routine("potrf", handle, [=] {
    checked(static_cast<std::byte*>(on_device), n);
    std::memset(on_host, 0, host_bytes);
    *checked(failure, 1) = type == CUDA_R_32F ? factor_upper(n, static_cast<float*>(matrix), leading)
                                              : factor_upper(n, static_cast<double*>(matrix), leading);
  });
  return CUSOLVER_STATUS_SUCCESS;
}

#define TW_CUSOLVER_ROUTINES(letter, T)                                                                               \
  cusolverStatus_t cusolverDn##letter##getrf_bufferSize(cusolverDnHandle_t, int m, int n, T*, int, int* count) {      \
    *count = m * n;                                                                                                   \
    return CUSOLVER_STATUS_SUCCESS;                                                                                   \
  }                                                                                                                   \
  cusolverStatus_t cusolverDn##letter##getrf(cusolverDnHandle_t handle, int m, int n, T* matrix, int leading,         \
                                             T* workspace, int* swaps, int* zero_pivot) {                             \
    return queue_getrf(handle, m, n, matrix, leading, workspace, swaps, zero_pivot);                                  \
  }                                                                                                                   \
  cusolverStatus_t cusolverDn##letter##getrs(cusolverDnHandle_t handle, cublasOperation_t operation, int n,           \
                                             int rhs_count, const T* lu, int leading, const int* swaps, T* solutions, \
                                             int solutions_leading, int* bad_argument) {                              \
    return queue_getrs(handle, operation, n, rhs_count, lu, leading, swaps, solutions, solutions_leading,             \
                       bad_argument);                                                                                 \
  }                                                                                                                   \
  cusolverStatus_t cusolverDn##letter##potrfBatched(cusolverDnHandle_t handle, cublasFillMode_t triangle, int n,      \
                                                    T* matrices[], int leading, int* failures, int batch) {           \
    return queue_potrf_batched(handle, triangle, n, matrices, leading, failures, batch);                              \
  }
TW_CUSOLVER_ROUTINES(S, float)
TW_CUSOLVER_ROUTINES(D, double)

// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
