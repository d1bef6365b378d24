// Visits strided arrays of one shape together. The last dim is cut into packs, and a thread takes a pack at a time. So
// one kernel serves every layout, and moves 16 bytes at once wherever the elements are adjacent and aligned.
#pragma once

#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {

template <int kArrays>
class OffsetCalculator {
 public:
  struct Place {
    int64_t offsets[kArrays];  // of the pack's first element
    int count;                 // of its elements
  };

  // Joins dims wherever all arrays allow it. Null strides mean contiguous.
  OffsetCalculator(IntArrayRef sizes, const int64_t* const (&strides)[kArrays], int pack_size) : pack_size_(pack_size) {
    int64_t joined[kMaxRank] = {1}, elements = 1;
    for (int d = rank_of(sizes) - 1; d >= 0; elements *= sizes[d--]) {
      if (sizes[d] == 1) continue;
      const auto stride_of = [&](int array) { return strides[array] != nullptr ? strides[array][d] : elements; };
      bool continues = rank_ > 0;
      for (int array = 0; array < kArrays && continues; ++array)
        continues = stride_of(array) == strides_[rank_ - 1][array] * joined[rank_ - 1];
      if (continues) {
        joined[rank_ - 1] *= sizes[d];
        continue;
      }
      for (int array = 0; array < kArrays; ++array) strides_[rank_][array] = stride_of(array);
      joined[rank_++] = sizes[d];
    }
    row_length_ = joined[0];
    joined[0] = ceil_div(row_length_, pack_size);
    packs_ = elements / row_length_ * joined[0];
    for (int d = 0; d + 1 < rank_; ++d) sizes_[d] = joined[d];
  }

  __host__ __device__ int64_t packs() const { return packs_; }
  // From one element of a pack to the next.
  __host__ __device__ int64_t step(int array) const { return strides_[0][array]; }

  // Only the first kUsed offsets are set.
  template <int kUsed = kArrays>
  __device__ Place locate(int64_t pack) const {
    const int64_t column = (rank_ > 1 ? sizes_[0].divmod(pack) : pack) * pack_size_;
    Place place;
    place.count = row_length_ - column < pack_size_ ? static_cast<int>(row_length_ - column) : pack_size_;
#pragma unroll
    for (int array = 0; array < kUsed; ++array) place.offsets[array] = column * strides_[0][array];
#pragma unroll 1
    for (int d = 1; d < rank_; ++d) {
      const int64_t index = d + 1 < rank_ ? sizes_[d].divmod(pack) : pack;
#pragma unroll
      for (int array = 0; array < kUsed; ++array) place.offsets[array] += index * strides_[d][array];
    }
    return place;
  }

 private:
  // The last dim comes first.
  int rank_ = 0, pack_size_;
  int64_t row_length_, packs_;
  FastDivmod sizes_[kMaxRank - 1];
  int64_t strides_[kMaxRank][kArrays] = {};
};

template <class Packed>
__device__ bool is_whole_pack(const void* first, int64_t step, int count) {
  return step == 1 && count == Packed::kSize && reinterpret_cast<uintptr_t>(first) % alignof(Packed) == 0;
}

// The elements past `count` are 0.
template <int kSize, class T>
__device__ Pack<T, kSize> load_pack(const T* first, int64_t step, int count) {
  if (is_whole_pack<Pack<T, kSize>>(first, step, count)) return *reinterpret_cast<const Pack<T, kSize>*>(first);
  Pack<T, kSize> pack;
#pragma unroll
  for (int i = 0; i < kSize; ++i) pack.values[i] = i < count ? first[i * step] : T{};
  return pack;
}

template <class T, int kSize>
__device__ void store_pack(const Pack<T, kSize>& pack, T* first, int64_t step, int count) {
  if (is_whole_pack<Pack<T, kSize>>(first, step, count)) {
    *reinterpret_cast<Pack<T, kSize>*>(first) = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < count) first[i * step] = pack.values[i];
  }
}

}  // namespace tapewatch::detail::gpu
