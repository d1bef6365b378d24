// The host's side of errors that kernels report.
#include "cuda/runtime/device_errors.h"

#include <atomic>
#include <new>

#include "core/backend/device_watcher.h"
#include "core/file_names.h"

namespace tapewatch::detail::gpu {

DeviceErrorReporter DeviceErrorLog::reporter(cudaStream_t stream) {
  if (error_ == nullptr) {
    const SettingUp setting_up;
    void *flag = nullptr, *pinned = nullptr;
    check(cudaMalloc(&flag, sizeof(int)), "allocate memory");
    check(cudaMemsetAsync(flag, 0, sizeof(int), stream), "clear memory");
    check(cudaHostAlloc(&pinned, sizeof(DeviceError), cudaHostAllocMapped), "allocate pinned memory");
    claimed_ = static_cast<int*>(flag);
    error_ = new (pinned) DeviceError{};
  }
  const Frame& call = *users_frame();
  return {claimed_,
          error_,
          {call.op(), lasting_name(call.site().file()), call.site().line(), call.kind() == Frame::Kind::Backward}};
}

void DeviceErrorLog::throw_if_raised(cudaStream_t stream) {
  if (error_ == nullptr || std::atomic_ref(error_->raised).load() == 0) return;
  const DeviceError error = *error_;
  error_->raised = 0;
  check(cudaMemsetAsync(claimed_, 0, sizeof(int), stream), "clear memory");

  const std::string cause = fmt::format(fmt::runtime(error.cause), error.first, error.second);
  const Frame* waiter = users_frame();
  if (waiter != nullptr && waiter->op() == error.origin.op &&
      lasting_name(waiter->site().file()) == error.origin.file && waiter->site().line() == error.origin.line) {
    fail("{}", cause);
  }
  // The message names the op that launched the kernel first, and then the op that waited for it.
  const UserCodeFrame boundary;
  const Frame launcher(error.origin.op, CallSite::here(error.origin.file, error.origin.line),
                       error.origin.in_backward ? Frame::Kind::Backward : Frame::Kind::Call);
  fail("{}. The device found this after the call had returned, so what was computed from its result is wrong", cause);
}

}  // namespace tapewatch::detail::gpu
