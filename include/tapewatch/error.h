// The exception type of the library.
#pragma once

#include <stdexcept>
#include <string>

#include "tapewatch/call_site.h"

namespace tapewatch {

// The message names the op, the rule broken, the values received and the caller's line.
class Error : public std::runtime_error {
 public:
  Error(const std::string& message, CallSite site) : Error(message, "", site) {}
  // `place` ends what(), and is left out of msg().
  Error(const std::string& message, const std::string& place, CallSite site)
      : std::runtime_error(message + place), without_place_(message), site_(site) {}

  std::string msg() const { return without_place_.what(); }
  const char* what_without_backtrace() const { return without_place_.what(); }

  // The line at fault. For an error in backward, that is the line of the forward call.
  CallSite site() const { return site_; }

 private:
  std::runtime_error without_place_;  // unlike a string, it is copied without throwing
  CallSite site_;
};

}  // namespace tapewatch
