// Matches rows by file name, scope and op, and then by source text or else by order.
#include "profile/export/row_matching.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <tuple>

#include "core/frame.h"

namespace tapewatch::detail {
namespace {

using Row = Report::Row;
using Rows = std::vector<const Row*>;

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

// Pairs the rows whose source text occurs once on each side, however far they have moved.
void match_by_text(const Report& before, const Report& after, Rows& olds, Rows& news, std::vector<RowPair>& pairs) {
  std::map<std::string, std::pair<Rows, Rows>> texts;
  for (const Row* row : olds) texts[source_of(before, *row)].first.push_back(row);
  for (const Row* row : news) texts[source_of(after, *row)].second.push_back(row);
  std::set<const Row*> matched;
  for (const auto& [text, sides] : texts) {
    if (text.empty() || sides.first.size() != 1 || sides.second.size() != 1) continue;
    pairs.emplace_back(sides.first[0], sides.second[0]);
    matched.insert({sides.first[0], sides.second[0]});
  }
  for (Rows* rows : {&olds, &news}) std::erase_if(*rows, [&](const Row* row) { return matched.contains(row); });
}

// Pairs the remaining rows in order of their lines, by sequence alignment (Needleman-Wunsch) on a likeness score.
void match_in_order(const Rows& olds, const Rows& news, std::vector<RowPair>& pairs) {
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
    pairs.emplace_back(skips_new ? nullptr : olds[i++], skips_old ? nullptr : news[j++]);
  }
}

}  // namespace

std::vector<RowPair> matching_rows(const Report& before, const Report& after) {
  const FileNames names(before, after);
  using OpKey = std::tuple<std::string_view, std::string_view, std::string_view, std::string_view, int>;
  std::map<OpKey, std::array<Rows, 2>> ops;  // the old and the new rows of one op in one file and scope
  for (size_t side = 0; side < 2; ++side) {
    for (const Row& row : (side == 0 ? before : after).rows) {
      if (row.backward_ms > 0 || row.calls > 0)
        ops[{names.of(row.file), row.scope, row.op, row.part, row.order}][side].push_back(&row);
    }
  }
  std::vector<RowPair> pairs;
  for (auto& [op, sides] : ops) {
    for (Rows& rows : sides) std::ranges::stable_sort(rows, {}, &Row::line);
    match_by_text(before, after, sides[0], sides[1], pairs);
    match_in_order(sides[0], sides[1], pairs);
  }
  return pairs;
}

}  // namespace tapewatch::detail
