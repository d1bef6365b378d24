// Joins counters by op, line, scope and part, and computes each row's figures.
#include "profile/analysis/row_table.h"

#include <cmath>
#include <string_view>
#include <tuple>

#include "profile/analysis/ceilings.h"
#include "profile/analysis/rows.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;
using ShapeGroups = std::map<uint8_t, RowTable::ShapeGroup>;

// Compares names as text, because each source file that uses a header has its own copy of that header's name.
using CallKey = std::tuple<std::string_view, int, std::string_view, uint16_t, uint8_t>;
CallKey key_of(const Origin& origin) { return {origin.file, origin.line, origin.op, origin.scope, origin.order}; }

using ByShape = std::map<uint8_t, CountersSet>;
struct ForwardCall {
  Origin origin;
  ByShape forward, backward;
  std::map<std::string_view, ByShape> parts;
};

std::map<CallKey, ForwardCall> calls_in(const Sample& sample) {
  std::map<CallKey, ForwardCall> calls;
  const auto call_at = [&](const Origin& origin) -> ForwardCall& {
    return calls.try_emplace(key_of(origin), ForwardCall{origin, {}, {}, {}}).first->second;
  };
  for (const size_t counters : sample.forward()) {
    const Origin& origin = sample.label(counters).origin;
    call_at(origin).forward[origin.shapes].push_back(counters);
  }
  for (const size_t counters : sample.backward()) {
    const StepHistory::Label& label = sample.label(counters);
    const bool is_sum = Counters::is_sum(label.role);
    const Origin origin = is_sum ? Origin(kSumsOp, label.origin.site(), label.origin.scope) : label.origin;
    ForwardCall& call = call_at(origin);
    call.backward[origin.shapes].push_back(counters);
    call.parts[label.part != nullptr && !is_sum ? label.part : ""][origin.shapes].push_back(counters);
  }
  return calls;
}

CountersSet all_of(const ShapeGroups& groups, CountersSet RowTable::ShapeGroup::*member) {
  CountersSet all;
  for (const auto& [shapes, group] : groups) all.insert(all.end(), (group.*member).begin(), (group.*member).end());
  return all;
}

bool ran_backward(const Row& row) { return row.host_backward_ms > 0 || mean(row.step_backward_ms) > 0; }

bool is_slower(const RowTable::Entry& a, const RowTable::Entry& b) { return sort_key(a.row) > sort_key(b.row); }

}  // namespace

RowTable::RowTable(const Sample& sample) : sample_(sample), row_of_counters_(sample.history().labels().size(), kNoRow) {
  const std::map<CallKey, ForwardCall> calls = calls_in(sample);
  for (const auto& [key, call] : calls) {
    // A node of higher order has the shapes of the call that it came from.
    CallKey first_order = key;
    std::get<4>(first_order) = 1;
    const auto source = calls.find(first_order);
    const auto entry_for = [&, &own = call](const char* part, const ByShape& backward) {
      ShapeGroups groups;
      for (const auto& [shapes, set] : own.forward) groups[shapes].forward = set;
      for (const auto& [shapes, set] : backward) groups[shapes].backward = set;
      for (auto& [shapes, group] : groups) {
        if (source != calls.end() && source->second.forward.contains(shapes))
          group.shapes = sample.label(source->second.forward.at(shapes)[0]).shapes;
      }
      return Entry{summarise(own.origin, part, groups), groups};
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
    for (const auto& [shapes, set] : call.backward) slowest.groups[shapes].saved = set;
    slowest.row.saved_bytes = sample.typical(all_of(slowest.groups, &ShapeGroup::saved), Count::SavedBytes);
  }

  std::ranges::stable_sort(entries_, is_slower);
  // In reverse, so that an op's forward counters end up on the row of its slowest part.
  for (int64_t row = std::ssize(entries_) - 1; row >= 0; --row) {
    for (const auto member : {&ShapeGroup::forward, &ShapeGroup::backward}) {
      for (const size_t counters : all_of(entries_[row].groups, member)) row_of_counters_[counters] = row;
    }
  }
}

Row RowTable::summarise(const Origin& origin, const char* part, const ShapeGroups& groups) const {
  const CountersSet forward = all_of(groups, &ShapeGroup::forward), backward = all_of(groups, &ShapeGroup::backward);
  Row row;
  row.op = origin.op;
  row.part = part;
  row.file = origin.file;
  row.line = origin.line;
  row.scope = scope_path(origin.scope);
  row.order = origin.order;
  const auto time_of = [&](const auto& group) {
    return std::pair(mean(sample_.ms(group.second.backward)), mean(sample_.host_ms(group.second.forward)));
  };
  if (!groups.empty()) describe(row, std::ranges::max_element(groups, {}, time_of)->second);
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
  row.forward_flops = sample_.typical(forward, Count::Flops);
  row.forward_bytes = sample_.typical(forward, Count::Bytes);
  for (const CountersSet* set : {&forward, &backward}) {
    for (const Count count : {Count::Calls, Count::Flops, Count::Bytes})
      row.count_noise = std::max(row.count_noise, sample_.noise_of(sample_.series(*set, count)));
  }
  row.first_forward_ms = sample_.first_ms(forward);
  row.first_backward_ms = sample_.first_ms(backward);
  return row;
}

void RowTable::describe(Row& row, const ShapeGroup& group) const {
  const auto algorithm_in = [&](const CountersSet& set, const std::string& otherwise) -> std::string {
    for (const size_t counters : set) {
      if (sample_.label(counters).traits.is_shared) return "fused";
      if (const char* name = sample_.label(counters).traits.algorithm) return name;
    }
    return otherwise;
  };
  row.shapes = group.shapes;
  // A grad function knows its result's dtype, which for a cast or a lookup is not that of the operands.
  if (!is_overhead(row) && !group.backward.empty()) {
    row.dtype = to_text(sample_.label(group.backward[0]).traits.result_dtype);
  } else if (!group.forward.empty()) {
    if (const std::optional<ScalarType>& dtype = sample_.label(group.forward[0]).traits.dtype)
      row.dtype = to_text(*dtype);
  }
  row.forward_algorithm = algorithm_in(group.forward, "");
  row.algorithm = algorithm_in(group.backward, row.part.empty() ? row.forward_algorithm : "");
}

// The part of a row that has one shape. It is split in proportion to means, as a rare shape would have a median of 0.
Row RowTable::row_for_shape(const Entry& entry, const ShapeGroup& group) const {
  const auto fraction = [&](CountersSet ShapeGroup::*member, Count count) {
    const double all = sample_.mean_of(all_of(entry.groups, member), count);
    return all > 0 ? sample_.mean_of(group.*member, count) / all : 0;
  };
  const auto count_of = [](int64_t all, double part) {
    return std::max<int64_t>(std::llround(static_cast<double>(all) * part), part > 0 ? 1 : 0);
  };
  const Count time = sample_.time_count();
  Row row = entry.row;
  describe(row, group);
  row.nodes = count_of(row.nodes, fraction(&ShapeGroup::backward, Count::Calls));
  row.calls = group.forward.empty() ? row.nodes : count_of(row.calls, fraction(&ShapeGroup::forward, Count::Calls));
  row.forward_ms *= fraction(&ShapeGroup::forward, time);
  row.backward_ms *= fraction(&ShapeGroup::backward, time);
  row.host_forward_ms *= fraction(&ShapeGroup::forward, Count::Ticks);
  row.host_backward_ms *= fraction(&ShapeGroup::backward, Count::Ticks);
  row.wait_ms *= fraction(&ShapeGroup::backward, Count::WaitTicks);
  row.flops *= fraction(&ShapeGroup::backward, Count::Flops);
  row.bytes *= fraction(&ShapeGroup::backward, Count::Bytes);
  row.forward_flops *= fraction(&ShapeGroup::forward, Count::Flops);
  row.forward_bytes *= fraction(&ShapeGroup::forward, Count::Bytes);
  row.saved_bytes *= fraction(&ShapeGroup::saved, Count::SavedBytes);
  row.step_backward_ms = sample_.ms(group.backward);
  row.first_forward_ms = sample_.first_ms(group.forward);
  row.first_backward_ms = sample_.first_ms(group.backward);
  return row;
}

double roof_ms(const Sample& sample, const CountersSet& set, const Report::Ceilings& ceilings) {
  double total = 0;
  for (const size_t counters : set) {
    const auto mean_of = [&](Count count) { return sample.mean_of({counters}, count); };
    const StepHistory::Label& label = sample.label(counters);
    const bool ran_there = !sample.on_device() || mean_of(Count::DeviceNanoseconds) > 0;
    if (!ran_there || !counts_work(label.origin.op)) continue;
    const double calls = std::max(mean_of(Count::Calls), 1 / static_cast<double>(sample.steps().size()));
    // FLOPs are counted for the direct method, of whose 36 products Winograd's needs 16.
    const bool is_winograd =
        label.traits.algorithm != nullptr && label.traits.algorithm == std::string_view("winograd");
    const double flops = mean_of(Count::Flops) * (is_winograd ? 16.0 / 36 : 1);
    total += calls * roof_ms(ceilings, flops / calls, mean_of(Count::Bytes) / calls, label.traits.result_dtype);
  }
  return total;
}

double RowTable::largest_bytes() const {
  double largest = 0;
  for (const size_t counters : sample_.backward()) {
    const double calls = sample_.mean_of({counters}, Count::Calls);
    if (calls > 0) largest = std::max(largest, sample_.mean_of({counters}, Count::Bytes) / calls);
  }
  return largest;
}

std::vector<Row> RowTable::rows(const Report::Ceilings& ceilings) const {
  // roof_ms() works on means, so it is rescaled to the row's own FLOPs and bytes, which are medians.
  const auto set_roof = [&](Row& row, const CountersSet& set) {
    const double work = sample_.mean_of(set, Count::Flops) + sample_.mean_of(set, Count::Bytes);
    row.roof_ms = work > 0 ? roof_ms(sample_, set, ceilings) * (row.flops + row.bytes) / work : 0;
    // A sum in place reads two arrays and writes one, which some cores do faster than the ceiling's one and one.
    if (row.op == kSumsOp) row.roof_ms = std::min(row.roof_ms, row.backward_ms);
  };
  std::vector<Row> result;
  for (const Entry& entry : entries_) {
    Row& row = result.emplace_back(entry.row);
    set_roof(row, all_of(entry.groups, &ShapeGroup::backward));
    if (entry.groups.size() < 2) continue;
    for (const auto& [shapes, group] : entry.groups) {
      Row part = row_for_shape(entry, group);
      if (part.calls == 0 && part.backward_ms == 0) continue;
      if (shapes == Timer::kOtherShapes) part.shapes = "others";
      set_roof(part, group.backward);
      row.by_shape.push_back(std::move(part));
    }
    if (row.by_shape.size() < 2) row.by_shape.clear();
    std::ranges::stable_sort(row.by_shape, std::greater(), &Row::backward_ms);
  }
  return result;
}

}  // namespace tapewatch::detail
