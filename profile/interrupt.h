// Runs code when Ctrl-C or SIGTERM is about to end the process.
#pragma once

#include <functional>

namespace tapewatch::detail {

// While it lives, those two signals first run `action` on another thread, and then end the process as they would have.
// A signal that the program handles or ignores is left alone, and a second signal ends the process at once.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> action);
  ~OnInterrupt();
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;

 private:
  std::function<void()> action_;
};

}  // namespace tapewatch::detail
