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

class ScopeTable {
 public:
  uint16_t enter(uint16_t outer, std::string_view name) {
    const std::lock_guard lock(mutex_of(Lock::Scopes));
    const auto found = scopes_[outer].inner.find(name);
    if (found != scopes_[outer].inner.end()) return found->second;
    if (scopes_.size() >= kMostScopes || outer == kOverflow) return kOverflow;
    const auto scope = static_cast<uint16_t>(scopes_.size());
    scopes_.push_back({(outer == 0 ? "" : scopes_[outer].path + "/") + std::string(name), {}});
    scopes_[outer].inner.emplace(name, scope);
    return scope;
  }

  std::string path(uint16_t scope) {
    const std::lock_guard lock(mutex_of(Lock::Scopes));
    return scopes_[scope].path;
  }

 private:
  struct Entry {
    std::string path;
    std::map<std::string, uint16_t, std::less<>> inner;
  };
  std::vector<Entry> scopes_ = {{"", {}}, {"(other)", {}}};
};

// Never destroyed, because a report may be printed at exit.
ScopeTable& scope_table() {
  static auto* const table = new ScopeTable;
  return *table;
}
[[maybe_unused]] const ScopeTable& scopes_at_load = scope_table();  // see core/locks.cpp

}  // namespace

std::string scope_path(uint16_t scope) { return scope_table().path(scope); }

}  // namespace detail

Scope::Scope(std::string_view name) : outer_(detail::tape.scope) {
  detail::tape.scope = detail::scope_table().enter(detail::tape.scope, name);
}

Scope::~Scope() { detail::tape.scope = static_cast<uint16_t>(outer_); }

}  // namespace tapewatch
