// The instructions that compute each element on its own: formulas and conversions.
#pragma once

#include "cuda/elementwise/elementwise.cuh"
#include "cuda/fused/instruction.cuh"

namespace tapewatch::detail::gpu {

template <class Formula, class T, int... kInput>
__device__ T apply_formula(const T* inputs, std::integer_sequence<int, kInput...> /*unused*/) {
  return static_cast<T>(Formula::apply(as_input<Formula, kInput, T>(inputs[kInput])...).value);
}

template <class Functor, int kFormula = 0, class T>
__device__ T apply_functor(int formula, const T* inputs) {
  using Formula = functors::Formula<Functor, kFormula>;
  if constexpr (Formula::kExists) {
    if (formula == kFormula) return apply_formula<Formula>(inputs, std::make_integer_sequence<int, Formula::kArity>());
  }
  if constexpr (kFormula < kMaxGradients) {
    return apply_functor<Functor, kFormula + 1>(formula, inputs);
  } else {
    return 0;
  }
}

template <int kIndex, class... Functors>
typename functors::Nth<kIndex, Functors...>::Type functor_at(TypeList<Functors...>);

// A binary search among the functors, since nvcc would compile a fold over them to a comparison with each in turn.
template <int kBegin, int kEnd, class T>
__device__ T apply_among(int functor, int formula, const T* inputs) {
  if constexpr (kBegin + 1 == kEnd) {
    return apply_functor<decltype(functor_at<kBegin>(functors::All{}))>(formula, inputs);
  } else {
    constexpr int kMiddle = (kBegin + kEnd) / 2;
    return functor < kMiddle ? apply_among<kBegin, kMiddle>(functor, formula, inputs)
                             : apply_among<kMiddle, kEnd>(functor, formula, inputs);
  }
}

// Applies any formula. Masks go in and out as 0 or 1. It is not inlined, so that it is compiled only once.
template <class T>
__attribute__((noinline)) __device__ T evaluate(int functor, int formula, T a, T b, T c, T d, T e) {
  const T inputs[kMaxElementwiseInputs] = {a, b, c, d, e};
  return apply_among<0, functors::All::kSize>(functor, formula, inputs);
}

// A call on bytes computes in float, with all its arrays taken as masks. Wider integers can only be copied, as the bits
// of a T.
template <class T>
class FusedElementwise {
 public:
  FusedElementwise(const CallForm& form, const ElementwiseCall& call)
      // Small calls get a thread for each element, and large ones move 16 bytes at once.
      : indexer_(call.loop_shape(), call.numel > kFusedThreads ? kSize : 1),
        kernel_(call.kernel),
        out_(form.operand_at(&call.out)) {
    if (size_of(call.dtype) == 1) {
      kernel_.mask_inputs = UINT8_MAX;
      kernel_.mask_output = true;
    }
    for (int i = 0; i < kMaxElementwiseInputs; ++i) {
      inputs_[i] = i < kernel_.arity && !call.is_scalar(i) ? form.operand_at(&call.inputs[i]) : -1;
      if (i >= kernel_.arity || !call.is_scalar(i)) continue;
      if (contains(kernel_.mask_inputs, i)) {
        scalars_[i] = call.scalars[i].bytes[0];
      } else {
        std::memcpy(&scalars_[i], call.scalars[i].bytes, sizeof(T));
      }
    }
  }

  int64_t threads() const { return indexer_.packs(); }

  __device__ void operator()(const FusedOperands& operands) const {
    for (int64_t pack = threadIdx.x; pack < indexer_.packs(); pack += blockDim.x) {
      const auto location = indexer_.get(pack);
      Pack<T> in[kMaxElementwiseInputs], result = {};
      TW_UNROLLED (i, kMaxElementwiseInputs) in[i] = read(operands, i, location.offsets[1 + i], location.count);
      const int functor = kernel_.functor, formula = kernel_.formula;
      TW_UNROLLED (i, kSize) {
        if (i >= location.count) continue;
        result.values[i] = evaluate(functor, formula, in[0].values[i], in[1].values[i], in[2].values[i],
                                    in[3].values[i], in[4].values[i]);
      }
      if (kernel_.mask_output) {
        store_pack(cast_pack<uint8_t>(result), operands.get<uint8_t>(out_) + location.offsets[0], indexer_.step(0),
                   location.count);
      } else {
        store_pack(result, operands.get<T>(out_) + location.offsets[0], indexer_.step(0), location.count);
      }
    }
  }

 private:
  static constexpr int kSize = Pack<T>::kSize;

  template <class To, class From>
  __device__ static Pack<To, kSize> cast_pack(const Pack<From, kSize>& pack) {
    Pack<To, kSize> result;
    TW_UNROLLED (i, kSize) result.values[i] = static_cast<To>(pack.values[i]);
    return result;
  }

  __device__ Pack<T> read(const FusedOperands& operands, int input, int64_t offset, int count) const {
    if (const int index = inputs_[input]; index >= 0) {
      const int64_t step = indexer_.step(1 + input);
      if ((kernel_.mask_inputs >> input & 1) == 0)
        return load_pack<kSize>(operands.get<T>(index) + offset, step, count);
      return cast_pack<T>(load_pack<kSize>(operands.get<uint8_t>(index) + offset, step, count));
    }
    Pack<T> repeated;
#pragma unroll
    for (T& value : repeated.values) value = scalars_[input];
    return repeated;
  }

  OffsetCalculator<1 + kMaxElementwiseInputs> indexer_;  // the output, then the inputs
  ElementwiseKernel kernel_;
  int out_, inputs_[kMaxElementwiseInputs];  // -1 for a scalar
  T scalars_[kMaxElementwiseInputs] = {};
};

// Converts by way of double or int64, which hold the input exactly. That takes 12 conversions and not 30.
class FusedConvert {
 public:
  FusedConvert(const CallForm& form, const ConvertCall& call)
      : indexer_(call.shape, 1),
        in_dtype_(call.in_dtype),
        out_dtype_(call.out_dtype),
        in_(form.operand_at(&call.in)),
        out_(form.operand_at(&call.out)) {}

  int64_t threads() const { return indexer_.packs(); }

  __device__ void operator()(const FusedOperands& operands) const {
    for (int64_t element = threadIdx.x; element < indexer_.packs(); element += blockDim.x) {
      const auto location = indexer_.get(element);
      const void* const in = operands.get<void>(in_);
      const int64_t from = location.offsets[1];
      double real = 0;
      int64_t integer = 0;
      switch (in_dtype_) {
        case kBool:
        case kUInt8: integer = static_cast<const uint8_t*>(in)[from]; break;
        case kInt32: integer = static_cast<const int32_t*>(in)[from]; break;
        case kInt64: integer = static_cast<const int64_t*>(in)[from]; break;
        case kFloat32: real = static_cast<const float*>(in)[from]; break;
        default: real = static_cast<const double*>(in)[from];
      }
      void* const out = operands.get<void>(out_);
      Floats::has(in_dtype_) ? write(out, location.offsets[0], real) : write(out, location.offsets[0], integer);
    }
  }

 private:
  template <class Value>
  __device__ void write(void* out, int64_t to, Value value) const {
    switch (out_dtype_) {
      case kBool: static_cast<bool*>(out)[to] = convert<bool>(value); break;
      case kUInt8: static_cast<uint8_t*>(out)[to] = convert<uint8_t>(value); break;
      case kInt32: static_cast<int32_t*>(out)[to] = convert<int32_t>(value); break;
      case kInt64: static_cast<int64_t*>(out)[to] = convert<int64_t>(value); break;
      case kFloat32: static_cast<float*>(out)[to] = convert<float>(value); break;
      default: static_cast<double*>(out)[to] = convert<double>(value);
    }
  }

  OffsetCalculator<2> indexer_;
  ScalarType in_dtype_, out_dtype_;
  int in_, out_;
};

}  // namespace tapewatch::detail::gpu
