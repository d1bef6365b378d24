// Measures of cost that no clock disturbs.
#pragma once

#include <cstdint>
#include <functional>

namespace testing {

struct Cost {
  int64_t flops, touched;  // summed over the kernel calls
  int64_t allocated;       // the most host memory in use at once, kernels' working memory included
};

Cost cost_of(const std::function<void()>& action);

}  // namespace testing
