// A call site's file name lies in the caller's code, which dlclose may unmap while a node, a report or an error still
// refers to it. So names from outside the main program are copied, once each.
#pragma once

#include <cstdint>

namespace tapewatch::detail {

struct AddressRange {
  uintptr_t begin, size;
};
// Where the main program is mapped. Empty until static initialisation has reached it.
extern const AddressRange kMainProgram;

const char* interned_name(const char* file);

// The same text, at an address that stays valid until the process ends.
inline const char* lasting_name(const char* file) {
  if (reinterpret_cast<uintptr_t>(file) - kMainProgram.begin < kMainProgram.size) [[likely]]
    return file;
  return interned_name(file);
}

}  // namespace tapewatch::detail
