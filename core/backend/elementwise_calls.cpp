// Builds the loop shapes of elementwise calls.
#include "core/backend/elementwise_calls.h"

#include <algorithm>

namespace tapewatch::detail {

LoopShape::LoopShape(IntArrayRef whole, ArrayRef<const int64_t*> given) {
  const Dims dense = Layout::contiguous(whole).strides;
  const auto strides_of = [&](size_t array) { return given[array] != nullptr ? given[array] : dense.data(); };
  int64_t* rows[1 + kMaxElementwiseInputs];
  for (size_t array = 0; array < given.size(); ++array) rows[array] = strides[array];
  for (const int64_t d : dims_by_stride({whole, IntArrayRef(strides_of(0), whole.size()), 0})) {
    for (size_t array = 0; array < given.size(); ++array) strides[array][sizes.size()] = strides_of(array)[d];
    sizes.push_back(whole[d]);
  }
  coalesce(sizes, {rows, given.size()});
  if (!sizes.empty()) return;
  sizes.push_back(1);
  for (size_t array = 0; array < given.size(); ++array) strides[array][0] = 1;
}

int64_t LoopShape::distinct_elements(int array) const {
  const Layout layout{sizes, IntArrayRef(strides[array], sizes.size()), 0};
  return std::min(first_slice(layout, layout.repeated_dims()).numel(), layout.span());
}

ElementwiseCall::ElementwiseCall(ElementwiseKernel formula, ScalarType type, Buffer<void> output,
                                 ArrayRef<Buffer<const void>> arrays, IntArrayRef sizes,
                                 ArrayRef<const int64_t*> strides)
    : kernel(formula), dtype(type), numel(numel_of(sizes)), out(output) {
  std::ranges::copy(arrays, inputs);
  if (!strides.empty()) shape = {sizes, strides};
}

LoopShape ElementwiseCall::loop_shape() const {
  LoopShape loop = shape;
  if (is_dense()) {
    loop.sizes.push_back(numel);
    for (int array = 0; array <= kernel.arity; ++array) loop.strides[array][0] = 1;
  }
  for (int i = 0; i < kMaxElementwiseInputs; ++i) {
    if (i >= kernel.arity || is_scalar(i)) std::fill_n(loop.strides[1 + i], loop.sizes.size(), 0);
  }
  return loop;
}

}  // namespace tapewatch::detail
