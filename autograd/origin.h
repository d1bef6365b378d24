#pragma once

#include <cstdint>
#include <string>

#include "core/file_names.h"
#include "tapewatch/call_site.h"

namespace tapewatch::detail {

// The user's call that a node or a row of the report belongs to.
struct Origin {
  Origin() = default;
  Origin(const char* name, CallSite site, uint16_t in_scope)
      : op(name), file(lasting_name(site.file())), line(site.line()), scope(in_scope), order(1), shapes(0) {}
  CallSite site() const { return CallSite::here(file, line); }
  bool operator==(const Origin&) const = default;

  const char* op;
  const char* file;
  int32_t line;
  uint16_t scope;  // 0 outside any Scope
  uint8_t order;   // 2 for a node recorded by the backward of an ordinary one, and so on
  uint8_t shapes;  // the timer's number for the operands' shapes, among those of this line
};

// "outer/inner", as the user wrote the names.
std::string scope_path(uint16_t scope);

}  // namespace tapewatch::detail
