// Stand-ins for cuSOLVER's QR, eigenvalue and SVD routines in float64. They use other methods than the CPU's, so the
// signs of their vectors differ, as those of the real ones may. Matrices are stored by columns.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "tests/emulator/libraries/cusolver_handle.h"
#include "tests/emulator/libraries/lu.h"

struct syevjInfo {};
struct gesvdjInfo {};

namespace emulator {
namespace {

// Applies I - scale * w w' to the columns [first, end) of `a`. Element `step` of w is 1, and those before it are 0.
void reflect(int m, int step, const double* w, double scale, double* a, int first, int end) {
  for (double* x = a + first * m; x != a + end * m; x += m) {
    const double amount = scale * std::inner_product(w + step + 1, w + m, x + step + 1, x[step]);
    x[step] -= amount;
    for (int i = step + 1; i < m; ++i) x[i] -= amount * w[i];
  }
}

double length_of(const double* first, const double* end) {
  return std::accumulate(first, end, 0.0, [](double sum, double value) { return std::hypot(sum, value); });
}

void factor_qr(int m, int n, double* a, double* scales) {
  for (int step = 0; step < std::min(m, n); ++step) {
    double* const w = a + step * m;
    const double head = w[step], length = -std::copysign(length_of(w + step, w + m), head);
    scales[step] = length != 0 ? 1 - head / length : 0;
    for (int i = step + 1; i < m && length != 0; ++i) w[i] /= head - length;
    w[step] = length;
    reflect(m, step, w, scales[step], a, step + 1, n);
  }
}

void form_q(int m, int n, int k, double* a, const double* scales) {
  const std::vector<double> reflections(a, a + m * k);
  for (int i = 0; i < m * n; ++i) a[i] = i % m == i / m ? 1 : 0;
  for (int step = k - 1; step >= 0; --step) reflect(m, step, &reflections[step * m], scales[step], a, 0, n);
}

// Scales the matrix by a power of two so that its squares stay in range, and returns the exponent that undoes this.
int normalise(int n, double* a) {
  int exponent = 0;
  std::frexp(std::abs(*std::ranges::max_element(a, a + n * n, {}, [](double x) { return std::abs(x); })), &exponent);
  for (int i = 0; i < n * n; ++i) a[i] = std::ldexp(a[i], -exponent);
  return exponent;
}

// One-sided Jacobi. It leaves U times S in `a`, with the longest column first.
void orthogonalise(int n, double* a, double* v) {
  const double unit = length_of(a, a + n * n);
  const auto product = [&](int i, int j) {
    return std::inner_product(a + i * n, a + (i + 1) * n, a + j * n, 0.0, std::plus(),
                              [&](double x, double y) { return x / unit * (y / unit); });
  };
  for (int i = 0; i < n * n; ++i) v[i] = i % n == i / n ? 1 : 0;
  for (bool has_rotated = unit > 0; std::exchange(has_rotated, false);) {
    for (int pair = 0; pair < n * n; ++pair) {
      const int i = pair / n, j = pair % n;
      if (i >= j) continue;
      const double first = product(i, i), second = product(j, j), mixed = product(i, j);
      if (std::max(first, second) < 1e-34 || (first >= second * (1 - 1e-14) && std::abs(mixed) <= n * 4e-16 * first))
        continue;
      has_rotated = true;
      const double angle = std::atan2(2 * mixed, first - second) / 2;
      for (double* matrix : {a, v}) {
        for (double *x = matrix + i * n, *y = matrix + j * n; x != matrix + (i + 1) * n; ++x, ++y)
          std::tie(*x, *y) =
              std::pair(std::cos(angle) * *x + std::sin(angle) * *y, std::cos(angle) * *y - std::sin(angle) * *x);
      }
    }
  }
}

// U comes from a QR factorisation, so that it is orthogonal at any rank.
void factor_svd(int n, double* a, double* values, double* u, double* v) {
  const int exponent = normalise(n, a);
  orthogonalise(n, a, v);
  std::vector<double> scales(n);
  factor_qr(n, n, a, scales.data());
  std::copy_n(a, n * n, u);
  form_q(n, n, n, u, scales.data());
  for (int j = 0; j < n; ++j) {
    values[j] = std::ldexp(std::abs(a[j * n + j]), exponent);
    for (int i = 0; i < n && a[j * n + j] < 0; ++i) u[j * n + i] *= -1;
  }
  std::sort(values, values + n, std::greater());  // rounding may have swapped nearly equal values
}

// After a shift that makes the matrix negative definite, its singular vectors are its eigenvectors in ascending order.
void factor_symmetric(int n, double* a, double* values) {
  for (int i = 0; i < n * n; ++i) a[i] = i % n < i / n ? a[i % n * n + i / n] : a[i];
  const int exponent = normalise(n, a);
  std::vector<double> shifted(a, a + n * n), v(n * n);
  const double shift = length_of(a, a + n * n);
  for (int i = 0; i < n; ++i) shifted[i * n + i] -= 2 * shift;
  orthogonalise(n, shifted.data(), v.data());
  for (int j = 0; j < n; ++j) {
    values[j] = 0;
    for (int i = 0; i < n * n; ++i) values[j] += v[j * n + i / n] * a[i] * v[j * n + i % n];
    values[j] = std::ldexp(values[j], exponent);
  }
  std::sort(values, values + n);  // the shift hides differences below its rounding error
  std::ranges::copy(v, a);
}

// Checks the arguments that the routines share, and queues `factor(index)` for each matrix.
cusolverStatus_t queue_each(const char* name, cusolverDnHandle_t handle, int m, int leading, double* workspace,
                            int size, int* failures, int batch, const std::function<void(int64_t)>& factor) {
  if (leading != m) fault("only contiguous matrices are emulated");
  if (m < 1 || batch < 1 || size < m * batch) return CUSOLVER_STATUS_INVALID_VALUE;
  queue_routine(name, handle, [=] {
    std::memset(checked(workspace, size), 0xFF, size * sizeof(double));
    std::fill_n(checked(failures, batch), batch, 0);
    for (int index = 0; index < batch; ++index) factor(index);
  });
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t needs(int count, int* size) {
  *size = count;
  return CUSOLVER_STATUS_SUCCESS;
}

}  // namespace
}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cusolverStatus_t cusolverDnCreateSyevjInfo(syevjInfo_t* settings) {
  *settings = new syevjInfo;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateGesvdjInfo(gesvdjInfo_t* settings) {
  *settings = new gesvdjInfo;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t, int m, int, double*, int, int* size) {
  return needs(m, size);
}

cusolverStatus_t cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n, double* a, int leading, double* scales,
                                  double* workspace, int size, int* failure) {
  return queue_each("geqrf", handle, m, leading, workspace, size, failure, 1,
                    [=](int64_t) { factor_qr(m, n, checked(a, m * n), checked(scales, std::min(m, n))); });
}

cusolverStatus_t cusolverDnDorgqr_bufferSize(cusolverDnHandle_t, int m, int, int, const double*, int, const double*,
                                             int* size) {
  return needs(2 * m, size);
}

cusolverStatus_t cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n, int k, double* a, int leading,
                                  const double* scales, double* workspace, int size, int* failure) {
  if (n > m || k > n) return CUSOLVER_STATUS_INVALID_VALUE;
  return queue_each("orgqr", handle, m, leading, workspace, size, failure, 1,
                    [=](int64_t) { form_q(m, n, k, checked(a, m * n), checked(scales, k)); });
}

cusolverStatus_t cusolverDnDsyevjBatched_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, cublasFillMode_t, int n,
                                                    const double*, int, const double*, int* size, syevjInfo_t,
                                                    int batch) {
  return needs(n * batch, size);
}

cusolverStatus_t cusolverDnDsyevjBatched(cusolverDnHandle_t handle, cusolverEigMode_t, cublasFillMode_t triangle, int n,
                                         double* a, int leading, double* values, double* workspace, int size,
                                         int* failures, syevjInfo_t settings, int batch) {
  if (triangle != CUBLAS_FILL_MODE_LOWER) fault("only lower triangles are emulated");
  if (settings != nullptr && n > 32) return CUSOLVER_STATUS_INVALID_VALUE;
  return queue_each(settings != nullptr ? "syevjBatched" : "syevd", handle, n, leading, workspace, size, failures,
                    batch,
                    [=](int64_t i) { factor_symmetric(n, checked(a + i * n * n, n * n), checked(values + i * n, n)); });
}

cusolverStatus_t cusolverDnDsyevd_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, cublasFillMode_t, int n,
                                             const double*, int, const double*, int* size) {
  return needs(n, size);
}

cusolverStatus_t cusolverDnDsyevd(cusolverDnHandle_t handle, cusolverEigMode_t mode, cublasFillMode_t triangle, int n,
                                  double* a, int leading, double* values, double* workspace, int size, int* failure) {
  return cusolverDnDsyevjBatched(handle, mode, triangle, n, a, leading, values, workspace, size, failure, nullptr, 1);
}

cusolverStatus_t cusolverDnDgesvdjBatched_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, int m, int, const double*,
                                                     int, const double*, const double*, int, const double*, int,
                                                     int* size, gesvdjInfo_t, int batch) {
  return needs(m * batch, size);
}

cusolverStatus_t cusolverDnDgesvdjBatched(cusolverDnHandle_t handle, cusolverEigMode_t, int m, int n, double* a,
                                          int leading, double* values, double* u, int u_leading, double* v,
                                          int v_leading, double* workspace, int size, int* failures,
                                          gesvdjInfo_t settings, int batch) {
  if (m != n || u_leading != n || v_leading != n) fault("only contiguous square matrices are emulated");
  if (settings != nullptr && n > 32) return CUSOLVER_STATUS_INVALID_VALUE;
  return queue_each(settings != nullptr ? "gesvdjBatched" : "gesvdj", handle, n, leading, workspace, size, failures,
                    batch, [=](int64_t i) {
                      factor_svd(n, checked(a + i * n * n, n * n), checked(values + i * n, n),
                                 checked(u + i * n * n, n * n), checked(v + i * n * n, n * n));
                    });
}

cusolverStatus_t cusolverDnDgesvdj_bufferSize(cusolverDnHandle_t, cusolverEigMode_t, int, int m, int, const double*,
                                              int, const double*, const double*, int, const double*, int, int* size,
                                              gesvdjInfo_t) {
  return needs(m, size);
}

cusolverStatus_t cusolverDnDgesvdj(cusolverDnHandle_t handle, cusolverEigMode_t mode, int, int m, int n, double* a,
                                   int leading, double* values, double* u, int u_leading, double* v, int v_leading,
                                   double* workspace, int size, int* failure, gesvdjInfo_t) {
  return cusolverDnDgesvdjBatched(handle, mode, m, n, a, leading, values, u, u_leading, v, v_leading, workspace, size,
                                  failure, nullptr, 1);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
