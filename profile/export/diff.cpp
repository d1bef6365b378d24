// Matches the rows of two profiles, and tells real changes from noise.
#include "profile/export/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "core/frame.h"
#include "profile/analysis/statistics.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;
using Rows = std::vector<const Row*>;

// A change is noise up to this factor times the sum of both spreads. For normal noise that is nearly three standard
// deviations of a single step.
constexpr double kSpreadsOfNoise = 2;

// Two checkouts have different folders, so a file is named by the shortest suffix of its path that is unique.
class FileNames {
 public:
  FileNames(const Report& a, const Report& b) {
    constexpr int kMostNames = 8;
    for (const Report* report : {&a, &b}) {
      std::map<std::string_view, std::set<std::string_view>> namesakes;
      for (const Row& row : report->rows) namesakes[name_in(row.file, 1)].insert(row.file);
      for (const auto& [name, paths] : namesakes) {
        int& count = counts_.try_emplace(name, 1).first->second;
        for (; count < kMostNames; ++count) {
          std::set<std::string_view> ends;
          for (const std::string_view path : paths) ends.insert(name_in(path, count));
          if (ends.size() == paths.size()) break;
        }
      }
    }
  }
  std::string_view of(std::string_view path) const { return name_in(path, counts_.at(name_in(path, 1))); }

 private:
  static std::string_view name_in(std::string_view path, int count) {
    size_t start = path.size();
    for (; count > 0 && start != std::string_view::npos && start > 0; --count)
      start = path.find_last_of("/\\", start - 1);
    const std::string_view end = start == std::string_view::npos ? path : path.substr(start);
    return end.substr(std::min(end.find_first_not_of("/\\"), end.size()));
  }
  std::map<std::string_view, int> counts_;
};

// The row's source text without white space, which a formatter may change. Empty if unknown.
std::string source_of(const Report& report, const Row& row) {
  const auto file = report.sources.find(row.file);
  if (file == report.sources.end() || !file->second.contains(row.line)) return "";
  std::string text = file->second.at(row.line);
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\t'; });
  return text;
}

// Pairs the rows of one op in one file and scope.
class Matcher {
 public:
  Matcher(const Report& before, const Report& after, std::vector<Change>& changes)
      : before_(before), after_(after), changes_(changes) {}

  void match(Rows olds, Rows news) {
    for (Rows* rows : {&olds, &news}) std::ranges::stable_sort(*rows, {}, &Row::line);
    match_by_text(olds, news);
    match_in_order(olds, news);
  }

 private:
  // Pairs the rows whose source text occurs once on each side, however far they have moved.
  void match_by_text(Rows& olds, Rows& news) {
    std::map<std::string, std::pair<Rows, Rows>> texts;
    for (const Row* row : olds) texts[source_of(before_, *row)].first.push_back(row);
    for (const Row* row : news) texts[source_of(after_, *row)].second.push_back(row);
    std::set<const Row*> matched;
    for (const auto& [text, sides] : texts) {
      if (text.empty() || sides.first.size() != 1 || sides.second.size() != 1) continue;
      changes_.push_back({sides.first[0], sides.second[0]});
      matched.insert({sides.first[0], sides.second[0]});
    }
    for (Rows* rows : {&olds, &news}) std::erase_if(*rows, [&](const Row* row) { return matched.contains(row); });
  }

  // Pairs the remaining rows in order of their lines, by sequence alignment (Needleman-Wunsch) on a likeness score.
  void match_in_order(const Rows& olds, const Rows& news) {
    constexpr size_t kMostCells = 1 << 24;
    if (olds.size() * news.size() > kMostCells)
      fail("one op has {} rows in one file, which is too many to match", olds.size());
    const auto likeness = [&](size_t i, size_t j) {
      const Row &a = *olds[i], &b = *news[j];
      const double times = std::min(a.backward_ms, b.backward_ms) / std::max({a.backward_ms, b.backward_ms, 1e-9});
      return static_cast<float>(1 + (a.shapes == b.shapes ? 2 : 0) + (a.calls == b.calls ? 0.5 : 0) + 0.5 * times +
                                0.25 / (1 + std::abs(static_cast<double>(a.line) - b.line)));
    };
    std::vector best(olds.size() + 1, std::vector<float>(news.size() + 1));
    for (size_t i = olds.size(); i-- > 0;) {
      for (size_t j = news.size(); j-- > 0;)
        best[i][j] = std::max({best[i + 1][j + 1] + likeness(i, j), best[i + 1][j], best[i][j + 1]});
    }
    for (size_t i = 0, j = 0; i < olds.size() || j < news.size();) {
      const bool skips_old = i < olds.size() && (j == news.size() || best[i][j] == best[i + 1][j]);
      const bool skips_new = !skips_old && (i == olds.size() || best[i][j] == best[i][j + 1]);
      changes_.push_back({skips_new ? nullptr : olds[i++], skips_old ? nullptr : news[j++]});
    }
  }

  const Report &before_, &after_;
  std::vector<Change>& changes_;
};

std::set<std::string> shapes_in(const Row& row) {
  std::set<std::string> shapes = {row.shapes};
  for (const Row& shape_row : row.by_shape) shapes.insert(shape_row.shapes);
  return shapes;
}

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

void weigh(Change& change, const Report& before, const Report& after) {
  const Row none, &a = change.before != nullptr ? *change.before : none,
                  &b = change.after != nullptr ? *change.after : none;
  // Gradient sums and grouped rows name no shapes. With the same calls, other counts must come from other shapes.
  const bool shapes_differ = a.shapes.empty() && b.shapes.empty() ? a.calls == b.calls : shapes_in(a) != shapes_in(b);
  if (shapes_differ && a.flops > 0 && b.flops > 0) {
    change.work_ratio = b.flops / a.flops;
  } else if (shapes_differ && a.bytes > 0 && b.bytes > 0) {
    change.work_ratio = b.bytes / a.bytes;
  }
  change.before_ms = a.backward_ms;
  change.after_ms = b.backward_ms;
  const auto [least, most] = std::minmax({a.backward_ms, a.backward_ms * change.work_ratio});
  change.expected_ms = std::clamp(b.backward_ms, least, most);
  const double scale = a.backward_ms > 0 ? change.expected_ms / a.backward_ms : 0;
  change.noise_ms = noise_in(a.step_backward_ms, before) * scale + noise_in(b.step_backward_ms, after);
}

bool has_other_work(const Change& change) { return std::abs(change.work_ratio - 1) > 1e-3 && change.before_ms > 0; }

std::string ratio_text(double ratio) {
  return ratio >= 2 || ratio <= 0.5 ? fmt::format("{:.3g}x", ratio) : fmt::format("{:+.0f}%", 100 * (ratio - 1));
}

std::string verdict_of(const Change& change) {
  if (change.before_ms == 0 || change.after_ms == 0) return change.after_ms > 0 ? "new" : "gone";
  return change.is_beyond_noise() ? ratio_text(change.after_ms / change.expected_ms)
         : has_other_work(change) ? "expected"
                                  : "noise";
}

std::string painted(const Change& change, const std::string& text, const Palette& palette) {
  return !change.is_beyond_noise() ? palette.dim(text)
         : change.excess_ms() > 0  ? palette.bad(text)
                                   : palette.good(text);
}

std::string work_text(const Change& change, const char* unit) {
  return fmt::format("{:.3g}x the time for {:.3g}x the {}", change.after_ms / change.before_ms, change.work_ratio,
                     unit);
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
  if (!has_other_work(change)) return text;
  const bool by_flops = row.flops > 0 && change.before->flops > 0;
  const std::string was = change.before->shapes.empty() ? "" : "; was " + compact(change.before->shapes);
  return text + wrapped(std::string(kNumbers, ' ') + work_text(change, by_flops ? "FLOPs" : "bytes") + was, kNumbers);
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
  const FileNames names(before, after);
  std::map<std::tuple<std::string_view, std::string_view, std::string_view, std::string_view, int>,
           std::pair<Rows, Rows>>
      ops;
  for (const Report* report : {&before, &after}) {
    for (const Row& row : report->rows) {
      auto& [olds, news] = ops[{names.of(row.file), row.scope, row.op, row.part, row.order}];
      if (row.backward_ms > 0 && report == &before) olds.push_back(&row);
      if (row.backward_ms > 0 && report == &after) news.push_back(&row);
    }
    if (&before == &after) break;
  }
  Matcher matcher(before, after, rows);
  for (const auto& [op, sides] : ops) matcher.match(sides.first, sides.second);

  double old_ms = 0, expected_ms = 0;
  for (Change& change : rows) {
    weigh(change, before, after);
    old_ms += change.before_ms;
    expected_ms += change.expected_ms;
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Change& change) { return std::abs(change.excess_ms()); });
  total.before_ms = before.backward_ms;
  total.after_ms = after.backward_ms;
  const double scale = old_ms > 0 ? expected_ms / old_ms : 1;
  total.expected_ms = total.before_ms * scale;
  total.noise_ms = noise_in(before.step_backward_ms, before) * scale + noise_in(after.step_backward_ms, after);
}

bool Comparison::is_slower_by(double percent) const {
  return total.is_beyond_noise() && total.excess_ms() > total.expected_ms * percent / 100;
}

std::string Comparison::text(bool all_rows, const Palette& palette) const {
  constexpr double kLeastShare = 0.005;
  constexpr size_t kMostRows = 20;
  const std::string verdict = total.is_beyond_noise()                     ? verdict_of(total)
                              : std::ranges::any_of(rows, has_other_work) ? "as expected"
                                                                          : "within noise";
  std::string text = fmt::format("backward {} ms -> {} ms: {} | forward {} ms -> {} ms\n", figure(total.before_ms),
                                 figure(total.after_ms), painted(total, verdict, palette), figure(before.forward_ms),
                                 figure(after.forward_ms));
  if (std::ranges::any_of(rows, has_other_work))
    text += fmt::format("Shapes differ. Changes are against what the other work explains: {} ms in all.\n",
                        figure(total.expected_ms));
  if (machine_of(before) != machine_of(after))
    text += wrapped(fmt::format("The first ran on {}, the second on {}.", machine_of(before), machine_of(after)), 2);
  if (std::min(before.step_backward_ms.size(), after.step_backward_ms.size()) < 3)
    text += "With fewer than three warm steps, noise cannot be told from change.\n";

  size_t shown = 0;
  for (const Change& change : rows) {
    const double least_ms = kLeastShare * std::max(total.before_ms, total.after_ms);
    const bool matters = change.is_beyond_noise() && std::abs(change.excess_ms()) >= least_ms && shown < kMostRows;
    if (!matters && !all_rows) continue;
    if (shown++ == 0)
      text += palette.bold(fmt::format("{:>9} {:>9} {:>9}  {:<26}  op and gradient", "before ms", "after ms", "change",
                                       "where")) +
              "\n";
    text += line_of(change, palette);
  }
  if (shown < rows.size())
    text += fmt::format("{} of {} rows changed little, or within noise; --all lists them.\n", rows.size() - shown,
                        rows.size());
  return text + findings_only_in(after, before, "New warning") + findings_only_in(before, after, "Warning gone");
}

}  // namespace tapewatch::detail
