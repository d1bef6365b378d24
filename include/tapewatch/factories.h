// Functions that make tensors. The default is float32 on the CPU.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "tapewatch/tensor.h"

namespace tapewatch {

namespace detail {

// The argument of tensor(): a number, a vector of numbers, or nested braced lists.
struct TensorData {
  template <class Number>
  requires std::is_arithmetic_v<Number> TensorData(Number value) : values{value} {}
  template <class Number>
  requires std::is_arithmetic_v<Number> TensorData(const std::vector<Number>& numbers)
      : sizes{static_cast<int64_t>(numbers.size())}, values(numbers.begin(), numbers.end()) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> TensorData(ArrayRef<Number> numbers) : TensorData(numbers.vec()) {}
  TensorData(std::initializer_list<TensorData> rows);

  std::vector<int64_t> sizes;
  std::vector<Scalar> values;
  bool ragged = false;
};

}  // namespace detail

// Unless the options name a dtype, tensor, full and arange infer int64, float32 or bool from the values.
Tensor tensor(const detail::TensorData& data, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor full(IntArrayRef sizes, Scalar value, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor arange(Scalar end, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor arange(Scalar start, Scalar end, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor arange(Scalar start, Scalar end, Scalar step, TensorOptions options = {}, TAPEWATCH_SITE);
// `steps` values from start to end, both included.
Tensor linspace(Scalar start, Scalar end, int64_t steps, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor eye(int64_t rows, int64_t columns, TensorOptions options = {}, TAPEWATCH_SITE);
inline Tensor eye(int64_t size, TensorOptions options = {}, TAPEWATCH_SITE) { return eye(size, size, options, site); }

Tensor empty(IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor zeros(IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor ones(IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
// rand is uniform in [0, 1), and randn is standard normal.
Tensor rand(IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor randn(IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
// randint is uniform in [low, high), and randperm is a permutation of 0 to count - 1. Both default to int64.
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
inline Tensor randint(int64_t high, IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE) {
  return randint(0, high, sizes, options, site);
}
Tensor randperm(int64_t count, TensorOptions options = {}, TAPEWATCH_SITE);
// As in libtorch, a draw has no gradient by its mean or its deviation; for one, write mean + deviation *
// randn_like(mean). The forms with a tensor of deviations or of probabilities check its values, and so synchronise on a
// device.
Tensor normal(double mean, double deviation, IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor normal(const Tensor& mean, double deviation = 1, TAPEWATCH_SITE);
Tensor normal(const Tensor& mean, const Tensor& deviation, TAPEWATCH_SITE);
Tensor normal(double mean, const Tensor& deviation, TAPEWATCH_SITE);
// 1 with each element's probability, and otherwise 0.
inline Tensor bernoulli(const Tensor& probabilities, TAPEWATCH_SITE) { return probabilities.bernoulli(site); }
// Draws indices into the last dim of a vector or a matrix of weights, which need not add up to 1.
inline Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement = false, TAPEWATCH_SITE) {
  return weights.multinomial(samples, replacement, site);
}
// Restarts the process's random sequence. A program starts with seed 0.
void manual_seed(uint64_t seed);

// These are contiguous, with the shape of `like`, and with its dtype and device unless the options name others.
Tensor empty_like(const Tensor& like, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor zeros_like(const Tensor& like, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor ones_like(const Tensor& like, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor full_like(const Tensor& like, Scalar value, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor rand_like(const Tensor& like, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor randn_like(const Tensor& like, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor randint_like(const Tensor& like, int64_t low, int64_t high, TensorOptions options = {}, TAPEWATCH_SITE);
inline Tensor randint_like(const Tensor& like, int64_t high, TensorOptions options = {}, TAPEWATCH_SITE) {
  return randint_like(like, 0, high, options, site);
}

// from_blob wraps your memory without a copy. The memory must outlive the tensor and its views. The deleter is called
// when the last of them is destroyed, but not if from_blob throws. Autograd saves copies of the values, since it cannot
// see your writes. Strides count elements.
using Deleter = std::function<void(void*)>;
Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor from_blob(void* data, IntArrayRef sizes, Deleter deleter, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options = {}, TAPEWATCH_SITE);
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, Deleter deleter, TensorOptions options = {},
                 TAPEWATCH_SITE);

}  // namespace tapewatch
