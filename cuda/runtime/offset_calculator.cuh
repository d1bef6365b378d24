// Indexing and vectorised access for strided arrays. The last dim is cut into packs, and a thread handles one pack at a
// time. So one kernel serves every layout, and moves 16 bytes at once wherever the elements are adjacent and aligned.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

// Maps a pack's linear index to its offsets in kArrays strided arrays of one shape.
template <int kArrays>
class OffsetCalculator {
 public:
  struct Location {
    int64_t offsets[kArrays];  // of the pack's first element, in each array
    int count;                 // elements in the pack; the last pack of a row may be partial
  };

  // The dims must already be coalesced.
  OffsetCalculator(const LoopShape& shape, int pack_size) : rank_(shape.sizes.size()), pack_size_(pack_size) {
    row_length_ = shape.sizes.back();
    packs_ = numel_of(shape.sizes) / row_length_ * ceil_div(row_length_, pack_size);
    for (int d = 0; d < rank_; ++d) {
      const int dim = rank_ - 1 - d;
      if (dim > 0) sizes_[d] = d == 0 ? ceil_div(row_length_, pack_size) : shape.sizes[dim];
      for (int array = 0; array < kArrays; ++array) strides_[d][array] = shape.strides[array][dim];
    }
  }
  // For one array, in row-major order.
  OffsetCalculator(const Layout& layout, int pack_size) : OffsetCalculator(shape_of(coalesced(layout)), pack_size) {}

  __host__ __device__ int64_t packs() const { return packs_; }
  // The stride between the elements of a pack.
  __host__ __device__ int64_t step(int array) const { return strides_[0][array]; }

  // Computes offsets only for the first kUsed arrays.
  template <int kUsed = kArrays>
  __device__ Location get(int64_t pack) const {
    const int64_t column = (rank_ > 1 ? sizes_[0].divmod(pack) : pack) * pack_size_;
    Location location;
    location.count = row_length_ - column < pack_size_ ? static_cast<int>(row_length_ - column) : pack_size_;
    TW_UNROLLED (array, kUsed) location.offsets[array] = column * strides_[0][array];
#pragma unroll 1
    for (int d = 1; d < rank_; ++d) {
      const int64_t index = d + 1 < rank_ ? sizes_[d].divmod(pack) : pack;
      TW_UNROLLED (array, kUsed) location.offsets[array] += index * strides_[d][array];
    }
    return location;
  }

 private:
  static LoopShape shape_of(Layout layout) {
    static_assert(kArrays == 1);
    if (layout.rank() == 0) layout.add_dim(1, 0);
    LoopShape shape;
    shape.sizes = layout.sizes;
    std::ranges::copy(layout.strides, shape.strides[0]);
    return shape;
  }

  int rank_, pack_size_;
  int64_t row_length_, packs_;
  // The dims are stored innermost first. sizes_[0] counts packs, and the outermost size is not needed.
  FastDivmod sizes_[kMaxRank - 1];
  int64_t strides_[kMaxRank][kArrays] = {};
};

template <class Packed>
__device__ bool can_vectorize(const void* first, int64_t step, int count) {
  return step == 1 && count == Packed::kSize && reinterpret_cast<uintptr_t>(first) % alignof(Packed) == 0;
}

// Loads `count` elements, and fills the rest of the pack with 0.
template <int kSize, class T>
__device__ Pack<T, kSize> load_pack(const T* first, int64_t step, int count) {
  if (can_vectorize<Pack<T, kSize>>(first, step, count)) return *reinterpret_cast<const Pack<T, kSize>*>(first);
  Pack<T, kSize> pack;
  TW_UNROLLED (i, kSize) pack.values[i] = i < count ? first[i * step] : T{};
  return pack;
}

template <class T, int kSize>
__device__ void store_pack(const Pack<T, kSize>& pack, T* first, int64_t step, int count) {
  if (can_vectorize<Pack<T, kSize>>(first, step, count)) {
    *reinterpret_cast<Pack<T, kSize>*>(first) = pack;
    return;
  }
  TW_UNROLLED (i, kSize) {
    if (i < count) first[i * step] = pack.values[i];
  }
}

}  // namespace tapewatch::detail::gpu
