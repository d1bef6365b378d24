// Distances and similarities between vectors.
#include "core/backend/recorder.h"
#include "ops/operands.h"
#include "ops/recompute.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/indexing.h"
#include "tapewatch/linalg.h"
#include "tapewatch/reductions.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// |a - b|^2 = |a|^2 - 2 a.b + |b|^2, as one matrix product of centred points in `dtype`. Pairs for which these terms
// cancel are computed again from their differences. The result is undefined if there are too many of those.
Tensor distances_by_product(const Tensor& a, const Tensor& b, ScalarType dtype) {
  const double largest = dtype == kFloat64 ? 1e290 : 1e30, least_share = dtype == kFloat32       ? 0x1p-3
                                                                         : a.dtype() == kFloat32 ? 0x1p-24
                                                                                                 : 0x1p-12;
  const Tensor centre = b.detach().to(dtype).mean(-2, true), u = a - centre, v = b - centre;
  const Tensor u_squares = u.square().sum(-1, true), v_squares = v.square().sum(-1, true);
  if (!(u_squares.detach().sum() + v_squares.detach().sum() < largest).item<bool>()) return {};
  const Tensor squares =
      cat({u * -2, u_squares, ones_like(u_squares)}, -1).matmul(cat({v, ones_like(v_squares), v_squares}, -1).mT());
  const Tensor close = (squares < u_squares.detach() * least_share + 1 / largest).nonzero();
  if (close.size(0) * a.size(-1) > squares.numel() + a.numel() + b.numel()) return {};
  Tensor result = squares.pow(0.5).to(a.dtype());
  if (close.size(0) == 0) return result;
  const std::vector<Tensor> positions = close.unbind(1);
  const auto rows_of = [&](const Tensor& x, const Tensor& rows) {
    std::vector<indexing::TensorIndex> index(positions.begin(), positions.end() - 2);
    index.emplace_back(rows);
    return x.expand(with_matrices(batch_of(result), x.size(-2), x.size(-1))).index(index);
  };
  return result.index_put_(std::vector<indexing::TensorIndex>(positions.begin(), positions.end()),
                           (rows_of(a, positions.end()[-2]) - rows_of(b, positions.back())).norm(2, -1));
}

}  // namespace

Tensor qualified::normalize(const Tensor& x, double order, int64_t dim, double eps, CallSite site) {
  const OpCall call("normalize", site, x, Scalar(order), dim, Scalar(eps));
  if (const InFloat32 wide(x); wide) return wide.result(normalize(wide(x), order, dim, eps));
  return x / x.norm(order, dim, true).clamp_min(checked_eps(eps));
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps, CallSite site) {
  const OpCall call("cosine_similarity", site, a, b, dim, Scalar(eps));
  if (const InFloat32 wide(a, b); wide) return wide.result(cosine_similarity(wide(a), wide(b), dim, eps));
  const Dims sizes = with_rank(broadcast_sizes(checked(a).sizes(), checked(b).sizes()), 1);
  const int axis = wrap_dim(dim, sizes.size());
  const auto unit_vectors = [&](const Tensor& x) {
    const Dims own = with_size(with_rank(x.sizes(), sizes.size()), axis, sizes[axis]);
    return normalize(x.to(promote(a.dtype(), b.dtype())).expand(own), 2, axis, eps);
  };
  const std::string labels("abcdefgh", sizes.size());
  return einsum(labels + "," + labels + "->" + std::string(labels).erase(axis, 1), {unit_vectors(a), unit_vectors(b)});
}

Tensor cdist(const Tensor& a, const Tensor& b, double order, CallSite site) {
  const OpCall call("cdist", site, a, b, Scalar(order));
  if (const InFloat32 wide(a, b); wide) return wide.result(cdist(wide(a), wide(b), order));
  check_floating(a);
  if (a.dim() < 2 || checked(b).rank() < 2 || a.size(-1) != b.size(-1))
    fail("needs shapes [..., n, d] and [..., m, d], got {} and {}", a.sizes(), b.sizes());
  if (!(order >= 0)) fail("the order must not be negative, got {}", order);
  Tensor x = a, y = b;
  unify_operands({&x, &y});
  Dims rows = broadcast_sizes(batch_of(a), batch_of(b));
  rows.push_back(a.size(-2));
  constexpr int64_t kMostRowsForDifferences = 25;  // as in libtorch
  // A replay could not repeat the search for close pairs.
  if (order == 2 && std::min(a.size(-2), b.size(-2)) > kMostRowsForDifferences && !will_be_replayed()) {
    // In many dims, few pairs are close enough to need float64.
    Tensor result = x.dtype() == kFloat32 && x.size(-1) >= 16 ? distances_by_product(x, y, kFloat32) : Tensor();
    if (!result.defined()) result = distances_by_product(x, y, kFloat64);
    if (result.defined()) return result;
  }
  // The differences are [..., n, d, m], so that the inner loops are long for any d.
  x = x.view(with_rank(x.sizes(), rows.size() + 1)).unsqueeze(-1);
  y = y.view(with_rank(y.sizes(), rows.size() + 1)).mT().contiguous().unsqueeze(-3);
  return in_blocks({x, y}, rows, b.size(-2) * b.size(-1),
                   [order = a.size(-1) > 0 ? order : 1](TensorList in, int64_t /*first_row*/) {
                     return (in[0] - in[1]).norm(order, -2);
                   });
}

}  // namespace tapewatch
