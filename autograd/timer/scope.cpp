// Scopes are numbered for the whole process, because a node can outlive both its Scope and its thread.
#include <map>
#include <vector>

#include "autograd/timer/counters.h"
#include "core/locks.h"
#include "tapewatch/profiler.h"

namespace tapewatch {
namespace detail {
namespace {

// Names with a step number in them would otherwise grow the table, and the report, without end.
constexpr size_t kMostScopes = 4096;
constexpr uint16_t kOverflow = 1;

struct ScopeEntry {
  std::string path;
  std::map<std::string, uint16_t, std::less<>> inner;
};

// Lock::Scopes guards it. Never destroyed, because a report may be printed at exit.
std::vector<ScopeEntry>& scope_table() {
  static auto* const table = new std::vector<ScopeEntry>{{"", {}}, {"(other)", {}}};
  return *table;
}
[[maybe_unused]] const auto& scopes_at_load = scope_table();  // see core/locks.cpp

uint16_t enter_scope(uint16_t outer, std::string_view name) {
  std::vector<ScopeEntry>& scopes = scope_table();
  const std::lock_guard lock(mutex_of(Lock::Scopes));
  const auto found = scopes[outer].inner.find(name);
  if (found != scopes[outer].inner.end()) return found->second;
  if (scopes.size() >= kMostScopes || outer == kOverflow) return kOverflow;
  const auto scope = static_cast<uint16_t>(scopes.size());
  scopes.push_back({(outer == 0 ? "" : scopes[outer].path + "/") + std::string(name), {}});
  scopes[outer].inner.emplace(name, scope);
  return scope;
}

}  // namespace

std::string scope_path(uint16_t scope) {
  const std::lock_guard lock(mutex_of(Lock::Scopes));
  return scope_table()[scope].path;
}

}  // namespace detail

Scope::Scope(std::string_view name) : outer_(detail::tape.scope) {
  detail::tape.scope = detail::enter_scope(detail::tape.scope, name);
}

Scope::~Scope() { detail::tape.scope = static_cast<uint16_t>(outer_); }

}  // namespace tapewatch
