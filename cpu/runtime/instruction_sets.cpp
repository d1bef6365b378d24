// Detects which instruction sets the processor supports, and applies TAPEWATCH_ISA.
#include "cpu/runtime/instruction_sets.h"

#include <cstdlib>
#include <string>

#include "core/frame.h"
#include "core/locks.h"
#include "tapewatch/runtime.h"

namespace tapewatch {
namespace detail::cpu {

namespace baseline {
extern const InstructionSet kInstructionSet;
}
namespace avx2 {
extern const InstructionSet kInstructionSet;
}
namespace avx512 {
extern const InstructionSet kInstructionSet;
}

constinit std::atomic<const InstructionSet*> chosen_instruction_set{nullptr};

std::vector<const InstructionSet*> usable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef TW_HAS_BASELINE
  sets.push_back(&baseline::kInstructionSet);
#endif
#ifdef __x86_64__
  __builtin_cpu_init();  // a static initialiser of the user's may get here before the runtime's own
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
#endif
#ifdef TW_HAS_AVX2
  sets.push_back(&avx2::kInstructionSet);
#endif
#ifdef TW_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kInstructionSet);
  }
#endif
  return sets;
}

const InstructionSet& find_instruction_set(std::string_view name) {
  const std::vector<const InstructionSet*> sets = usable_instruction_sets();
  if (sets.empty()) fail("this build has kernels only for another processor; configure it with -DTAPEWATCH_ISAS=all");
  if (name.empty()) return *sets.back();
  std::string names;
  for (const InstructionSet* set : sets) {
    if (name == set->name) return *set;
    names += (names.empty() ? "" : ", ") + std::string(set->name);
  }
  fail("TAPEWATCH_ISA is \"{}\", but this build on this processor runs only: {}", printable(name), names);
}

const InstructionSet& choose_instruction_set() {
  const char* name = std::getenv("TAPEWATCH_ISA");
  const InstructionSet& set = find_instruction_set(name != nullptr ? name : "");
  // Eigen keeps the cache sizes in a local static. Solving 1 x = 1 sets that up here. See core/locks.cpp.
  const std::lock_guard lock(mutex_of(Lock::Settings));
  const float one = 1;
  float x = 1;
  const int32_t pivot = 1;
  set.factors->float32.solve_lu(&one, 1, &pivot, &x, 1, false);
  chosen_instruction_set.store(&set, std::memory_order_relaxed);
  return set;
}

}  // namespace detail::cpu

std::string cpu::instruction_set(CallSite site) {
  const detail::Frame frame("instruction_set", site);
  return detail::cpu::kernels().name;
}

}  // namespace tapewatch
