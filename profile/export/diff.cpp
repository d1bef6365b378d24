// Tells the real changes between two profiles from noise.
#include "profile/export/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/frame.h"
#include "profile/analysis/rows.h"
#include "profile/analysis/statistics.h"
#include "profile/export/row_matching.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;

// A change is noise up to this factor times the sum of both spreads. For normal noise that is nearly three standard
// deviations of a single step.
constexpr double kSpreadsOfNoise = 2;

// The noise is taken within each kind of step, or two models that take turns would look like noise.
double noise_in(const std::vector<double>& samples, const Report& report) {
  std::map<int64_t, std::vector<double>> kinds;
  for (size_t step = 0; step < samples.size(); ++step)
    kinds[step < report.kind_of_step.size() ? report.kind_of_step[step] : 0].push_back(samples[step]);
  double total = 0;
  for (const auto& [kind, alike] : kinds) total += spread(alike) * static_cast<double>(alike.size());
  if (2 * kinds.size() >= samples.size()) return kSpreadsOfNoise * spread(samples);
  return kSpreadsOfNoise * total / static_cast<double>(samples.size());
}

// How many times as long backward may have taken for lack of cores: its thread had a core for only a share of the time,
// and may have done the work of all the others.
double slowdown_by_load(const Report& report) {
  constexpr double kLeastShare = 0.9;
  return report.core_share < kLeastShare ? report.threads / std::max(report.core_share, 0.01) : 1;
}

// A neighbour on the same core or cache slows real ops more than the reference work, which is a tight loop. So once
// that work is slower, forward's time shows by how much, up to the half of a core that a neighbour can take.
double slowdown_by_machine(const Report& before, const Report& after) {
  constexpr double kLeastRatio = 1.05, kMostRatio = 2;
  const double ratio = before.reference_us > 0 && after.reference_us > 0 ? after.reference_us / before.reference_us : 1;
  if (ratio < kLeastRatio || before.forward_ms == 0) return ratio;
  return std::max(ratio, std::min(after.forward_ms / before.forward_ms, kMostRatio));
}

// The counts of one row.
struct Counted {
  // Profiles from before forward's work was counted are compared by backward's alone.
  Counted(const Row* row, bool with_forward) {
    if (row == nullptr || !counts_work(row->op)) return;
    calls = static_cast<double>(row->calls + row->nodes);
    flops = row->flops + (with_forward ? row->forward_flops : 0);
    bytes = row->bytes + (with_forward ? row->forward_bytes : 0);
  }
  // Weighs the counts against each other, as microseconds on a typical core.
  double work() const { return 0.25 * calls + flops / 5e4 + bytes / 1e4; }

  double calls = 0, flops = 0, bytes = 0;
};

// A new row has no count to grow from, so it is measured against all rows of its op, or else against the whole step.
void compare_counts(std::vector<Change>& changes, const Report& before, const Report& after) {
  const auto counts_forward = [](const Report& report) {
    return std::ranges::any_of(report.rows, [](const Row& row) { return row.forward_bytes > 0; });
  };
  const bool with_forward = counts_forward(before) && counts_forward(after);
  std::map<std::string_view, double> op_work;
  double all_work = 0;
  for (const Row& row : before.rows) {
    op_work[row.op] += Counted(&row, with_forward).work();
    all_work += Counted(&row, with_forward).work();
  }
  for (Change& change : changes) {
    const Counted a(change.before, with_forward), b(change.after, with_forward);
    const double noise = std::hypot(change.before != nullptr ? change.before->count_noise : 0,
                                    change.after != nullptr ? change.after->count_noise : 0);
    if (std::abs(b.work() - a.work()) <=
        (noise + 1e-9) * (a.work() > 0 && b.work() > 0 ? a.work() : a.work() + b.work()))
      continue;
    change.added_work = b.work() - a.work();
    if (change.before == nullptr) {
      const double base = op_work[change.after->op] > 0 ? op_work[change.after->op] : all_work;
      std::tie(change.grown_count, change.growth) = std::pair("work", base > 0 ? b.work() / base : 0);
    }
    for (const auto& [name, count] :
         {std::pair("calls", &Counted::calls), {"FLOPs", &Counted::flops}, {"bytes", &Counted::bytes}}) {
      const double growth = a.*count > 0 ? b.*count / a.*count - 1 : 0;
      if (growth > change.growth + 1e-9) std::tie(change.grown_count, change.growth) = std::pair(name, growth);
    }
  }
}

void compare_times(Change& change, const Comparison& whole, const std::vector<double>& old_ms,
                   const std::vector<double>& new_ms) {
  const double least = change.before_ms * std::min(change.work_ratio, 1.0) * whole.least_slowdown;
  const double most = change.before_ms * std::max(change.work_ratio, 1.0) * whole.most_slowdown;
  change.expected_ms = std::clamp(change.after_ms, least, most);
  const double scale = change.before_ms > 0 ? change.expected_ms / change.before_ms : 0;
  change.noise_ms = noise_in(old_ms, whole.before) * scale + noise_in(new_ms, whole.after);
}

bool has_other_work(const Change& change) { return change.added_work != 0; }

std::string ratio_text(double ratio) {
  return ratio >= 2 || ratio <= 0.5 ? fmt::format("{:.3g}x", ratio) : fmt::format("{:+.0f}%", 100 * (ratio - 1));
}

// The change of time as it was measured, unless that is noise.
std::string verdict_of(const Change& change) {
  if (change.before == nullptr && change.after != nullptr) return "new";
  if (change.after == nullptr && change.before != nullptr) return "gone";
  if (change.before_ms == 0 || change.after_ms == 0) return "-";
  return change.is_beyond_noise() || has_other_work(change) ? ratio_text(change.after_ms / change.before_ms) : "noise";
}

std::string painted(const Change& change, const std::string& text, const Palette& palette) {
  const double excess = change.is_beyond_noise() ? change.excess_ms() : change.added_work;
  return excess == 0 ? palette.dim(text) : excess > 0 ? palette.bad(text) : palette.good(text);
}

std::string growth_text(const Change& change) {
  return fmt::format("{:.3g}x the {}", 1 + change.growth, change.grown_count);
}

std::string line_of(const Change& change, const Palette& palette) {
  constexpr size_t kPlace = 26, kNumbers = 31;
  const Row& row = change.after != nullptr ? *change.after : *change.before;
  const bool has_moved = change.before != nullptr && change.before->line != row.line;
  const std::string moved = has_moved ? fmt::format(" (was :{})", change.before->line) : "";
  std::string text = fmt::format(
      "{:>9} {:>9} {}  {}  {}{}\n", figure_or_dash(change.before_ms), figure_or_dash(change.after_ms),
      painted(change, fmt::format("{:>9}", verdict_of(change)), palette), padded(place_of(row, kPlace), kPlace),
      description_of(row, kLineWidth - kNumbers - kPlace - 2 - moved.size()), moved);
  if (!has_other_work(change) || change.before == nullptr || change.after == nullptr) return text;
  std::string work = change.growth > 0 ? growth_text(change) : "less work";
  if (change.is_beyond_noise() && change.work_ratio != 1 && change.before_ms > 0) {
    work = fmt::format("{:.3g}x the time for {:.3g}x the {}", change.after_ms / change.before_ms, change.work_ratio,
                       row.flops > 0 && change.before->flops > 0 ? "FLOPs" : "bytes");
  }
  if (change.before->shapes != row.shapes && !change.before->shapes.empty())
    work += "; was " + compact(change.before->shapes);
  return text + wrapped(std::string(kNumbers, ' ') + work, kNumbers);
}

std::string machine_of(const Report& report) {
  return report.device == "cpu" ? fmt::format("cpu with {} threads", report.threads) : printable(report.hardware);
}

std::string findings_only_in(const Report& report, const Report& other, const char* title) {
  std::string text;
  std::set<std::string> known;
  for (const Report::Finding& finding : other.warnings()) known.insert(finding.kind);
  for (const Report::Finding& finding : report.warnings()) {
    if (!known.contains(finding.kind))
      text +=
          wrapped(fmt::format("{}: {} {}", title, printable(finding.kind), place_text(finding.file, finding.line)), 2);
  }
  return text;
}

}  // namespace

Comparison::Comparison(const Report& old_report, const Report& new_report) : before(old_report), after(new_report) {
  if (before.grouped_by != after.grouped_by) fail("the two profiles are not grouped alike");
  if (before.backward_ms == 0 || after.backward_ms == 0)
    fail("the {} profile has no backward pass", before.backward_ms == 0 ? "first" : "second");
  const double speed = slowdown_by_machine(before, after);
  least_slowdown = std::min(speed, 1.0) / slowdown_by_load(before);
  most_slowdown = std::max(speed, 1.0) * slowdown_by_load(after);
  for (const auto& [old_row, new_row] : matching_rows(before, after)) rows.push_back({old_row, new_row});
  compare_counts(rows, before, after);
  for (Change& change : rows) {
    const Row none, &a = change.before != nullptr ? *change.before : none,
                    &b = change.after != nullptr ? *change.after : none;
    const bool by_flops = a.flops > 0 && b.flops > 0;
    if (has_other_work(change) && (by_flops || (a.bytes > 0 && b.bytes > 0)))
      change.work_ratio = by_flops ? b.flops / a.flops : b.bytes / a.bytes;
    change.before_ms = a.backward_ms;
    change.after_ms = b.backward_ms;
    compare_times(change, *this, a.step_backward_ms, b.step_backward_ms);
    total.added_work += change.added_work;
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Change& change) {
    const double by_work = has_other_work(change) ? std::abs(change.after_ms - change.before_ms) : 0;
    return std::pair(by_work + std::abs(change.excess_ms()), std::abs(change.added_work));
  });
  total.before_ms = before.backward_ms;
  total.after_ms = after.backward_ms;
  compare_times(total, *this, before.step_backward_ms, after.step_backward_ms);
}

std::vector<const Change*> Comparison::rows_grown_by(double percent) const {
  std::vector<const Change*> grown;
  for (const Change& change : rows) {
    if (total.added_work > 1e-6 && change.added_work > 0 && change.growth > percent / 100) grown.push_back(&change);
  }
  return grown;
}

bool Comparison::is_slower_by(double percent) const {
  return total.excess_ms() > total.noise_ms + total.expected_ms * percent / 100;
}

std::string Comparison::failure_at(double percent) const {
  const std::vector<const Change*> grown = rows_grown_by(percent);
  if (grown.empty()) return is_slower_by(percent) ? fmt::format("backward is more than {}% slower.", percent) : "";
  const Change& worst = **std::ranges::max_element(grown, {}, &Change::added_work);
  return fmt::format(
      "{} at {} {}{}.", printable(worst.after->op), place_text(worst.after->file, worst.after->line),
      worst.before != nullptr ? "has " + growth_text(worst) : "is new work",
      grown.size() > 1 ? fmt::format("; {} rows have grown by more than {}%", grown.size(), percent) : "");
}

std::string Comparison::text(bool all_rows, const Palette& palette) const {
  constexpr double kLeastShare = 0.005;
  constexpr size_t kMostRows = 20;
  std::string verdict = verdict_of(total);
  if (verdict == "noise") verdict = "within noise";
  if (std::abs(total.added_work) > 1e-6) verdict += total.added_work > 0 ? ", with more work" : ", with less work";
  std::string text = fmt::format("backward {} ms -> {} ms: {} | forward {} ms -> {} ms\n", figure(total.before_ms),
                                 figure(total.after_ms), painted(total, verdict, palette), figure(before.forward_ms),
                                 figure(after.forward_ms));
  if (most_slowdown > 1.1 || least_slowdown < 0.9) {
    text += fmt::format("The machine's load and speed explain times from {:.2g}x to {:.2g}x. The counts are exact.\n",
                        least_slowdown, most_slowdown);
  }
  if (machine_of(before) != machine_of(after))
    text += wrapped(fmt::format("The first ran on {}, the second on {}.", machine_of(before), machine_of(after)), 2);
  if (std::min(before.step_backward_ms.size(), after.step_backward_ms.size()) < 3)
    text += "With fewer than three warm steps, noise cannot be told from change.\n";

  size_t shown = 0;
  for (const Change& change : rows) {
    const double least_ms = kLeastShare * std::max(total.before_ms, total.after_ms);
    const bool is_slower_or_faster = change.is_beyond_noise() && std::abs(change.excess_ms()) >= least_ms;
    const bool matters = (is_slower_or_faster || has_other_work(change)) && shown < kMostRows;
    if (!matters && !all_rows) continue;
    if (shown++ == 0)
      text += palette.bold(fmt::format("{:>9} {:>9} {:>9}  {:<26}  op and gradient", "before ms", "after ms", "change",
                                       "where")) +
              "\n";
    text += line_of(change, palette);
  }
  if (shown < rows.size())
    text += fmt::format("{} of {} rows changed less, or within noise; --all lists them.\n", rows.size() - shown,
                        rows.size());
  return text + findings_only_in(after, before, "New warning") + findings_only_in(before, after, "Warning gone");
}

}  // namespace tapewatch::detail
