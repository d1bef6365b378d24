// The factorisations by orthogonal transformations: QR, symmetric eigenvalues and the SVD. See FactoriseCall.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>

#include "cpu/runtime/tables.h"
#include "cpu/simd/vec.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// The Givens rotation that takes (y, z) to (length, 0).
struct Rotation {
  Rotation(double y, double z) : length(__builtin_sqrt(y * y + z * z)), c(y / length), s(z / length) {
    if (length < 1e-150) length = y, c = 1, s = 0;
  }
  template <class T>
  TW_PORTABLE void apply(T& x, T& y) const {
    const T rotated = c * x + s * y;
    y = c * y - s * x;
    x = rotated;
  }
  double length, c, s;
};

// Orthonormal vectors as columns, padded to whole aligned SIMD vectors. There are no rows if they are not wanted.
class Basis {
 public:
  template <class Reflections>
  void assign(const Reflections& reflections, bool is_wanted, VectorXd& work) {
    const Index n = reflections.rows();
    columns_.setIdentity(is_wanted ? (n + kLanes - 1) / kLanes * kLanes : 0, n);
    left_ = nullptr;
    if (!is_wanted) return;
    auto square = columns_.topRows(n);
    reflections.applyThisOnTheLeft(square, work, true);
  }

  // Each rotation is applied one call late, so that its loop overlaps the square root and divisions of the next.
  TW_PORTABLE void rotate(const Rotation& rotation, Index i, Index j) {
    apply_pending();
    pending_ = rotation, left_ = columns_.data() + i * columns_.rows(), right_ = columns_.data() + j * columns_.rows();
  }

  MatrixXd& columns() { return apply_pending(), columns_; }

 private:
  static constexpr Index kLanes = Vec<double>::kLanes;

  TW_PORTABLE void apply_pending() {
    const Rotation rotation = pending_;
    double *const left = left_, *const right = right_;
    for (Index row = 0, rows = left != nullptr ? columns_.rows() : 0; row < rows; row += kLanes) {
      auto x = Vec<double>::load(left + row), y = Vec<double>::load(right + row);
      rotation.apply(x, y);
      x.store(left + row), y.store(right + row);
    }
    left_ = nullptr;
  }

  MatrixXd columns_;
  Rotation pending_{1, 0};
  double *left_ = nullptr, *right_ = nullptr;
};

// The eigenvalue of the symmetric matrix [a, b; b, c] that is nearer to c.
double wilkinson_shift(double a, double b, double c) {
  const double half_gap = (a - c) / 2;
  return c - b * b / (half_gap + __builtin_copysign(__builtin_sqrt(half_gap * half_gap + b * b), half_gap));
}

// Selection sort, which moves each column once.
template <class... Bases>
void sort_descending(VectorXd& values, Bases&... bases) {
  for (Index i = 0, ahead = 0; i < values.size(); ++i) {
    const double largest = values.tail(values.size() - i).maxCoeff(&ahead);
    values[i + ahead] = values[i];
    values[i] = largest;
    (bases.columns().col(i).swap(bases.columns().col(i + ahead)), ...);
  }
}

// The symmetric QR algorithm ("Matrix Computations", section 8.3). Eigen's own takes several times as long to rotate
// columns that are not aligned.
class SymmetricEigen {
 public:
  // `a` is overwritten, and its largest element is about 1. Returns whether the iteration has converged.
  bool compute(MatrixXd& a, bool with_vectors) {
    scales_.resize(a.rows() - 1);
    Eigen::internal::tridiagonalization_inplace(a, scales_);
    values = a.diagonal(), below_ = a.diagonal(-1);
    vectors.assign(Eigen::householderSequence(a, scales_).setLength(a.rows() - 1).setShift(1), with_vectors, work_);
    Index steps_left = 60 * a.rows();
    for (Index last = a.rows() - 1; last > 0;) {
      Index first = last;
      while (first > 0 && !is_negligible(first - 1)) --first;
      if (first > 0) below_[first - 1] = 0;
      if (--steps_left < 0) return false;
      first == last ? void(--last) : qr_step(first, last);
    }
    values = -values;
    sort_descending(values, vectors);
    values = -values;
    return true;
  }

  VectorXd values;
  Basis vectors;

 private:
  // The test is relative, so that a graded matrix keeps its small eigenvalues. Its floor keeps the squares in range.
  bool is_negligible(Index k) const {
    return __builtin_fabs(below_[k]) <= 0x1p-53 * (__builtin_fabs(values[k]) + __builtin_fabs(values[k + 1])) + 1e-60;
  }

  void qr_step(Index first, Index last) {
    double *const d = values.data(), *const e = below_.data();
    double lead = d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (Index k = first; k < last; ++k) {
      const Rotation rotation(lead, bulge);
      if (k > first) e[k - 1] = rotation.length;
      double above = e[k];
      rotation.apply(d[k], e[k]), rotation.apply(above, d[k + 1]);
      rotation.apply(d[k], above), rotation.apply(e[k], d[k + 1]);
      lead = e[k], bulge = 0;
      if (k + 1 < last) rotation.apply(bulge, e[k + 1]);
      vectors.rotate(rotation, k, k + 1);
    }
  }

  VectorXd below_, scales_, work_;
};

// Golub and Kahan's SVD of a square matrix ("Matrix Computations", section 8.6). Eigen 3.4's BDCSVD gives wrong factors
// for many matrices with repeated singular values, and its JacobiSVD is slow.
class SquareSvd {
 public:
  // `a` is overwritten, and its largest element is about 1. Returns whether the iteration has converged.
  bool compute(MatrixXd& a, bool with_vectors) {
    bidiagonalise(a, with_vectors);
    const Index n = a.rows();
    const double tolerance = 0x1p-53 * (values.cwiseAbs() + above_.cwiseAbs()).maxCoeff();
    Index steps_left = 60 * n;
    for (Index last = n - 1; last > 0;) {
      Index first = last, zero = last;
      while (first > 0 && __builtin_fabs(above_[first - 1]) > tolerance) {
        if (__builtin_fabs(values[--first]) <= tolerance) zero = first;
      }
      if (first == last) {
        --last;
      } else if (--steps_left < 0) {
        return false;
      } else {
        zero < last ? clear_row(zero, last) : qr_step(first, last);
      }
    }
    for (Index i = 0; i < n; ++i) {
      if (values[i] < 0) v.columns().col(i) *= -1;
    }
    values = values.cwiseAbs();
    sort_descending(values, u, v);
    return true;
  }

  VectorXd values;  // the diagonal
  Basis u, v;

 private:
  // The reflections from the right are kept as the columns of `right_`, so that both sets are contiguous.
  void bidiagonalise(MatrixXd& a, bool with_vectors) {
    const Index n = a.rows();
    values.resize(n), above_.setZero(n), left_scales_.resize(n), right_scales_.resize(n), work_.resize(n),
        right_.resize(n, n);
    for (Index k = 0; k < n; ++k) {
      const Index rest = n - k - 1;
      a.col(k).tail(rest + 1).makeHouseholderInPlace(left_scales_[k], values[k]);
      if (rest == 0) break;
      a.bottomRightCorner(rest + 1, rest).applyHouseholderOnTheLeft(a.col(k).tail(rest), left_scales_[k], work_.data());
      right_.col(k).tail(rest) = a.row(k).tail(rest).transpose();
      right_.col(k).tail(rest).makeHouseholderInPlace(right_scales_[k], above_[k]);
      a.bottomRightCorner(rest, rest)
          .applyHouseholderOnTheRight(right_.col(k).tail(rest - 1), right_scales_[k], work_.data());
    }
    u.assign(Eigen::householderSequence(a, left_scales_), with_vectors, work_);
    v.assign(Eigen::householderSequence(right_, right_scales_).setLength(n - 1).setShift(1), with_vectors, work_);
  }

  // A zero on the diagonal lets rotations with the later rows remove the element beside it.
  void clear_row(Index row, Index last) {
    double moved = above_[row];
    values[row] = above_[row] = 0;
    for (Index k = row + 1; k <= last; ++k) {
      const Rotation rotation(values[k], moved);
      values[k] = rotation.length;
      moved = 0;
      if (k < last) rotation.apply(above_[k], moved);
      u.rotate(rotation, k, row);
    }
  }

  // An implicit QR step with Wilkinson's shift, which chases a bulge down the diagonal.
  void qr_step(Index first, Index last) {
    double *const d = values.data(), *const e = above_.data();
    const auto column_squared = [&](Index k) { return d[k] * d[k] + (k > first ? e[k - 1] * e[k - 1] : 0); };
    const double shift = wilkinson_shift(column_squared(last - 1), d[last - 1] * e[last - 1], column_squared(last));
    double lead = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (Index k = first; k < last; ++k) {
      const Rotation columns(k > first ? e[k - 1] : lead, bulge);
      if (k > first) e[k - 1] = columns.length;
      bulge = 0;
      columns.apply(d[k], e[k]);
      columns.apply(bulge, d[k + 1]);
      v.rotate(columns, k, k + 1);
      const Rotation rows(d[k], bulge);
      d[k] = rows.length;
      bulge = 0;
      rows.apply(e[k], d[k + 1]);
      if (k + 1 < last) rows.apply(bulge, e[k + 1]);
      u.rotate(rows, k, k + 1);
    }
  }

  VectorXd above_, left_scales_, right_scales_, work_;
  MatrixXd right_;
};

}  // namespace

void factorise(const FactoriseCall& call, int64_t begin, int64_t end) {
  const Index m = call.m, n = call.n;
  // These keep their memory from one matrix to the next.
  MatrixXd scaled, q;
  VectorXd work;
  Eigen::HouseholderQR<MatrixXd> qr;
  SymmetricEigen eigh;
  SquareSvd svd;
  for (int64_t item = begin; item < end; ++item) {
    const auto part = [&](double* batch, Index rows, Index columns) {
      return Eigen::Map<MatrixXd>(batch + item * rows * columns, rows, columns);
    };
    // Scaling by a power of two keeps the squares in range.
    scaled = part(call.a, m, n);
    const double largest = scaled.cwiseAbs().maxCoeff();
    const double unit = largest > 0 && largest < __builtin_inf() ? __builtin_ldexp(1, __builtin_ilogb(largest)) : 1;
    scaled /= unit;
    bool has_converged = true;
    if (call.kind == Factorisation::Qr) {
      part(call.a, m, n) = qr.compute(scaled).matrixQR() * unit;
      q.setIdentity(m, call.columns);
      qr.householderQ().applyThisOnTheLeft(q, work, call.columns == m);
      part(call.left, m, call.columns) = q;
    } else if (call.kind == Factorisation::Eigh) {
      has_converged = eigh.compute(scaled, call.left != nullptr);
      part(call.values, n, 1) = eigh.values * unit;
      if (call.left != nullptr) part(call.left, n, n) = eigh.vectors.columns().topRows(n);
    } else {
      has_converged = svd.compute(scaled, call.left != nullptr);
      part(call.values, n, 1) = svd.values * unit;
      if (call.left != nullptr)
        part(call.left, n, n) = svd.u.columns().topRows(n), part(call.right, n, n) = svd.v.columns().topRows(n);
    }
    call.failures.data[item] = has_converged ? 0 : 1;
  }
}

}  // namespace tapewatch::detail::cpu::TW_ISA
