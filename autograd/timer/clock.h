// The timer's clock. It is read about five times a node, so it uses the processor's counter where that is steady.
#pragma once

#include <cstdint>

namespace tapewatch::detail {

class Clock {
 public:
  Clock();

  uint64_t ticks() const {
#ifdef __x86_64__
    if (uses_counter_) [[likely]]
      return __builtin_ia32_rdtsc();
#endif
    return nanoseconds();
  }

  // Measured over this clock's life so far.
  double milliseconds_per_tick() const;

  // Of the steady clock.
  static uint64_t nanoseconds();
  struct Reading {
    uint64_t ticks, nanoseconds;
  };
  Reading start() const { return start_; }

 private:
  Reading read_both() const;

  bool uses_counter_;
  Reading start_;
};

}  // namespace tapewatch::detail
