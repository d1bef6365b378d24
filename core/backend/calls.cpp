// The methods of calls that take more than a line: loop shapes and costs.
#include <algorithm>
#include <cmath>

#include "core/backend/launch.h"

namespace tapewatch::detail {

template void observe_call(Backend& backend, const ElementwiseCall& call);

void launch_any(Backend& backend, const Call& call) {
  std::visit([&](const auto& alternative) { launch(backend, alternative); }, call);
}

void launch_together(Backend& backend, ArrayRef<OptimizerStepCall> calls) {
  for (const OptimizerStepCall& call : calls) {
    if (thread_state.recorder != nullptr || thread_state.watcher != nullptr) observe_call(backend, call);
  }
  backend.run_together(calls);
}

LoopShape::LoopShape(IntArrayRef whole, ArrayRef<const int64_t*> given) : arrays(static_cast<int>(given.size())) {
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

bool LoopShape::operator==(const LoopShape& other) const {
  if (sizes != other.sizes || arrays != other.arrays) return false;
  for (int array = 0; array < arrays; ++array) {
    if (!std::equal(strides[array], strides[array] + sizes.size(), other.strides[array])) return false;
  }
  return true;
}

[[gnu::noinline]] int64_t LoopShape::distinct_elements(int array) const {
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

bool ElementwiseCall::operator==(const ElementwiseCall& other) const {
  if (kernel != other.kernel || dtype != other.dtype || scalar_inputs != other.scalar_inputs || numel != other.numel)
    return false;
  for (int i = 0; i < kernel.arity; ++i) {
    if (is_scalar(i) ? std::memcmp(&scalars[i], &other.scalars[i], size_of(compute_type(dtype))) != 0
                     : inputs[i].data != other.inputs[i].data) {
      return false;
    }
  }
  return out.data == other.out.data && shape == other.shape;
}

bool ArangeCall::operator==(const ArangeCall& other) const {
  const auto same = [](Scalar a, Scalar b) {
    return a.type() == b.type() && to_element(a, a.type()) == to_element(b, b.type());
  };
  return dtype == other.dtype && count == other.count && same(start, other.start) && same(step, other.step) &&
         first == other.first && out.data == other.out.data;
}

LoopShape ElementwiseCall::loop_shape() const {
  LoopShape loop = shape;
  loop.arrays = 1 + kernel.arity;
  if (is_dense()) {
    loop.sizes.push_back(numel);
    for (int array = 0; array <= kernel.arity; ++array) loop.strides[array][0] = 1;
  }
  for (int i = 0; i < kMaxElementwiseInputs; ++i) {
    if (i >= kernel.arity || is_scalar(i)) std::fill_n(loop.strides[1 + i], loop.sizes.size(), 0);
  }
  return loop;
}

Cost ElementwiseCall::cost() const {
  // Most calls have no mask, and at most one scalar.
  if (is_dense() && kernel.mask_inputs == 0 && !kernel.mask_output && (scalar_inputs & (scalar_inputs - 1)) == 0)
    return {kernel.flops * numel, numel * size_of(dtype) * (kernel.arity + (scalar_inputs == 0 ? 1 : 0))};
  int64_t bytes = numel * (kernel.mask_output ? 1 : size_of(dtype));
  for (int i = 0; i < kernel.arity; ++i) {
    const int64_t width = is_scalar(i) ? 0 : contains(kernel.mask_inputs, i) ? 1 : size_of(dtype);
    bytes += width * (is_dense() ? numel : shape.distinct_elements(1 + i));
  }
  return {kernel.flops * numel, bytes};
}

Cost ConvertCall::cost() const {
  return {0, numel_of(shape.sizes) * size_of(out_dtype) + shape.distinct_elements(1) * size_of(in_dtype)};
}

Cost SumCall::cost() const {
  const int64_t count = layout.numel();
  return {(terms == SumOf::Values ? 1 : 2) * count,
          count * size_of(dtype) + dims_of(layout, ~reduced).numel() * size_of(compute_type(dtype))};
}

Cost ProdCall::cost() const {
  if (gradient != nullptr) return {3 * shape.numel(), 2 * input_bytes()};
  return {shape.numel(), input_bytes() + shape.outer * shape.inner * size_of(dtype)};
}

Cost SoftmaxCall::cost() const {
  return gradient != nullptr ? Cost{4 * shape.numel(), 3 * input_bytes()} : Cost{5 * shape.numel(), 2 * input_bytes()};
}

Cost NormCall::cost() const {
  return {8 * shape.numel(), (normalised != nullptr ? 3 : 2) * shape.numel() * size_of(dtype)};
}

Cost NormBackwardCall::cost() const {
  return {12 * shape.numel(), (grad_input != nullptr ? 3 : 2) * shape.numel() * size_of(dtype)};
}

Cost GatherCall::cost() const { return {0, 2 * value_count() * size_of(dtype) + index_count() * size_of(kInt64)}; }

Cost ScatterCall::cost() const {
  return {value_count(), 3 * value_count() * size_of(dtype) + index_count() * size_of(kInt64)};
}

Cost GemmCall::cost() const {
  const auto count = [&](const MatrixBatch& matrices) { return matrices.batch_stride != 0 ? batch : 1; };
  return {2 * batch * m * n * k, (count(a) * m * k + count(b) * k * n + batch * m * n) * size_of(dtype)};
}

Cost AttentionCall::cost() const {
  const int64_t seen = std::min(keys, queries), bytes = batch * (queries + keys) * (depth + width) * size_of(dtype);
  const int64_t scores = batch * (is_causal ? seen * queries - seen * (seen - 1) / 2 : queries * keys);
  return gradient != nullptr ? Cost{scores * (6 * depth + 4 * width), 2 * bytes}
                             : Cost{2 * scores * (depth + width), bytes};
}

// The leading terms of the counts in Golub and Van Loan's "Matrix Computations".
Cost FactoriseCall::cost() const {
  const int64_t factor =
      kind == Factorisation::Qr ? 3 : (kind == Factorisation::Svd ? 2 : 1) * (left != nullptr ? 9 : 1);
  return {factor * batch * m * n * std::min(m, n), batch * m * (2 * n + columns) * size_of(kFloat64)};
}

Cost GridSampleCall::cost() const {
  const int64_t taps = shape.filter == Filter::Nearest ? 1 : shape.filter == Filter::Cubic ? 16 : 1 << shape.axes;
  const int64_t voxels =
      pass == GridPass::InputGradient ? shape.volume() : std::min(shape.volume(), taps * shape.points);
  return {2 * shape.batch * shape.points * taps * (shape.channels + 1),
          shape.batch * (shape.channels * (voxels + shape.points) + shape.points * shape.axes) * size_of(dtype)};
}

Cost SolveCall::cost() const {
  return {batch * n * n * ((is_factored ? 0 : 2 * n / 3) + (pivots != nullptr ? 2 : 1) * k),
          batch * n * ((is_factored ? 1 : 2) * n + 2 * k) * size_of(dtype)};
}

Layout ConvShape::layout_of(int64_t count, int64_t channels, int64_t ConvAxis::*size) const {
  const int64_t d = axes[0].*size, h = axes[1].*size, w = axes[2].*size;
  return channels_last ? channels_last_layout({count, channels, d, h, w})
                       : Layout::contiguous({count, channels, d, h, w});
}

Cost ConvCall::cost() const {
  const int64_t inputs = shape.batch * shape.in_channels * volume_of(shape.axes, &ConvAxis::in);
  const int64_t outputs = shape.batch * shape.out_channels * volume_of(shape.axes, &ConvAxis::out);
  const int64_t filter = shape.in_channels / shape.groups * volume_of(shape.axes, &ConvAxis::kernel);
  return {2 * outputs * filter, (inputs + shape.out_channels * filter + outputs) * size_of(dtype)};
}

Cost MaxPoolCall::cost() const {
  const int64_t windows = planes * volume_of(axes, &ConvAxis::out);
  return {windows * (is_backward ? 1 : volume_of(axes, &ConvAxis::kernel)),
          (planes * volume_of(axes, &ConvAxis::in) + windows) * size_of(dtype) + windows * size_of(kInt64)};
}

Cost EdgeCall::cost() const {
  const int64_t weights = arrays.weights == nullptr ? 0 : (arrays.weight_stride != 0 ? batch : 1) * csr.edge_count;
  const int64_t elements = batch * (csr.rows + csr.neighbour_count) * channels + weights;
  return {2 * batch * csr.edge_count * channels, elements * size_of(dtype) + 2 * csr.edge_count * size_of(kInt64)};
}

// The number of fragments is an upper bound, because counting them would take a pass and a wait.
Cost RasterCall::cost_with(int64_t flops_per_fragment) const {
  const int64_t count = clouds * points_per_cloud, pixels = clouds * height * width;
  const double diameter = radii != nullptr ? HUGE_VAL : radius * std::min(height, width) + 1;
  const double fragments =
      std::min(static_cast<double>(pixels * slots), static_cast<double>(count) * diameter * diameter);
  const int64_t elements = count * (radii != nullptr ? 4 : 3) + (count + pixels) * channels;
  return {static_cast<int64_t>(fragments) * flops_per_fragment,
          elements * size_of(dtype) + pixels * slots * size_of(kInt32)};
}

Cost CompositeBackwardCall::cost() const {
  const int64_t per_point = (gradients.points != nullptr ? 3 : 0) + (gradients.radii != nullptr ? 1 : 0) +
                            (gradients.features != nullptr ? channels : 0);
  const Cost reading = cost_with(32 + 4 * channels);
  return {reading.flops, reading.bytes + clouds * points_per_cloud * per_point * size_of(dtype)};
}

}  // namespace tapewatch::detail
