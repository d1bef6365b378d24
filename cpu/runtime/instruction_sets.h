// Chooses among the builds of the kernels. See Note [Instruction sets].
#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

// The instruction sets that this build contains and this processor supports, narrowest first.
std::vector<const InstructionSet*> usable_instruction_sets();

// The instruction set called `name`, or the widest if `name` is empty. Throws if it is unknown or cannot run here.
const InstructionSet& find_instruction_set(std::string_view name);

// Null until the first kernel runs. Tests set it.
extern constinit std::atomic<const InstructionSet*> chosen_instruction_set;
const InstructionSet& choose_instruction_set();

inline const InstructionSet& kernels() {
  const InstructionSet* chosen = chosen_instruction_set.load(std::memory_order_relaxed);
  return chosen != nullptr ? *chosen : choose_instruction_set();
}

}  // namespace tapewatch::detail::cpu
