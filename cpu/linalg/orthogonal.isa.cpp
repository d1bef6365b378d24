// The factorisations by orthogonal transformations: QR, symmetric eigenvalues and the SVD. See FactoriseCall.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>

#include "cpu/runtime/tables.h"

namespace tapewatch::detail::cpu::TW_ISA {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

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
    sort();
    return true;
  }

  VectorXd values;  // the diagonal
  MatrixXd u, v;    // without rows if the vectors are not wanted

 private:
  // The Givens rotation that takes (y, z) to (length, 0).
  struct Rotation {
    Rotation(double y, double z) : length(__builtin_sqrt(y * y + z * z)), c(y / length), s(z / length) {
      if (length < 1e-150) length = y, c = 1, s = 0;
    }
    void apply(double& x, double& y) const {
      const double rotated = c * x + s * y;
      y = c * y - s * x;
      x = rotated;
    }
    void apply(MatrixXd& vectors, Index i, Index j) const {
      if (vectors.rows() > 0) vectors.applyOnTheRight(i, j, Eigen::JacobiRotation<double>(c, -s));
    }
    double length, c, s;
  };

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
    if (!with_vectors) return u.resize(0, n), v.resize(0, n);
    Eigen::householderSequence(a, left_scales_).evalTo(u, work_);
    Eigen::householderSequence(right_, right_scales_).setLength(n - 1).setShift(1).evalTo(v, work_);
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
      rotation.apply(u, k, row);
    }
  }

  // An implicit QR step with Wilkinson's shift, which chases a bulge down the diagonal.
  void qr_step(Index first, Index last) {
    double *const d = values.data(), *const e = above_.data();
    const double corner = d[last] * d[last] + e[last - 1] * e[last - 1], coupling = d[last - 1] * e[last - 1];
    const double half_gap =
        (d[last - 1] * d[last - 1] + (last - 1 > first ? e[last - 2] * e[last - 2] : 0) - corner) / 2;
    const double radius = __builtin_copysign(__builtin_sqrt(half_gap * half_gap + coupling * coupling), half_gap);
    double lead = d[first] * d[first] - corner + coupling * coupling / (half_gap + radius), bulge = d[first] * e[first];
    for (Index k = first; k < last; ++k) {
      const Rotation columns(k > first ? e[k - 1] : lead, bulge);
      if (k > first) e[k - 1] = columns.length;
      bulge = 0;
      columns.apply(d[k], e[k]);
      columns.apply(bulge, d[k + 1]);
      columns.apply(v, k, k + 1);
      const Rotation rows(d[k], bulge);
      d[k] = rows.length;
      bulge = 0;
      rows.apply(e[k], d[k + 1]);
      if (k + 1 < last) rows.apply(bulge, e[k + 1]);
      rows.apply(u, k, k + 1);
    }
  }

  void sort() {
    for (Index i = 0; i < values.size(); ++i) {
      if (values[i] < 0) v.col(i) *= -1;
    }
    values = values.cwiseAbs();
    for (Index i = 0, ahead = 0; i < values.size(); ++i) {
      const double largest = values.tail(values.size() - i).maxCoeff(&ahead);
      values[i + ahead] = values[i];
      values[i] = largest;
      u.col(i).swap(u.col(i + ahead));
      v.col(i).swap(v.col(i + ahead));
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
  Eigen::SelfAdjointEigenSolver<MatrixXd> eigh;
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
      has_converged =
          eigh.compute(scaled, call.left != nullptr ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly).info() ==
          Eigen::Success;
      part(call.values, n, 1) = eigh.eigenvalues() * unit;
      if (call.left != nullptr) part(call.left, n, n) = eigh.eigenvectors();
    } else {
      has_converged = svd.compute(scaled, call.left != nullptr);
      part(call.values, n, 1) = svd.values * unit;
      if (call.left != nullptr) part(call.left, n, n) = svd.u, part(call.right, n, n) = svd.v;
    }
    call.failures.data[item] = has_converged ? 0 : 1;
  }
}

}  // namespace tapewatch::detail::cpu::TW_ISA
