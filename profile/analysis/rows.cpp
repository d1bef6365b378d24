// Sums and groups of a report's rows.
#include "profile/analysis/rows.h"

#include <algorithm>
#include <set>
#include <span>

#include "autograd/timer/counters.h"
#include "core/frame.h"

namespace tapewatch {
namespace detail {

bool is_overhead(std::string_view op) {
  return op == kEngineOp || op == kSumsOp || op == kIdleOp || op == kSetupOp || op == kAllocatorOp || op == kAnomalyOp;
}

bool counts_work(std::string_view op) { return !is_overhead(op) || op == kSumsOp || op == kAnomalyOp; }

std::optional<GroupBy> usual_grouping(const Report& report) {
  if (report.grouped_by || report.rows.size() <= kUsualRows + 1) return std::nullopt;
  for (const GroupBy key : {GroupBy::Layer, GroupBy::Line}) {
    const std::vector<Report::Row> rows = report.grouped(key).rows;
    double shown = 0, all = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      all += rows[i].backward_ms;
      if (i < kUsualRows) shown = all;
    }
    if (shown >= 0.8 * all) return rows.size() < report.rows.size() ? std::optional(key) : std::nullopt;
  }
  return GroupBy::Op;
}

bool is_same_file(std::string_view path, std::string_view end) {
  if (!path.ends_with(end)) return false;
  path.remove_suffix(end.size());
  return path.empty() || path.ends_with('/') || path.ends_with('\\');
}

}  // namespace detail

namespace {

using namespace detail;
using Row = Report::Row;
using Rows = std::vector<const Row*>;

// The scope with "*" for each number.
std::string without_numbers(std::string_view scope) {
  std::string text;
  for (const char letter : scope) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !text.ends_with('*')) text += is_digit ? '*' : letter;
  }
  return text;
}

// Adds up rows, counting each op's forward once. `members` is not empty, and has the slowest first.
Row sum_of(const Rows& members, bool is_split_by_shape = false) {
  const auto common = [&](auto member) {
    const bool is_same =
        std::ranges::all_of(members, [&](const Row* row) { return row->*member == members[0]->*member; });
    return is_same ? members[0]->*member : std::remove_cvref_t<decltype(members[0]->*member)>();
  };
  Row sum;
  sum.file = common(&Row::file);
  sum.line = sum.file.empty() ? 0 : common(&Row::line);
  sum.scope = common(&Row::scope);
  const std::string layer = without_numbers(members[0]->scope);
  if (sum.scope.empty() &&
      std::ranges::all_of(members, [&](const Row* row) { return without_numbers(row->scope) == layer; }))
    sum.scope = layer;
  sum.order = common(&Row::order);
  sum.dtype = common(&Row::dtype);
  const bool is_one_op = !common(&Row::op).empty();
  if (is_one_op) {
    sum.part = common(&Row::part);
    sum.shapes = common(&Row::shapes);
    sum.algorithm = common(&Row::algorithm);
    sum.forward_algorithm = common(&Row::forward_algorithm);
  }
  std::set<std::string_view> ops;
  std::set<std::pair<CallId, std::string_view>> calls;
  for (const Row* row : members) {
    // The sums into a result belong to the op that made it.
    const bool is_named = row->op != kSumsOp || is_one_op;
    if (is_named && ops.insert(row->op).second) sum.op += (sum.op.empty() ? "" : ", ") + row->op;
    if (sum.layout.empty()) sum.layout = row->layout;
    if (row->dtype == "float64") sum.dtype = row->dtype;
    sum.count_noise = std::max(sum.count_noise, row->count_noise);
    sum.nodes += row->nodes;
    for (const auto member : {&Row::backward_ms, &Row::host_backward_ms, &Row::wait_ms, &Row::first_backward_ms,
                              &Row::flops, &Row::bytes, &Row::roof_ms, &Row::saved_bytes}) {
      sum.*member += row->*member;
    }
    sum.step_backward_ms.resize(std::max(sum.step_backward_ms.size(), row->step_backward_ms.size()));
    for (size_t step = 0; step < row->step_backward_ms.size(); ++step)
      sum.step_backward_ms[step] += row->step_backward_ms[step];
    const std::string_view shapes = is_split_by_shape ? row->shapes : std::string_view();
    if (!calls.emplace(call_id(*row), shapes).second) continue;
    sum.calls += is_named ? row->calls : 0;
    for (const auto member :
         {&Row::forward_ms, &Row::host_forward_ms, &Row::first_forward_ms, &Row::forward_flops, &Row::forward_bytes})
      sum.*member += row->*member;
  }
  return sum;
}

bool matches(const Row& row, const RowFilter& filter) {
  const auto allows = [](const auto& wanted, const auto& value) { return !wanted || *wanted == value; };
  return allows(filter.op, row.op) && allows(filter.part, row.part) && allows(filter.line, row.line) &&
         allows(filter.order, row.order) && (!filter.file || is_same_file(row.file, *filter.file)) &&
         (allows(filter.scope, row.scope) || row.scope.starts_with(*filter.scope + "/"));
}

std::tuple<std::string_view, int, std::string_view, std::string_view, std::string, int> key_of(const Row& row,
                                                                                               GroupBy key) {
  switch (key) {
    case GroupBy::Line: return {row.file, row.line, "", "", "", 0};
    case GroupBy::Op: return {"", 0, row.op, "", "", 0};
    case GroupBy::Scope: return {"", 0, "", "", row.scope, 0};
    case GroupBy::Shape: return {"", 0, row.op, row.shapes, "", 0};
    case GroupBy::Layer: return {row.file, row.line, row.op, row.part, without_numbers(row.scope), row.order};
  }
  fail("there is no such GroupBy");
}

}  // namespace

double Row::roof_share() const { return backward_ms > 0 ? roof_ms / backward_ms : 0; }
bool Row::is_above_roofline() const { return roof_share() > kRoofTolerance; }

Row Report::total(const RowFilter& filter, CallSite site) const {
  const Frame frame("total", site);
  Rows members;
  for (const Row& row : rows) {
    if (matches(row, filter)) members.push_back(&row);
  }
  if (members.empty()) fail("none of the report's {} rows matches the filter", rows.size());
  return members.size() == 1 ? *members[0] : sum_of(members);
}

Report Report::grouped(GroupBy key, CallSite site) const {
  const Frame frame("grouped", site);
  if (grouped_by == key) return *this;
  if (grouped_by) fail("the report is grouped by {} already", kGroupNames[static_cast<size_t>(*grouped_by)]);
  struct Group {
    Rows members;
    std::vector<size_t> sources;
    Row sum;
  };
  std::map<decltype(key_of({}, key)), Group> by_key;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    const bool splits = key == GroupBy::Shape && !row.by_shape.empty();
    by_key[key_of(splits ? row.by_shape[0] : row, key)].sources.push_back(index);
    for (const Row& member : splits ? std::span(row.by_shape) : std::span(&row, 1))
      by_key[key_of(member, key)].members.push_back(&member);
  }
  std::vector<Group*> groups;
  for (auto& [name, group] : by_key) {
    group.sum = sum_of(group.members, key == GroupBy::Shape);
    groups.push_back(&group);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group* group) { return sort_key(group->sum); });

  Report result = *this;
  result.grouped_by = key;
  result.rows.clear();
  std::vector<size_t> group_of(rows.size());
  for (Group* group : groups) {
    for (const size_t source : group->sources) group_of[source] = result.rows.size();
    result.rows.push_back(std::move(group->sum));
  }
  for (Finding& found : result.findings) {
    std::set<size_t> moved;
    for (const size_t row : found.rows) moved.insert(group_of.at(row));
    found.rows.assign(moved.begin(), moved.end());
  }
  for (Event& event : result.events) {
    if (event.kind != Event::Kind::Pass && event.index >= 0)
      event.index = static_cast<int64_t>(group_of.at(event.index));
  }
  return result;
}

}  // namespace tapewatch
