#include "tests/support/targets.h"

#include "cpu/runtime/instruction_sets.h"
#include "tests/support/catch.h"

namespace testing {

void on_each_instruction_set(const std::function<void()>& test) {
  namespace cpu = tapewatch::detail::cpu;
  struct Restore {
    const cpu::InstructionSet* usual = &cpu::kernels();
    ~Restore() { cpu::chosen_instruction_set = usual; }
  } const restore;
  for (const cpu::InstructionSet* set : cpu::usable_instruction_sets()) {
    INFO("instruction set " << set->name);
    cpu::chosen_instruction_set = set;
    test();
  }
}

void on_each_target(const std::function<void(tapewatch::Device)>& test) {
  on_each_instruction_set([&] { test(tapewatch::kCPU); });
  INFO("on the device");
  if (tapewatch::cuda::is_available()) test(tapewatch::kCUDA);
}

tapewatch::Device best_device() { return tapewatch::cuda::is_available() ? tapewatch::kCUDA : tapewatch::kCPU; }

}  // namespace testing
