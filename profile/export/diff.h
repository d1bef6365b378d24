// Two profiles of one program, row by row.
#pragma once

#include <cmath>
#include <vector>

#include "profile/export/wording.h"

namespace tapewatch::detail {

struct Change {
  double excess_ms() const { return after_ms - expected_ms; }
  bool is_beyond_noise() const { return std::abs(excess_ms()) > noise_ms; }

  const Report::Row *before = nullptr, *after = nullptr;  // one may be null; both for the total
  double before_ms = 0, after_ms = 0;
  double work_ratio = 1;  // where the shapes differ: in FLOPs, or in bytes if there are none
  // Other work may cost anything from the old time, if that was all fixed cost, to the old time for each FLOP. This is
  // the nearest time in that range.
  double expected_ms = 0;
  double noise_ms = 0;
};

// It points into the two reports.
struct Comparison {
  Comparison(const Report& old_report, const Report& new_report);

  // Whether backward as a whole takes that much longer than expected, and by more than noise.
  bool is_slower_by(double percent) const;
  std::string text(bool all_rows, const Palette& palette) const;

  const Report &before, &after;
  Change total;
  std::vector<Change> rows;  // the largest excess first, whatever its sign
};

}  // namespace tapewatch::detail
