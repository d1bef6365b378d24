// Carries out the convolution that one of cuDNN's plans describes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace emulator {

// `arrays` has the pointers by unique id. The result is to be queued on a stream.
std::function<void()> convolution_in(const std::string& plan_json, const std::map<int64_t, void*>& arrays, bool tf32);

}  // namespace emulator
