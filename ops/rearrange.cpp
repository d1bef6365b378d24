// Copies that repeat, reverse, pad or blank out elements.
#include <algorithm>

#include "autograd/record.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

// A mask of the elements that tril, or else triu, sets to zero.
Tensor outside_triangle(const Tensor& x, int64_t diagonal, bool lower) {
  if (checked(x).rank() < 2) fail("needs at least 2 dims, got shape {}", x.sizes());
  const Tensor rows = arange(x.size(-2), x.device()).unsqueeze(1), columns = arange(x.size(-1), x.device());
  const Tensor on_diagonal = rows + std::clamp(diagonal, -x.size(-2), x.size(-1));
  return lower ? columns > on_diagonal : columns < on_diagonal;
}

}  // namespace

Tensor Tensor::repeat(IntArrayRef repeats, CallSite site) const {
  const OpCall call("repeat", site, *this, repeats);
  if (rank_of(repeats) < checked(*this).rank())
    fail("needs a count for each dim of shape {}, got {}", sizes(), repeats);
  Dims sizes = impl_->sizes(), wanted = repeats;
  while (sizes.size() < wanted.size()) sizes.insert(0, 1);
  for (int d = 0; d < sizes.size(); ++d) {
    if (repeats[d] < 0) fail("the counts must not be negative, got {}", repeats);
    wanted[d] = checked_mul(sizes[d], repeats[d]);
  }
  checked_numel(wanted);
  // Repeat one dim at a time, because expanding all at once doubles the rank, which could pass kMaxRank.
  Tensor result = *this;
  for (int d = sizes.size() - 1; d >= 0; --d) {
    if (repeats[d] == 1) continue;
    const int64_t outer = numel_of(IntArrayRef(sizes).slice(0, d)), inner = numel_of(IntArrayRef(sizes).slice(d));
    result = result.reshape({outer, 1, inner}).expand({outer, repeats[d], inner}).clone();
    sizes[d] = wanted[d];
  }
  return without_base((result.is_same(*this) ? clone() : result).view(wanted));
}

Tensor Tensor::flip(IntArrayRef dims, CallSite site) const {
  const OpCall call("flip", site, *this, dims);
  const DimSet flipped = to_dim_set(dims, checked(*this).rank());
  Tensor result = *this;
  for (int d = 0; d < impl_->rank(); ++d) {
    if (contains(flipped, d) && size(d) > 1) result = result.index_select(d, arange(size(d) - 1, -1, -1, device()));
  }
  return result.is_same(*this) ? clone() : result;
}

Tensor constant_pad_nd(const Tensor& x, IntArrayRef pad, Scalar value, CallSite site) {
  const OpCall call("constant_pad_nd", site, x, pad, value);
  const int rank = checked(x).rank(), padded = rank_of(pad) / 2;
  if (pad.size() % 2 != 0 || padded > rank)
    fail("needs a pair of widths for each of the last dims of shape {}, got {}", x.sizes(), pad);
  Dims sizes = x.sizes();
  Tensor source = x;
  for (int i = 0, d = rank - 1; i < padded; ++i, --d) {
    const int64_t before = std::min<int64_t>(pad[2 * i], 0), after = std::min<int64_t>(pad[2 * i + 1], 0);
    const int64_t left = checked_add(checked_add(sizes[d], before), after);
    if (left < 0) fail("the widths {} cut more than there is from shape {}", pad, x.sizes());
    if (left < sizes[d]) source = source.narrow(d, -before, left);
    sizes[d] = checked_add(checked_add(sizes[d], pad[2 * i]), pad[2 * i + 1]);
  }
  Tensor result = full(sizes, value, x.options()), middle = result;
  for (int i = 0, d = rank - 1; i < padded; ++i, --d)
    middle = middle.narrow(d, std::max<int64_t>(pad[2 * i], 0), source.size(d));
  middle.copy_(source);
  return result;
}

#define TW_TRIANGLE(name, lower)                                      \
  Tensor Tensor::name(int64_t diagonal, CallSite site) const {        \
    const OpCall call(#name, site, *this, diagonal);                  \
    return masked_fill(outside_triangle(*this, diagonal, lower), 0);  \
  }                                                                   \
  Tensor Tensor::name##_(int64_t diagonal, CallSite site) const {     \
    const OpCall call(#name "_", site, *this);                        \
    return masked_fill_(outside_triangle(*this, diagonal, lower), 0); \
  }

TW_TRIANGLE(tril, true)
TW_TRIANGLE(triu, false)

}  // namespace tapewatch
