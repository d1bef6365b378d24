// A fiber runs a kernel's thread on its own stack. It is reused for thread after thread, and never destroyed.
#pragma once

#include <sanitizer/common_interface_defs.h>

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <utility>

namespace emulator {

class Fiber {
 public:
  Fiber(std::byte* stack, size_t bytes, void (*run_thread)()) : stack_(stack), bytes_(bytes) {
    boost::context::stack_context memory;
    memory.sp = stack + bytes;
    memory.size = bytes;
    own_ = {std::allocator_arg, boost::context::preallocated(memory.sp, memory.size, memory), NotOwned(),
            [this, run_thread](boost::context::fiber&& scheduler) -> boost::context::fiber {
              scheduler_ = std::move(scheduler);
              arrive(nullptr, &scheduler_stack_, &scheduler_bytes_);
              for (;; yield()) run_thread();
            }};
  }

  void resume() {
    void* saved = nullptr;
    depart(&saved, stack_, bytes_);
    own_ = std::move(own_).resume();
    arrive(saved, nullptr, nullptr);
  }

  void yield() {
    void* saved = nullptr;
    depart(&saved, scheduler_stack_, scheduler_bytes_);
    scheduler_ = std::move(scheduler_).resume();
    arrive(saved, &scheduler_stack_, &scheduler_bytes_);
  }

 private:
  struct NotOwned {
    static void deallocate(boost::context::stack_context& /*unused*/) {}
  };

  // AddressSanitizer has to know which stack is in use.
#ifdef EMULATOR_SANITIZED
  static constexpr auto depart = __sanitizer_start_switch_fiber;
  static constexpr auto arrive = __sanitizer_finish_switch_fiber;
#else
  static void depart(void** /*saved*/, const void* /*stack*/, size_t /*bytes*/) {}
  static void arrive(void* /*saved*/, const void** /*stack*/, size_t* /*bytes*/) {}
#endif

  std::byte* stack_;
  size_t bytes_;
  boost::context::fiber own_, scheduler_;
  const void* scheduler_stack_ = nullptr;
  size_t scheduler_bytes_ = 0;
};

}  // namespace emulator
