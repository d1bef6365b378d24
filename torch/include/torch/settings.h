// Threads, devices and defaults. Settings that tapewatch has no use for do nothing.
#pragma once

#include "tapewatch/cuda.h"
#include "tapewatch/factories.h"
#include "tapewatch/runtime.h"
#include "torch/basics.h"

// NOLINTBEGIN(misc-unused-using-decls,readability-convert-member-functions-to-static)
namespace c10 {

using tapewatch::get_default_dtype, tapewatch::set_default_dtype;
// Programs name it in a branch that mps::is_available() turns off.
inline constexpr auto kMPS = static_cast<DeviceType>(2);

}  // namespace c10

namespace at {

using tapewatch::get_num_threads, tapewatch::manual_seed, tapewatch::set_num_threads;
inline void init_num_threads() {}
inline void set_num_interop_threads(int /*count*/) {}
inline int get_num_interop_threads() { return 1; }
inline bool hasCUDA() { return tapewatch::cuda::is_available(); }
inline bool hasMPS() { return false; }
inline size_t getNumGPUs() { return static_cast<size_t>(tapewatch::cuda::device_count()); }

// Results are always deterministic. tapewatch::cuda::set_settings can change that.
struct Context {
  void setBenchmarkCuDNN(bool /*on*/) const {}
  void setDeterministicCuDNN(bool /*on*/) const {}
  void setDeterministicAlgorithms(bool /*on*/, bool /*warn_only*/) const {}
  void setUserEnabledCuDNN(bool /*on*/) const {}
};
inline Context& globalContext() {
  static Context context;
  return context;
}

}  // namespace at

namespace torch::cuda {

using tapewatch::manual_seed, tapewatch::cuda::is_available, tapewatch::cuda::synchronize;
inline size_t device_count() { return getNumGPUs(); }
inline bool cudnn_is_available() { return is_available(); }
inline void manual_seed_all(uint64_t seed) { manual_seed(seed); }

}  // namespace torch::cuda
// NOLINTEND(misc-unused-using-decls,readability-convert-member-functions-to-static)

namespace torch::mps {
inline bool is_available() { return false; }
}  // namespace torch::mps
