// Helpers that turn any tensors into operands that a step's op accepts. A `seed` chooses among the valid results.
#pragma once

#include <algorithm>
#include <numeric>

#include "tests/programs/ops.h"

namespace programs::PROGRAMS_ENGINE {

inline Sizes sizes_of(const Tensor& tensor) { return {tensor.sizes().begin(), tensor.sizes().end()}; }

inline Sizes sizes_with(const Tensor& tensor, int64_t dim, int64_t size) {
  Sizes sizes = sizes_of(tensor);
  sizes[dim] = size;
  return sizes;
}

inline int64_t numel_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

inline Tensor constant(const Tensor& like, const Sizes& sizes, int64_t seed) {
  return noise(sizes, seed).to(like.device(), like.scalar_type());
}

inline Tensor indices(const Tensor& like, const Sizes& sizes, int64_t bound, int64_t seed) {
  return ((noise(sizes, seed) + 1) * (static_cast<double>(bound) / 2)).floor().to(like.device(), tw::kInt64);
}

inline Tensor distinct_indices(const Tensor& like, int64_t dim, int64_t seed) {
  return noise(sizes_of(like), seed).argsort(dim).to(like.device());
}

inline Tensor mask(const Tensor& like, int64_t seed) { return (noise(sizes_of(like), seed) > 0).to(like.device()); }

inline Sizes shuffled_dims(const Tensor& tensor, int64_t seed) {
  Sizes dims(tensor.dim());
  std::iota(dims.begin(), dims.end(), 0);
  Rng rng(seed);
  for (size_t i = dims.size(); i > 1; --i) std::swap(dims[i - 1], dims[rng.below(i)]);
  return dims;
}

// A random subset of the dims, never empty.
inline Sizes some_dims(const Tensor& tensor, int64_t seed) {
  Sizes dims = shuffled_dims(tensor, seed);
  dims.resize(1 + seed % tensor.dim());
  return dims;
}

// A tensor of these sizes that depends on `source`.
inline Tensor resized(const Tensor& source, const Sizes& sizes, int64_t seed) {
  if (sizes_of(source) == sizes) return source;
  if (source.numel() == 0) return constant(source, sizes, seed) + source.sum();
  const int64_t count = numel_of(sizes);
  const Tensor cycled = source.flatten().repeat({count / source.numel() + 1}).narrow(0, 0, count).view(sizes);
  return with_strides(cycled * 0.5 + constant(source, sizes, seed), static_cast<Strides>(seed % 3));
}

// The number of elements in the broadcast of a and b, or -1 if they do not broadcast.
inline int64_t broadcast_numel(const Tensor& a, const Tensor& b) {
  int64_t count = 1;
  for (int64_t back = 1; back <= std::max(a.dim(), b.dim()); ++back) {
    const int64_t left = back <= a.dim() ? a.size(-back) : 1, right = back <= b.dim() ? b.size(-back) : 1;
    if (left != right && left != 1 && right != 1) return -1;
    count *= left == 1 ? right : left;
  }
  return count;
}

// A tensor that depends on `source` and expands to the sizes of `target`.
inline Tensor expandable(const Tensor& source, const Tensor& target, int64_t seed) {
  if (sizes_of(source) == sizes_of(target)) return source;
  Rng rng(seed);
  Sizes sizes = sizes_of(target);
  if (rng.one_in(4)) sizes.erase(sizes.begin(), sizes.begin() + rng.below(target.dim() + 1));
  for (int64_t& size : sizes) size = rng.one_in(4) ? 1 : size;
  return resized(source, sizes, seed);
}

// A tensor that depends on `source` and broadcasts with `other`.
inline Tensor broadcastable(const Tensor& source, const Tensor& other, int64_t seed) {
  const int64_t count = broadcast_numel(source, other);
  return count >= 0 && count <= 4 * std::max(source.numel(), other.numel()) ? source : expandable(source, other, seed);
}

inline Tensor with_rank(Tensor tensor, int64_t rank) {
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  return tensor.flatten(0, tensor.dim() - rank);
}

// A batch of well-conditioned square matrices that depend on `source`.
inline Tensor square_matrices(const Tensor& source) {
  const Tensor stack = with_rank(source, 3);
  const int64_t rows = std::min({stack.size(1), stack.size(2), int64_t{40}});
  return stack.narrow(1, 0, rows).narrow(2, 0, rows).tanh() * (0.5 / static_cast<double>(rows)) +
         tw::eye(rows, stack.options());
}

}  // namespace programs::PROGRAMS_ENGINE
