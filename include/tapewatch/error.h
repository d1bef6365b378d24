// The exception type of the library.
#pragma once

#include <stdexcept>
#include <string>

#include "tapewatch/call_site.h"

namespace tapewatch {

// The message names the op, the rule broken, the values received and the caller's line.
class Error : public std::runtime_error {
 public:
  Error(const std::string& message, CallSite site) : std::runtime_error(message), site_(site) {}

  // The line at fault. For an error in backward, that is the line of the forward call.
  CallSite site() const { return site_; }

 private:
  CallSite site_;
};

}  // namespace tapewatch
