// Views of a part of a tensor.
#include <algorithm>

#include "autograd/views.h"
#include "ops/operands.h"

namespace tapewatch {

using namespace detail;

namespace {

int dim_to_cut(const Tensor& x, int64_t dim) {
  if (checked(x).rank() == 0) fail("the tensor has no dims");
  return wrap_dim(dim, impl(x).rank());
}

// Only an empty or expanded tensor can have this many chunks, and their list alone would exhaust the memory.
int64_t checked_chunk_count(int64_t count) {
  constexpr int64_t kMaxChunks = 1 << 30;
  if (count > kMaxChunks) fail("{} pieces are too many; the limit is {}", count, kMaxChunks);
  return count;
}

std::vector<Tensor> split_into(const Tensor& x, int dim, IntArrayRef lengths) {
  std::vector<Tensor> result;
  int64_t start = 0;
  for (const int64_t length : lengths) result.push_back(x.narrow(dim, std::exchange(start, start + length), length));
  return result;
}

}  // namespace

Tensor Tensor::select(int64_t dim, int64_t index, CallSite site) const {
  const OpCall call("select", site, *this);
  const int d = dim_to_cut(*this, dim);
  return make_view(*this, [&](Layout layout) {
    select_in(layout, d, index, d);
    return layout;
  });
}

Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step,
                     CallSite site) const {
  const OpCall call("slice", site, *this);
  const int d = dim_to_cut(*this, dim);
  return make_view(*this, [&](Layout layout) {
    slice_in(layout, d, start, end, step);
    return layout;
  });
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length, CallSite site) const {
  const OpCall call("narrow", site, *this);
  const int d = dim_to_cut(*this, dim);
  const int64_t size = impl_->layout.sizes[d];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail("start {} and length {} are out of range for dim {} of size {}", start, length, d, size);
  }
  return slice(d, first, first + length);
}

Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2, CallSite site) const {
  const OpCall call("diagonal", site, *this);
  const int rows = dim_to_cut(*this, dim1), columns = dim_to_cut(*this, dim2);
  if (rows == columns) fail("needs two different dims, got {} and {}", dim1, dim2);
  return make_view(*this, [&](Layout layout) {
    const int64_t shift = std::clamp(offset, -layout.sizes[rows], layout.sizes[columns]);
    slice_in(layout, shift > 0 ? columns : rows, std::abs(shift), std::nullopt, 1);
    const int64_t length = std::min(layout.sizes[rows], layout.sizes[columns]);
    const int64_t stride = layout.strides[rows] + layout.strides[columns];
    layout.erase_dim(std::max(rows, columns));
    layout.erase_dim(std::min(rows, columns));
    layout.add_dim(length, stride);
    return layout;
  });
}

Tensor Tensor::unfold(int64_t dim, int64_t size, int64_t step, CallSite site) const {
  const OpCall call("unfold", site, *this);
  const int d = wrap_dim(dim, checked(*this).rank());
  const int64_t length = sizes_with_a_dim(*this)[d];
  if (size < 0 || size > length || step < 1)
    fail("needs a size from 0 to {} and a positive step, got {} and {}", length, size, step);
  if (impl_->rank() == 0) return view({1}).narrow(0, 0, size);
  return make_view(*this, [&](Layout layout) {
    layout.add_dim(size, layout.strides[d]);
    layout.sizes[d] = length - size + 1;
    slice_in(layout, d, {}, {}, step);
    checked_numel(layout.sizes);
    return layout;
  });
}

std::vector<Tensor> Tensor::split(int64_t size, int64_t dim, CallSite site) const {
  const OpCall call("split", site, *this);
  const int d = dim_to_cut(*this, dim);
  const int64_t total = impl_->layout.sizes[d];
  if (size < 0 || (size == 0 && total > 0)) fail("the size of the pieces must be positive, got {}", size);
  std::vector<int64_t> lengths(total == 0 ? 1 : checked_chunk_count(ceil_div(total, size)), size);
  lengths.back() = total - size * (std::ssize(lengths) - 1);
  return split_into(*this, d, lengths);
}

std::vector<Tensor> Tensor::split(IntArrayRef sizes, int64_t dim, CallSite site) const {
  const OpCall call("split", site, *this);
  const int d = dim_to_cut(*this, dim);
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0) fail("the sizes {} must not be negative", sizes);
    total = checked_add(total, size);
  }
  if (total != impl_->layout.sizes[d]) fail("the sizes {} must add up to {}, the size of dim {}", sizes, size(d), d);
  return split_into(*this, d, sizes);
}

std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim, CallSite site) const {
  const OpCall call("chunk", site, *this);
  const int d = dim_to_cut(*this, dim);
  if (chunks <= 0) fail("the number of chunks must be positive, got {}", chunks);
  return size(d) == 0 ? split_into(*this, d, std::vector<int64_t>(checked_chunk_count(chunks)))
                      : split(ceil_div(size(d), chunks), d);
}

std::vector<Tensor> Tensor::unbind(int64_t dim, CallSite site) const {
  const OpCall call("unbind", site, *this);
  const int d = dim_to_cut(*this, dim);
  const int64_t count = checked_chunk_count(impl_->layout.sizes[d]);
  std::vector<Tensor> result;
  result.reserve(count);
  for (int64_t i = 0; i < count; ++i) result.push_back(select(d, i));
  return result;
}

}  // namespace tapewatch
