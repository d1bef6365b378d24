// A SIMD register of any element type, as wide as the instruction set that this file is compiled for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/kernels/portable.h"

namespace tapewatch::detail::cpu::TW_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T, int kCount>
struct NativeVector {
  // NOLINTNEXTLINE(modernize-use-using): g++ would drop the attribute
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};
template <class T, int kCount = kVectorBytes / sizeof(T)>
using Native = typename NativeVector<T, kCount>::Type;

// Copies fewer than kVectorBytes, in power-of-two chunks. A call of memcpy would cost more than a small op's
// arithmetic.
TW_PORTABLE void copy_short(void* to, const void* from, int64_t bytes) {
  int64_t done = 0;
#pragma GCC unroll 8
  for (int chunk = kVectorBytes / 2; chunk > 0; chunk /= 2) {
    if ((bytes & chunk) == 0) continue;
    __builtin_memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, chunk);
    done += chunk;
  }
}

template <class T>
struct Vec;

// The result of comparing two Vec<T>. A true lane has all bits set.
template <class T>
struct Mask {
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  using Raw = decltype(Native<T>{} < Native<T>{});
  using Bytes = Native<int8_t, kLanes>;

  TW_PORTABLE static Mask load(const bool* from, int64_t count) {
#ifdef __AVX512F__
    // g++ would widen and narrow the bytes one by one.
    if constexpr (sizeof(T) >= 4) {
      const __m128i flags = _mm_maskz_loadu_epi8((1U << count) - 1, from);
      const __mmask16 bits = _mm_test_epi8_mask(flags, flags);
      return {reinterpret_cast<Raw>(sizeof(T) == 4 ? _mm512_movm_epi32(bits) : _mm512_movm_epi64(bits))};
    }
#endif
    Bytes bytes{};
    if (count == kLanes) {
      __builtin_memcpy(&bytes, from, kLanes);
    } else {
      __builtin_memcpy(&bytes, from, count);
    }
    return {__builtin_convertvector(bytes, Raw) != 0};
  }
  TW_PORTABLE void store(bool* to, int64_t count) const {
#ifdef __AVX512F__
    if constexpr (sizeof(T) >= 4) {
      const auto lanes = reinterpret_cast<__m512i>(raw);
      const __mmask16 bits = sizeof(T) == 4 ? _mm512_movepi32_mask(lanes) : _mm512_movepi64_mask(lanes);
      return _mm_mask_storeu_epi8(to, (1U << count) - 1, _mm_maskz_set1_epi8(bits, 1));
    }
#endif
    const Bytes bytes = __builtin_convertvector(raw, Bytes) & 1;
    if (count == kLanes) {
      __builtin_memcpy(to, &bytes, kLanes);
    } else {
      __builtin_memcpy(to, &bytes, count);
    }
  }

  TW_PORTABLE bool any() const {
#if defined(__AVX512F__)
    return _mm512_movepi8_mask(reinterpret_cast<__m512i>(raw)) != 0;
#elif defined(__AVX2__)
    return _mm256_movemask_epi8(reinterpret_cast<__m256i>(raw)) != 0;
#elif defined(__aarch64__)
    return vmaxvq_u32(reinterpret_cast<uint32x4_t>(raw)) != 0;
#else
    const auto halves = reinterpret_cast<Native<uint64_t> >(raw);
    return (halves[0] | halves[1]) != 0;
#endif
  }

  TW_PORTABLE friend Mask operator&(Mask a, Mask b) { return {a.raw & b.raw}; }
  TW_PORTABLE friend Mask operator|(Mask a, Mask b) { return {a.raw | b.raw}; }
  TW_PORTABLE friend Mask operator~(Mask a) { return {~a.raw}; }
  TW_PORTABLE friend Vec<T> where(Mask mask, Vec<T> a, Vec<T> b) { return Vec<T>(mask.raw ? a.raw : b.raw); }

  Raw raw;
};

template <class T>
struct Vec {
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  using Raw = Native<T>;

  Vec() = default;
  TW_PORTABLE explicit Vec(Raw lanes) : raw(lanes) {}
  // Broadcasts a scalar. Subtracting zero keeps the sign of -0, which adding zero would not.
  template <class Value>
  requires std::is_arithmetic_v<Value> TW_PORTABLE Vec(Value value) : raw(static_cast<T>(value) - Raw{}) {}

  TW_PORTABLE static Vec load(const T* from) {
    Raw lanes;
    __builtin_memcpy(&lanes, from, sizeof lanes);
    return Vec(lanes);
  }
  TW_PORTABLE void store(T* to) const { __builtin_memcpy(to, &raw, sizeof raw); }

  // The partial load and store touch only `count` elements of memory, from 1 to kLanes. The other lanes load as 0.
  TW_PORTABLE static Vec load(const T* from, int64_t count) {
    if (count == kLanes) [[likely]]
      return load(from);
#if defined(__AVX512F__)
    return Vec(reinterpret_cast<Raw>(_mm512_maskz_loadu_epi8((uint64_t{1} << count * sizeof(T)) - 1, from)));
#else
#ifdef __AVX2__
    if constexpr (sizeof(T) >= 4) {
      const auto wanted = Native<int>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int>(count * sizeof(T) / 4);
      return Vec(reinterpret_cast<Raw>(
          _mm256_maskload_epi32(reinterpret_cast<const int*>(from), reinterpret_cast<__m256i>(wanted))));
    }
#endif
    Raw lanes{};
    copy_short(&lanes, from, count * sizeof(T));
    return Vec(lanes);
#endif
  }
  TW_PORTABLE void store(T* to, int64_t count) const {
    if (count == kLanes) [[likely]]
      return store(to);
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi8(to, (uint64_t{1} << count * sizeof(T)) - 1, reinterpret_cast<__m512i>(raw));
#else
    const Raw lanes = raw;
    copy_short(to, &lanes, count * sizeof(T));
#endif
  }

  TW_PORTABLE friend Vec operator-(Vec a) { return Vec(-a.raw); }
  TW_PORTABLE friend Vec operator+(Vec a, Vec b) { return Vec(a.raw + b.raw); }
  TW_PORTABLE friend Vec operator-(Vec a, Vec b) { return Vec(a.raw - b.raw); }
  TW_PORTABLE friend Vec operator*(Vec a, Vec b) { return Vec(a.raw * b.raw); }
  TW_PORTABLE friend Vec operator/(Vec a, Vec b) { return Vec(a.raw / b.raw); }
  TW_PORTABLE friend Mask<T> operator==(Vec a, Vec b) { return {a.raw == b.raw}; }
  TW_PORTABLE friend Mask<T> operator!=(Vec a, Vec b) { return {a.raw != b.raw}; }
  TW_PORTABLE friend Mask<T> operator<(Vec a, Vec b) { return {a.raw < b.raw}; }
  TW_PORTABLE friend Mask<T> operator<=(Vec a, Vec b) { return {a.raw <= b.raw}; }
  TW_PORTABLE friend Mask<T> operator>(Vec a, Vec b) { return {a.raw > b.raw}; }
  TW_PORTABLE friend Mask<T> operator>=(Vec a, Vec b) { return {a.raw >= b.raw}; }

  Raw raw;
};

template <class T>
inline constexpr auto kEachLane = std::make_index_sequence<Vec<T>::kLanes>();

// The lower (kHalf = 0) or upper half of the lanes, as doubles.
template <int kHalf>
TW_PORTABLE Vec<double> widened_half(Vec<float> x) {
#if defined(__AVX512F__)
  return Vec<double>(_mm512_cvtps_pd(_mm512_extractf32x8_ps(x.raw, kHalf)));
#elif defined(__AVX2__)
  return Vec<double>(_mm256_cvtps_pd(_mm256_extractf128_ps(x.raw, kHalf)));
#elif defined(__aarch64__)
  return Vec<double>(kHalf == 0 ? vcvt_f64_f32(vget_low_f32(x.raw)) : vcvt_high_f64_f32(x.raw));
#else
  return Vec<double>(Native<double>{x.raw[2 * kHalf], x.raw[2 * kHalf + 1]});
#endif
}

template <size_t... kLane>
TW_PORTABLE Vec<float> narrowed(Vec<double> low, Vec<double> high, std::index_sequence<kLane...> /*unused*/) {
  using Half = Native<float, Vec<double>::kLanes>;
  return Vec<float>(__builtin_shufflevector(__builtin_convertvector(low.raw, Half),
                                            __builtin_convertvector(high.raw, Half), kLane...));
}

}  // namespace tapewatch::detail::cpu::TW_ISA
