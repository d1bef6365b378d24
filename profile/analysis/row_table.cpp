#include "profile/analysis/row_table.h"

#include <cmath>
#include <string_view>
#include <tuple>

#include "profile/analysis/ceilings.h"
#include "profile/analysis/rows.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;
using Shares = std::map<uint8_t, RowTable::Share>;

// By text, because each source file that uses a header has its own copy of that header's name.
using CallKey = std::tuple<std::string_view, int, std::string_view, uint16_t, uint8_t>;
CallKey key_of(const Origin& origin) { return {origin.file, origin.line, origin.op, origin.scope, origin.order}; }

using ByShape = std::map<uint8_t, CountersSet>;
struct Call {
  Origin origin;
  ByShape forward, backward;
  std::map<std::string_view, ByShape> parts;
};

std::map<CallKey, Call> calls_in(const Sample& sample) {
  std::map<CallKey, Call> calls;
  const auto call_at = [&](const Origin& origin) -> Call& {
    return calls.try_emplace(key_of(origin), Call{origin, {}, {}, {}}).first->second;
  };
  for (const size_t counters : sample.forward()) {
    const Origin& origin = sample.label(counters).origin;
    call_at(origin).forward[origin.shapes].push_back(counters);
  }
  for (const size_t counters : sample.backward()) {
    const StepHistory::Label& label = sample.label(counters);
    const Origin& pass = sample.label(label.pass).origin;
    const Origin origin =
        label.role == Counters::Role::SumsInto ? Origin(kSumsOp, pass.site(), pass.scope) : label.origin;
    Call& call = call_at(origin);
    call.backward[origin.shapes].push_back(counters);
    call.parts[label.part != nullptr ? label.part : ""][origin.shapes].push_back(counters);
  }
  return calls;
}

CountersSet all_of(const Shares& shares, CountersSet RowTable::Share::*member) {
  CountersSet all;
  for (const auto& [shapes, share] : shares) all.insert(all.end(), (share.*member).begin(), (share.*member).end());
  return all;
}

bool ran_backward(const Row& row) { return row.host_backward_ms > 0 || mean(row.step_backward_ms) > 0; }

bool is_slower(const RowTable::Entry& a, const RowTable::Entry& b) { return sort_key(a.row) > sort_key(b.row); }

}  // namespace

RowTable::RowTable(const Sample& sample) : sample_(sample), row_of_counters_(sample.history().labels().size(), kNoRow) {
  const std::map<CallKey, Call> calls = calls_in(sample);
  for (const auto& [key, call] : calls) {
    // A node of higher order has the shapes of the call that it came from.
    CallKey first_order = key;
    std::get<4>(first_order) = 1;
    const auto source = calls.find(first_order);
    const auto entry_for = [&, &own = call](const char* part, const ByShape& backward) {
      Shares shares;
      for (const auto& [shapes, all_counters] : own.forward) shares[shapes].forward = all_counters;
      for (const auto& [shapes, all_counters] : backward) shares[shapes].backward = all_counters;
      for (auto& [shapes, share] : shares) {
        if (source != calls.end() && source->second.forward.contains(shapes))
          share.shapes = sample.label(source->second.forward.at(shapes)[0]).shapes;
      }
      return Entry{summarise(own.origin, part, shares), shares};
    };

    const auto first = std::ssize(entries_);
    for (const auto& [part, backward] : call.parts) {
      if (Entry entry = entry_for(part.data(), backward); ran_backward(entry.row)) entries_.push_back(std::move(entry));
    }
    if (std::ssize(entries_) == first) {
      if (Entry entry = entry_for("", {}); entry.row.forward_ms > 0) entries_.push_back(std::move(entry));
      continue;
    }
    Entry& slowest = *std::min_element(entries_.begin() + first, entries_.end(), is_slower);
    for (const auto& [shapes, all_counters] : call.backward) slowest.shares[shapes].saving = all_counters;
    slowest.row.saved_bytes = sample.typical(all_of(slowest.shares, &Share::saving), Count::SavedBytes);
  }

  std::ranges::stable_sort(entries_, is_slower);
  // From the last, so that an op's forward gets its slowest part.
  for (int64_t row = std::ssize(entries_) - 1; row >= 0; --row) {
    for (const auto member : {&Share::forward, &Share::backward}) {
      for (const size_t counters : all_of(entries_[row].shares, member)) row_of_counters_[counters] = row;
    }
  }
}

Row RowTable::summarise(const Origin& origin, const char* part, const Shares& shares) const {
  const CountersSet forward = all_of(shares, &Share::forward), backward = all_of(shares, &Share::backward);
  Row row;
  row.op = origin.op;
  row.part = part;
  row.file = origin.file;
  row.line = origin.line;
  row.scope = scope_path(origin.scope);
  row.order = origin.order;
  const auto time_of = [&](const auto& share) {
    return std::pair(mean(sample_.ms(share.second.backward)), mean(sample_.host_ms(share.second.forward)));
  };
  if (!shares.empty()) describe(row, std::ranges::max_element(shares, {}, time_of)->second);
  row.nodes = sample_.typical_count(backward, Count::Calls);
  row.calls = sample_.typical_count(forward, Count::Calls);
  if (row.calls == 0) row.calls = row.nodes;
  row.host_forward_ms = sample_.typical(sample_.host_ms(forward));
  row.host_backward_ms = sample_.typical(sample_.host_ms(backward));
  row.wait_ms = sample_.typical(sample_.host_ms(backward, Count::WaitTicks));
  row.forward_ms = sample_.typical(sample_.ms(forward));
  row.step_backward_ms = sample_.ms(backward);
  row.backward_ms = sample_.typical(row.step_backward_ms);
  row.flops = sample_.typical(backward, Count::Flops);
  row.bytes = sample_.typical(backward, Count::Bytes);
  row.first_forward_ms = sample_.first_ms(forward);
  row.first_backward_ms = sample_.first_ms(backward);
  return row;
}

void RowTable::describe(Row& row, const Share& share) const {
  const auto algorithm_in = [&](const CountersSet& all_counters, const std::string& otherwise) -> std::string {
    for (const size_t counters : all_counters) {
      if (const char* name = sample_.label(counters).traits.algorithm) return name;
    }
    return otherwise;
  };
  row.shapes = share.shapes;
  row.forward_algorithm = algorithm_in(share.forward, "");
  row.algorithm = algorithm_in(share.backward, row.part.empty() ? row.forward_algorithm : "");
}

// In proportion to the means: a shape that occurs in few steps would have a median of 0.
Row RowTable::part_of(const Entry& entry, const Share& share) const {
  const auto fraction = [&](CountersSet Share::*member, Count count) {
    const double all = sample_.mean_of(all_of(entry.shares, member), count);
    return all > 0 ? sample_.mean_of(share.*member, count) / all : 0;
  };
  const auto count_of = [](int64_t all, double part) {
    return std::max<int64_t>(std::llround(static_cast<double>(all) * part), part > 0 ? 1 : 0);
  };
  const Count time = sample_.on_device() ? Count::DeviceNanoseconds : Count::Ticks;
  Row row = entry.row;
  describe(row, share);
  row.nodes = count_of(row.nodes, fraction(&Share::backward, Count::Calls));
  row.calls = share.forward.empty() ? row.nodes : count_of(row.calls, fraction(&Share::forward, Count::Calls));
  row.forward_ms *= fraction(&Share::forward, time);
  row.backward_ms *= fraction(&Share::backward, time);
  row.host_forward_ms *= fraction(&Share::forward, Count::Ticks);
  row.host_backward_ms *= fraction(&Share::backward, Count::Ticks);
  row.wait_ms *= fraction(&Share::backward, Count::WaitTicks);
  row.flops *= fraction(&Share::backward, Count::Flops);
  row.bytes *= fraction(&Share::backward, Count::Bytes);
  row.saved_bytes *= fraction(&Share::saving, Count::SavedBytes);
  row.step_backward_ms = sample_.ms(share.backward);
  row.first_forward_ms = sample_.first_ms(share.forward);
  row.first_backward_ms = sample_.first_ms(share.backward);
  return row;
}

double roof_ms(const Sample& sample, const CountersSet& all_counters, const Report::Ceilings& ceilings) {
  double total = 0;
  for (const size_t counters : all_counters) {
    const auto mean_of = [&](Count count) { return sample.mean_of({counters}, count); };
    const StepHistory::Label& label = sample.label(counters);
    const bool ran_there = !sample.on_device() || mean_of(Count::DeviceNanoseconds) > 0;
    if (!ran_there || (is_overhead(label.origin.op) && label.origin.op != kSumsOp)) continue;
    const double runs = std::max(mean_of(Count::Calls), 1 / static_cast<double>(sample.steps().size()));
    total +=
        runs * roof_ms(ceilings, mean_of(Count::Flops) / runs, mean_of(Count::Bytes) / runs, label.traits.is_double);
  }
  return total;
}

double RowTable::largest_bytes() const {
  double largest = 0;
  for (const size_t counters : sample_.backward()) {
    const double runs = sample_.mean_of({counters}, Count::Calls);
    if (runs > 0) largest = std::max(largest, sample_.mean_of({counters}, Count::Bytes) / runs);
  }
  return largest;
}

std::vector<Row> RowTable::rows(const Report::Ceilings& ceilings) const {
  // From means to the row's own figures.
  const auto set_roof = [&](Row& row, const CountersSet& all_counters) {
    const double work = sample_.mean_of(all_counters, Count::Flops) + sample_.mean_of(all_counters, Count::Bytes);
    row.roof_ms = work > 0 ? roof_ms(sample_, all_counters, ceilings) * (row.flops + row.bytes) / work : 0;
  };
  std::vector<Row> result;
  for (const Entry& entry : entries_) {
    Row& row = result.emplace_back(entry.row);
    set_roof(row, all_of(entry.shares, &Share::backward));
    if (entry.shares.size() < 2) continue;
    for (const auto& [shapes, share] : entry.shares) {
      Row part = part_of(entry, share);
      if (part.calls == 0 && part.backward_ms == 0) continue;
      if (shapes == Timer::kOtherShapes) part.shapes = "others";
      set_roof(part, share.backward);
      row.by_shape.push_back(std::move(part));
    }
    if (row.by_shape.size() < 2) row.by_shape.clear();
    std::ranges::stable_sort(row.by_shape, std::greater(), &Row::backward_ms);
  }
  return result;
}

}  // namespace tapewatch::detail
