#pragma once

#include <cstdint>

#include "io/file.h"

namespace tapewatch::detail {

// The memory that one file may unpack to: the machine's, or TAPEWATCH_LOAD_LIMIT bytes. The system would grant more,
// and kill the process when it is filled.
class LoadBudget {
 public:
  LoadBudget();
  // Throws if they do not fit.
  void take(const Input& input, int64_t count, int64_t bytes_each = 1);

 private:
  int64_t limit_, taken_ = 0;
};

}  // namespace tapewatch::detail
