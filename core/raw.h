// Kernel launches on tensors, below the tape: nothing is recorded, no version moves, and arguments are trusted.
#pragma once

#include <initializer_list>

#include "core/functor_list.h"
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
void map(MapKernel kernel, int flops, ScalarType dtype, const TensorImpl& out, const Input* inputs, int count);

template <class Functor>
void map(const Tensor& out, std::initializer_list<Input> inputs) {
  map(kMapKernel<Functor>, Functor::kFlops, impl(out).dtype, impl(out), inputs.begin(), Functor::kArity);
}

// Broadcasts, converts and crosses devices. The two must not overlap.
void copy(const TensorImpl& out, const TensorImpl& in);

// A contiguous copy.
Tensor converted(const TensorImpl& in, Backend& backend, ScalarType dtype);
inline Tensor clone(const TensorImpl& in) { return converted(in, in.backend(), in.dtype); }
inline Tensor contiguous(const Tensor& in) { return impl(in).contiguous ? in : clone(impl(in)); }

inline void fill(const Tensor& out, Scalar value) { map<functors::Identity>(out, {value}); }
Tensor full(Backend& backend, ScalarType dtype, IntArrayRef sizes, Scalar value);

}  // namespace tapewatch::detail::raw
