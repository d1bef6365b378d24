// Runs the timer's book-keeping in places where nothing may throw.
#pragma once

#include <exception>

namespace tapewatch::detail {

// Returns false if the action threw, as it does without memory. Only a measurement is then lost.
template <class Action>
bool if_memory_allows(const Action& action) noexcept {
  try {
    action();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace tapewatch::detail
