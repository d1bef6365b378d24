#include "tests/support/costs.h"

#include "core/frame.h"
#include "core/memory/host_cache.h"
#include "tapewatch/runtime.h"
#include "tests/support/recording.h"

namespace testing {

Cost cost_of(const std::function<void()>& action) {
  tapewatch::detail::ThreadState& state = tapewatch::detail::thread_state;
  // Peak memory is tracked per thread, so run everything on this one.
  const int threads = tapewatch::get_num_threads();
  tapewatch::set_num_threads(1);
  const uint64_t in_use = tapewatch::detail::host_cache::statistics().in_use;
  state.peak_host_bytes = in_use;
  Cost total{};
  listen_to_calls(action, [&](tapewatch::detail::Backend& /*backend*/, const tapewatch::detail::Call& call) {
    const tapewatch::detail::Cost cost = std::visit([](const auto& alternative) { return alternative.cost(); }, call);
    total.flops += cost.flops;
    total.touched += cost.bytes;
  });
  tapewatch::set_num_threads(threads);
  total.allocated = static_cast<int64_t>(state.peak_host_bytes - in_use);
  return total;
}

}  // namespace testing
