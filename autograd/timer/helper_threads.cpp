// Note [Helper threads]
// A program may run forward on threads of its own, and backward on another. Under TAPEWATCH_PROFILE, a thread counts as
// a helper until it starts a backward pass. Helpers add the growth of their counters to one shared table. The first
// thread that starts a pass is the collector, and moves that table into its own counters at the end of each step.
#include <map>
#include <tuple>

#include "autograd/timer/timer.h"
#include "core/locks.h"

namespace tapewatch::detail {
namespace {

struct Handover {
  Origin origin;
  std::string shapes;
  Counters::Traits traits;
  Counts counts;
};

// The helper is null once it has ended, so that a thread for each task does not grow the table.
using HandoverKey = std::tuple<const Timer*, const char*, const char*, int32_t, uint16_t, uint8_t>;

struct Exchange {
  std::map<HandoverKey, Handover> table;
  std::weak_ptr<Timer> collector;

  void add(const Timer* helper, const Handover& more) {
    const Origin& at = more.origin;
    const auto [known, is_new] = table.try_emplace({helper, at.op, at.file, at.line, at.scope, at.shapes}, more);
    if (!is_new) known->second.counts += more.counts;
  }
};

// The caller holds Lock::Helpers. Never destroyed, because threads may end after the static destructors have run.
Exchange& exchange() {
  static auto* const only = new Exchange;
  return *only;
}

}  // namespace

void Timer::hand_over_ops(bool is_last) noexcept {
  // Helpers with small ops would contend for the lock. What they hold back is counted in the next step.
  constexpr uint64_t kLeastTicks = 100'000;
  if (!is_helper_ || (!is_last && last_switch_ - last_handover_ < kLeastTicks)) return;
  last_handover_ = last_switch_;
  if_memory_allows([&] {
    const std::lock_guard lock(mutex_of(Lock::Helpers));
    Exchange& shared = exchange();
    for (; !held_back_.empty(); held_back_.pop_back()) {
      Counters& own = *held_back_.back();
      if (own.counts.values == own.handed_over.values) continue;
      shared.add(this, {own.key.origin, own.shapes, own.traits, own.counts - own.handed_over});
      own.handed_over = own.counts;
    }
    for (auto entry = shared.table.begin(); is_last && entry != shared.table.end();) {
      const bool is_own = std::get<0>(entry->first) == this;
      if (is_own) shared.add(nullptr, entry->second);
      entry = is_own ? shared.table.erase(entry) : std::next(entry);
    }
  });
}

void Timer::stop_helping() {
  const std::lock_guard lock(mutex_of(Lock::Helpers));
  Exchange& shared = exchange();
  std::erase_if(shared.table, [&](const auto& entry) { return std::get<0>(entry.first) == this; });
  is_helper_ = false;
  is_collector_ = shared.collector.expired();
  if (is_collector_) shared.collector = weak_from_this();
}

void Timer::collect_ops() {
  if (!is_collector_) return;
  std::unique_lock lock(mutex_of(Lock::Helpers));
  const std::map<HandoverKey, Handover> table = std::exchange(exchange().table, {});
  lock.unlock();
  for (const auto& [key, handover] : table) {
    Counters& own = counters({handover.origin, nullptr, nullptr, Counters::Role::Forward});
    if (own.shapes_hash == 0) {
      own.shapes = handover.shapes;
      own.traits = handover.traits;
    }
    own.traits.is_from_helper = true;
    own.counts += handover.counts;
  }
}

}  // namespace tapewatch::detail
