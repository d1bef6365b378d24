// A convolution in parts, for when the whole is too large for cuDNN or needs too much workspace. A part is a group of
// samples or, if one sample is too much, a slab of one sample along its longest axis. Slabs are copied out with their
// halo and padding, because cuDNN's fast engines take only contiguous arrays.
#pragma once

#include <functional>
#include <string>

#include "cuda/conv/cudnn_plans.h"

namespace tapewatch::detail::gpu {

class ConvSplit {
 public:
  // Into at least that many parts, if the shape allows. With 1, the part is the whole.
  ConvSplit(const ConvProblem& whole, int64_t wanted_parts);

  int64_t parts() const;
  // All parts have one of these two shapes. The second differs only if the parts do not divide the whole evenly.
  ConvProblem usual_part() const { return part_of(step_); }
  ConvProblem last_part() const { return part_of(extent() - (ceil_div(extent(), step_) - 1) * step_); }
  bool is_even() const { return extent() % step_ == 0; }

  // For the slabs, and for a part's weight gradient. It keeps the alignment of what follows.
  int64_t scratch_bytes() const { return x_bytes() + y_bytes() + w_bytes(); }

  // Gets each part's call, and whether that has the usual shape. Returns why it failed, or nothing.
  using RunPart = std::function<std::string(const ConvCall&, bool is_usual)>;
  // Without the bias. Sums over parts are taken in order. Stops at the first failure, and returns it.
  std::string run(const StreamGuard& guard, const ConvCall& call, std::byte* scratch, const RunPart& run_part) const;

 private:
  static constexpr int kSamples = -1;

  int64_t extent() const { return axis_ == kSamples ? whole_.shape.batch : whole_.shape.axes[axis_].out; }
  ConvProblem part_of(int64_t count) const;
  int64_t x_bytes() const;
  int64_t y_bytes() const;
  int64_t w_bytes() const;
  std::string run_slab(const StreamGuard& guard, ConvCall slab, int64_t first, std::byte* scratch,
                       const RunPart& run_part) const;

  ConvProblem whole_;
  int axis_ = kSamples;
  int64_t step_;  // samples, or outputs along the axis
};

}  // namespace tapewatch::detail::gpu
