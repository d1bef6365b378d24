// Kernel launches on tensors, below the tape: nothing is recorded, no version moves, and arguments are trusted.
#pragma once

#include <initializer_list>

#include "core/kernels/functor_list.h"
#include "core/tensor_impl.h"

namespace tapewatch::detail::raw {

// An input of a formula: a tensor that broadcasts to the output, or a number.
struct Input {
  Input() = default;
  Input(const TensorImpl& value) : tensor(&value) {}
  Input(const Tensor& value) : tensor(&impl(value)) {}
  Input(Scalar value) : number(value) {}
  Input(double value) : number(value) {}

  const TensorImpl* tensor = nullptr;
  Scalar number;
};

// `dtype` is that of the inputs which are not masks.
void elementwise(ElementwiseKernel kernel, ScalarType dtype, const TensorImpl& out, const Input* inputs);

template <class Functor>
void elementwise(const Tensor& out, std::initializer_list<Input> inputs) {
  elementwise(kElementwiseKernel<Functor>, impl(out).dtype, impl(out), inputs.begin());
}

// The short way to the same, which is most of what a small op costs: for reals, with every array contiguous and of the
// output's size.
class DenseElementwise {
 public:
  DenseElementwise(ElementwiseKernel kernel, ScalarType dtype) {
    call_.kernel = kernel;
    call_.dtype = dtype;
    call_.numbers = 0;
    call_.layout = nullptr;
  }

  void set_array(size_t input, const void* data) {
    call_.inputs[input] = data;
    ++arrays_;
  }
  void set_number(size_t input, double value) {
    const auto narrow = static_cast<float>(value);
    call_.dtype == kFloat32 ? std::memcpy(numbers_[input].bytes, &narrow, sizeof narrow)
                            : std::memcpy(numbers_[input].bytes, &value, sizeof value);
    call_.inputs[input] = numbers_[input].bytes;
    call_.numbers |= 1U << input;
  }
  // The output is not empty, and has the inputs' dtype.
  void run(const TensorImpl& out) {
    call_.numel = out.numel;
    call_.out = out.data();
    count_work(call_.kernel.flops * out.numel, arrays_ * out.bytes());
    out.backend().map(call_);
  }

 private:
  ElementwiseCall call_;
  Element numbers_[kMaxElementwiseInputs];
  int64_t arrays_ = 1;
};

// Broadcasts, converts and crosses devices. The two must not overlap.
void copy(const TensorImpl& out, const TensorImpl& in);

// A contiguous copy.
Tensor converted(const TensorImpl& in, Backend& backend, ScalarType dtype);
inline Tensor clone(const TensorImpl& in) { return converted(in, in.backend(), in.dtype); }
inline Tensor contiguous(const Tensor& in) { return impl(in).contiguous ? in : clone(impl(in)); }

inline void fill(const Tensor& out, Scalar value) { elementwise<functors::Identity>(out, {value}); }
Tensor full(Backend& backend, ScalarType dtype, IntArrayRef sizes, Scalar value);

}  // namespace tapewatch::detail::raw
