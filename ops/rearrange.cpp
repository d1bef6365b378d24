// Copies that repeat, reverse, shift, pad or blank out elements.
#include <algorithm>

#include "autograd/record.h"
#include "ops/operands.h"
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

void check_widths(const Tensor& x, IntArrayRef widths) {
  if (widths.size() % 2 != 0 || rank_of(widths) / 2 > checked(x).rank())
    fail("needs a pair of widths for each of the last dims of shape {}, got {}", checked(x).sizes(), widths);
}

// Applies the negative widths.
Tensor cropped(const Tensor& x, IntArrayRef widths) {
  Tensor rest = x;
  for (int i = 0; 2 * i < rank_of(widths); ++i) {
    const int64_t before = std::min<int64_t>(widths[2 * i], 0), after = std::min<int64_t>(widths[2 * i + 1], 0);
    const int64_t size = x.size(-1 - i), left = checked_add(checked_add(size, before), after);
    if (left < 0) fail("the widths {} cut more than there is from shape {}", widths, x.sizes());
    if (left < size) rest = rest.narrow(-1 - i, -before, left);
  }
  return rest;
}

// Pads one dim with its own elements.
Tensor with_margins(const Tensor& x, int64_t dim, int64_t before, int64_t after, std::string_view mode) {
  const int64_t size = x.size(dim);
  const int64_t most = size == 0 ? 0 : mode == "reflect" ? size - 1 : mode == "circular" ? size : INT64_MAX;
  if (std::max(before, after) > most)
    fail("{} padding of a dim of size {} can be at most {} wide, got {}", mode, size, most, std::max(before, after));
  if (before == 0 && after == 0) return x;
  const auto margin = [&](int64_t width, bool is_end) {
    if (mode == "circular") return x.narrow(dim, is_end ? 0 : size - width, width);
    if (mode == "reflect") return x.narrow(dim, is_end ? size - 1 - width : 1, width).flip(dim);
    return x.narrow(dim, is_end ? size - 1 : 0, 1).expand(with_size(x.sizes(), wrap_dim(dim, impl(x).rank()), width));
  };
  return cat({margin(before, false), x, margin(after, true)}, dim);
}

// The shift is smaller than the dim's size.
Tensor rolled(const Tensor& x, int64_t dim, int64_t shift) {
  Tensor out = unrecorded([&] { return cat({x.slice(dim, -shift), x.slice(dim, 0, -shift)}, dim); });
  if (records(x)) record(out, {&x}, {}, [=](BackwardContext& pass) { pass.set(0, rolled(pass.grad(), dim, -shift)); });
  return out;
}

Tensor flipped(const Tensor& x, int dim) {
  Tensor out = unrecorded([&] { return x.index_select(dim, arange(x.size(dim) - 1, -1, -1, x.device())); });
  if (records(x)) record(out, {&x}, {}, [dim](BackwardContext& pass) { pass.set(0, flipped(pass.grad(), dim)); });
  return out;
}

}  // namespace

Tensor Tensor::repeat(IntArrayRef repeats, CallSite site) const {
  const OpCall call("repeat", site, *this, repeats);
  if (rank_of(repeats) < checked(*this).rank())
    fail("needs a count for each dim of shape {}, got {}", sizes(), repeats);
  Dims sizes = with_rank(impl_->sizes(), rank_of(repeats)), wanted = repeats;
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
  const DimSet chosen = to_dim_set(dims, checked(*this).rank());
  Tensor result = *this;
  for (int d = 0; d < impl_->rank(); ++d) {
    if (contains(chosen, d) && size(d) > 1) result = flipped(result, d);
  }
  return result.is_same(*this) ? clone() : result;
}

Tensor constant_pad_nd(const Tensor& x, IntArrayRef pad, Scalar value, CallSite site) {
  const OpCall call("constant_pad_nd", site, x, pad, value);
  check_widths(x, pad);
  const int rank = impl(x).rank(), padded = rank_of(pad) / 2;
  Dims sizes = x.sizes();
  const Tensor source = cropped(x, pad);
  for (int i = 0, d = rank - 1; i < padded; ++i, --d)
    sizes[d] = checked_add(checked_add(sizes[d], pad[2 * i]), pad[2 * i + 1]);
  Tensor result = full(sizes, value, x.options()), middle = result;
  for (int i = 0, d = rank - 1; i < padded; ++i, --d)
    middle = middle.narrow(d, std::max<int64_t>(pad[2 * i], 0), source.size(d));
  middle.copy_(source);
  return result;
}

Tensor pad(const Tensor& x, IntArrayRef widths, std::string_view mode, std::optional<double> value, CallSite site) {
  const OpCall call("pad", site, x, widths);
  if (mode == "constant") return constant_pad_nd(x, widths, value.value_or(0));
  if (mode != "reflect" && mode != "replicate" && mode != "circular")
    fail(R"(the mode must be "constant", "reflect", "replicate" or "circular", got "{}")", printable(mode));
  if (value.value_or(0) != 0) fail("only constant padding takes a value, got {}", *value);
  check_widths(x, widths);
  // As in libtorch, only circular padding crops first.
  const Tensor source = mode == "circular" ? cropped(x, widths) : x;
  Tensor padded = source;
  for (int i = rank_of(widths) / 2 - 1; i >= 0; --i)
    padded = with_margins(padded, -1 - i, std::max<int64_t>(widths[2 * i], 0), std::max<int64_t>(widths[2 * i + 1], 0),
                          mode);
  const Tensor result = mode == "circular" ? padded : cropped(padded, widths);
  // Only cat() has made a new tensor. Anything else is the input or a view.
  return result.is_same(source) || !result.is_same(padded) ? result.clone() : result;
}

Tensor Tensor::roll(IntArrayRef shifts, IntArrayRef dims, CallSite site) const {
  const OpCall call("roll", site, *this, shifts, dims);
  if (shifts.size() != std::max<size_t>(dims.size(), 1))
    fail("needs one shift for each dim, got {} and {}", shifts, dims);
  if (dims.empty()) return without_base(reshape(-1).roll(shifts, 0).view(sizes()));
  if (checked(*this).rank() == 0) fail("the tensor has no dims");
  Tensor result = *this;
  for (size_t i = 0; i < dims.size(); ++i)
    result = rolled(result, dims[i], size(dims[i]) > 0 ? shifts[i] % size(dims[i]) : 0);
  return result;
}

Tensor Tensor::repeat_interleave(int64_t repeats, std::optional<int64_t> dim, CallSite site) const {
  const OpCall call("repeat_interleave", site, *this, repeats);
  if (repeats < 0) fail("the count must not be negative, got {}", repeats);
  const Tensor x = dim && checked(*this).rank() > 0 ? *this : reshape(-1);
  const int d = wrap_dim(dim.value_or(0), impl(x).rank());
  const Tensor slices = x.unsqueeze(d + 1);
  return without_base(slices.expand(with_size(slices.sizes(), d + 1, repeats)).clone().flatten(d, d + 1));
}

// Each count ends at a position of the result. Counting the ends up to a position gives the slice that it repeats.
Tensor Tensor::repeat_interleave(const Tensor& repeats, std::optional<int64_t> dim, CallSite site) const {
  const OpCall call("repeat_interleave", site, *this, repeats);
  const Tensor x = dim && checked(*this).rank() > 0 ? *this : reshape(-1), given = checked_index(repeats, impl(x));
  const int64_t length = x.size(dim.value_or(0));
  if (given.dim() > 1 || (given.numel() != 1 && given.numel() != length))
    fail("needs 1 or {} counts, got shape {}", length, given.sizes());
  const Tensor counts = given.expand({length}), ends = counts.cumsum(0);
  if (((counts < 0) | (ends < 0)).any().item<bool>()) fail("the counts must not be negative, nor overflow");
  const Tensor marks =
      zeros({checked_add(counts.sum().item<int64_t>(), 1)}, ends.options()).index_add_(0, ends, ones_like(ends));
  return x.index_select(dim.value_or(0), marks.slice(0, 0, -1).cumsum(0));
}

Tensor Tensor::diag_embed(int64_t offset, int64_t dim1, int64_t dim2, CallSite site) const {
  const OpCall call("diag_embed", site, *this, offset, dim1, dim2);
  const int rows = wrap_dim(dim1, checked(*this).rank() + 1), columns = wrap_dim(dim2, impl_->rank() + 1);
  if (impl_->rank() == 0 || rows == columns)
    fail("needs a tensor with dims, and two different new dims, got shape {}, {} and {}", sizes(), dim1, dim2);
  const int64_t n = checked_add(size(-1), checked_mul(offset, offset < 0 ? -1 : 1));
  Dims shape = sizes().slice(0, dim() - 1);
  for (const int d : {std::min(rows, columns), std::max(rows, columns)}) shape.insert(d, n);
  Tensor result = new_zeros(shape);
  result.diagonal(offset, rows, columns).copy_(*this);
  return result;
}

Tensor Tensor::diag(int64_t diagonal, CallSite site) const {
  const OpCall call("diag", site, *this, diagonal);
  if (checked(*this).rank() != 1 && dim() != 2) fail("needs a vector or a matrix, got shape {}", sizes());
  return dim() == 1 ? diag_embed(diagonal) : this->diagonal(diagonal).clone();
}

#define TW_TRIANGLE(name, lower)                                      \
  Tensor Tensor::name(int64_t diagonal, CallSite site) const {        \
    const OpCall call(#name, site, *this, diagonal);                  \
    return masked_fill(outside_triangle(*this, diagonal, lower), 0);  \
  }                                                                   \
  Tensor Tensor::name##_(int64_t diagonal, CallSite site) const&& {   \
    const OpCall call(#name "_", site, *this);                        \
    return masked_fill_(outside_triangle(*this, diagonal, lower), 0); \
  }

TW_TRIANGLE(tril, true)
TW_TRIANGLE(triu, false)

}  // namespace tapewatch
