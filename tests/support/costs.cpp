#include "tests/support/costs.h"

#include "core/frame.h"
#include "core/memory/host_cache.h"
#include "tapewatch/runtime.h"

namespace testing {

Cost cost_of(const std::function<void()>& action) {
  tapewatch::detail::ThreadState& state = tapewatch::detail::thread_state;
  // The peak is kept for each thread.
  const int threads = tapewatch::get_num_threads();
  tapewatch::set_num_threads(1);
  const uint64_t flops = state.flops, bytes = state.bytes, in_use = tapewatch::detail::host_cache::statistics().in_use;
  state.peak_host_bytes = in_use;
  action();
  tapewatch::set_num_threads(threads);
  return {static_cast<int64_t>(state.flops - flops), static_cast<int64_t>(state.bytes - bytes),
          static_cast<int64_t>(state.peak_host_bytes - in_use)};
}

}  // namespace testing
