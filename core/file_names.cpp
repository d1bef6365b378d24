// Finds the main program's address range, and interns file names from outside it.
#include "core/file_names.h"

#include <link.h>

#include <array>
#include <cstring>
#include <set>
#include <string>

#include "core/locks.h"

namespace tapewatch::detail {
namespace {

// The loader lists the main program first, and its segments by address.
AddressRange find_main_program() noexcept {
  const auto read_first = [](dl_phdr_info* program, size_t /*size*/, void* result) {
    AddressRange& range = *static_cast<AddressRange*>(result);
    for (int i = 0; i < program->dlpi_phnum; ++i) {
      const auto& segment = program->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD) continue;
      if (range.size == 0) range.begin = program->dlpi_addr + segment.p_vaddr;
      range.size = program->dlpi_addr + segment.p_vaddr + segment.p_memsz - range.begin;
    }
    return 1;
  };
  AddressRange range{};
  dl_iterate_phdr(read_first, &range);
  return range;
}

}  // namespace

const AddressRange kMainProgram = find_main_program();

const char* interned_name(const char* file) {
  // The text is compared, because the next plug-in may have another name at the same address.
  static constinit thread_local std::array<const char*, 31> recent{};
  const char*& name = recent[reinterpret_cast<uintptr_t>(file) % recent.size()];
  if (name != nullptr && std::strcmp(name, file) == 0) return name;
  const std::lock_guard lock(mutex_of(Lock::FileNames));
  static auto* const names = new std::set<std::string>;  // never destroyed, because a report may be made at exit
  return name = names->emplace(file).first->c_str();
}

}  // namespace tapewatch::detail
