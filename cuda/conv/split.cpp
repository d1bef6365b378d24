// Cuts a convolution into parts, and runs them in turn.
#include "cuda/conv/split.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "cuda/runtime/kernels.h"

namespace tapewatch::detail::gpu {
namespace {

constexpr int64_t kScratchAlignment = 256;

int64_t x_per_sample(const ConvShape& shape) { return shape.in_channels * volume_of(shape.axes, &ConvAxis::in); }
int64_t y_per_sample(const ConvShape& shape) { return shape.out_channels * volume_of(shape.axes, &ConvAxis::out); }

int64_t weight_array_bytes(const ConvProblem& problem) {
  return round_up(problem.shape.w_layout().numel() * size_of(compute_type(problem.dtype)), kScratchAlignment);
}

void* advanced(void* array, int64_t elements, ScalarType dtype) {
  return static_cast<std::byte*>(array) + elements * size_of(dtype);
}

void clear_bytes(const StreamGuard& guard, void* array, int64_t bytes) {
  check(cudaMemsetAsync(array, 0, bytes, guard.stream()), "clear memory");
}

// The elements that a slab has in common with its sample, as a strided 2D view of each.
struct Overlap {
  struct Side {
    void* data;
    std::array<int64_t, 2> strides;
  };

  void copy(const StreamGuard& guard, const Side& to, const Side& from) const {
    if (sizes[1] == 0) return;
    guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Identity>, dtype, to.data, {from.data}, sizes,
                                        {to.strides.data(), from.strides.data()}));
  }
  void add_to_sample(const StreamGuard& guard) const {
    if (sizes[1] == 0) return;
    guard.backend().run(ElementwiseCall(kElementwiseKernel<functors::Add>, dtype, sample.data, {sample.data, slab.data},
                                        sizes, {sample.strides.data(), sample.strides.data(), slab.strides.data()}));
  }

  ScalarType dtype;
  std::array<int64_t, 2> sizes;
  Side sample, slab;
};

// The slab covers [start, start + length) of the sample's axis, which may reach into the padding.
Overlap overlap_of(ScalarType dtype, AxisShape shape, void* sample, void* slab, int64_t start, int64_t length) {
  const int64_t begin = std::clamp<int64_t>(start, 0, shape.extent),
                end = std::clamp<int64_t>(start + length, 0, shape.extent);
  return {dtype,
          {shape.outer, (end - begin) * shape.inner},
          {advanced(sample, begin * shape.inner, dtype), {shape.extent * shape.inner, 1}},
          {advanced(slab, end > begin ? (begin - start) * shape.inner : 0, dtype), {length * shape.inner, 1}}};
}

}  // namespace

ConvSplit::ConvSplit(const ConvProblem& whole, int64_t wanted_parts) : whole_(whole) {
  const ConvShape& shape = whole.shape;
  const ConvAxis* longest_axis = std::ranges::max_element(shape.axes, {}, &ConvAxis::out);
  if (wanted_parts > shape.batch && longest_axis->out > 1) {
    axis_ = static_cast<int>(longest_axis - shape.axes);
    wanted_parts = ceil_div(wanted_parts, shape.batch);
  }
  // Find the largest step that gives enough parts. Then shrink it without adding parts, to even out their sizes.
  step_ = wanted_parts == 1 ? extent() : std::max<int64_t>((extent() - 1) / (wanted_parts - 1), 1);
  step_ = ceil_div(extent(), ceil_div(extent(), step_));
}

int64_t ConvSplit::parts() const { return (axis_ == kSamples ? 1 : whole_.shape.batch) * ceil_div(extent(), step_); }

ConvProblem ConvSplit::part_of(int64_t count) const {
  ConvProblem part = whole_;
  if (axis_ != kSamples) {
    ConvAxis& axis = part.shape.axes[axis_];
    part.shape.batch = 1;
    axis.in = (count - 1) * axis.stride + axis.dilation * (axis.kernel - 1) + 1;
    axis.out = count;
    axis.padding = 0;
  } else if (step_ < extent()) {
    part.shape.batch = count;
    const int64_t offsets = step_ * std::gcd(x_per_sample(part.shape), y_per_sample(part.shape));
    part.alignment = std::gcd(part.alignment, offsets * size_of(part.dtype));
  }
  return part;
}

int64_t ConvSplit::x_bytes() const {
  return axis_ == kSamples ? 0 : round_up(x_per_sample(usual_part().shape) * size_of(whole_.dtype), kScratchAlignment);
}

int64_t ConvSplit::y_bytes() const {
  return axis_ == kSamples ? 0 : round_up(y_per_sample(usual_part().shape) * size_of(whole_.dtype), kScratchAlignment);
}

int64_t ConvSplit::w_bytes() const {
  const bool sums_parts = whole_.pass == ConvPass::WeightGradient && parts() > 1;
  const int64_t arrays = !sums_parts ? 0 : is_narrow(whole_.dtype) ? 3 : 1;
  return arrays * weight_array_bytes(whole_);
}

std::string ConvSplit::run(const StreamGuard& guard, const ConvCall& call, std::byte* scratch,
                           const RunPart& run_part) const {
  const ConvShape& shape = call.shape;
  const bool in_slabs = axis_ != kSamples;
  if (in_slabs && call.pass == ConvPass::InputGradient)
    clear_bytes(guard, call.x, shape.batch * x_per_sample(shape) * size_of(call.dtype));
  const int64_t steps = ceil_div(extent(), step_);
  for (int64_t index = 0; index < parts(); ++index) {
    const int64_t first = index % steps * step_, count = std::min(step_, extent() - first);
    const int64_t sample = in_slabs ? index / steps : first;
    const bool adds_weights = w_bytes() > 0 && (index > 0 || is_narrow(call.dtype));
    const ConvCall part{call.pass,
                        call.dtype,
                        part_of(count).shape,
                        advanced(call.x, sample * x_per_sample(shape), call.dtype),
                        adds_weights ? scratch + x_bytes() + y_bytes() : call.w.data,
                        advanced(call.y, sample * y_per_sample(shape), call.dtype),
                        nullptr};
    std::string failure = in_slabs ? run_slab(guard, part, first, scratch, run_part) : run_part(part, count == step_);
    if (!failure.empty()) return failure;
    if (adds_weights) add_weights(guard, call, static_cast<std::byte*>(part.w), index);
  }
  return "";
}

// Adds the weight gradient of part `index` to that of the whole. A narrow sum is kept in float32, behind `terms`.
void ConvSplit::add_weights(const StreamGuard& guard, const ConvCall& call, std::byte* terms, int64_t index) const {
  CudaBackend& backend = guard.backend();
  const int64_t count = call.shape.w_layout().numel();
  const auto add = [&](void* total, const void* more) {
    backend.run(
        ElementwiseCall(kElementwiseKernel<functors::Add>, compute_type(call.dtype), total, {total, more}, count));
  };
  if (!is_narrow(call.dtype)) return add(call.w, terms);
  std::byte *const total = terms + weight_array_bytes(whole_), *const wide = total + weight_array_bytes(whole_);
  const LoopShape shape(count, {nullptr, nullptr});
  backend.run(ConvertCall{kFloat32, call.dtype, index == 0 ? total : wide, terms, shape});
  if (index > 0) add(total, wide);
  if (index + 1 == parts()) backend.run(ConvertCall{call.dtype, kFloat32, call.w, total, shape});
}

// On entry, slab.x and slab.y point to the whole sample. `first` is the first output along the split axis.
std::string ConvSplit::run_slab(const StreamGuard& guard, ConvCall slab, int64_t first, std::byte* scratch,
                                const RunPart& run_part) const {
  const ConvShape& shape = whole_.shape;
  const ConvAxis &axis = shape.axes[axis_], &slab_axis = slab.shape.axes[axis_];
  const auto around_axis = [&](int64_t channels, int64_t ConvAxis::*size) {
    return AxisShape{(shape.channels_last ? 1 : channels) * volume_of(shape.axes, size, 0, axis_), axis.*size,
                     (shape.channels_last ? channels : 1) * volume_of(shape.axes, size, axis_ + 1)};
  };
  const int64_t start = first * axis.stride - axis.padding;
  const Overlap x =
      overlap_of(slab.dtype, around_axis(shape.in_channels, &ConvAxis::in), slab.x, scratch, start, slab_axis.in);
  const Overlap y = overlap_of(slab.dtype, around_axis(shape.out_channels, &ConvAxis::out), slab.y, scratch + x_bytes(),
                               first, slab_axis.out);
  slab.x = scratch;
  slab.y = scratch + x_bytes();

  if (slab.pass != ConvPass::InputGradient) {
    if (start < 0 || start + slab_axis.in > axis.in) clear_bytes(guard, slab.x, x_bytes());
    x.copy(guard, x.slab, x.sample);
  }
  if (slab.pass != ConvPass::Forward) y.copy(guard, y.slab, y.sample);
  std::string failure = run_part(slab, slab_axis.out == step_);
  if (failure.empty() && slab.pass == ConvPass::Forward) y.copy(guard, y.sample, y.slab);
  if (failure.empty() && slab.pass == ConvPass::InputGradient) x.add_to_sample(guard);  // the halos overlap
  return failure;
}

}  // namespace tapewatch::detail::gpu
