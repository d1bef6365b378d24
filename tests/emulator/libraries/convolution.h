// Carries out the convolution that one of cuDNN's plans describes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace emulator {

// Returns the work to queue on a stream. `arrays` maps the unique ids of the plan's tensors to their memory.
std::function<void()> convolution_in(const std::string& plan_json, const std::map<int64_t, void*>& arrays, bool tf32);

}  // namespace emulator
