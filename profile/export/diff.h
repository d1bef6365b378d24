// Compares two profiles of one program, row by row.
#pragma once

#include <cmath>
#include <vector>

#include "profile/export/wording.h"

namespace tapewatch::detail {

struct Change {
  double excess_ms() const { return after_ms - expected_ms; }
  bool is_beyond_noise() const { return std::abs(excess_ms()) > noise_ms; }

  const Report::Row *before = nullptr, *after = nullptr;  // one is null for a new or lost row; both for the total
  double before_ms = 0, after_ms = 0;
  double work_ratio = 1;  // after / before if the shapes differ: in FLOPs, or else in bytes
  // When the work changes, the time may stay as it was (all fixed cost) or scale with work_ratio (none). This is the
  // time in that range which is nearest to after_ms.
  double expected_ms = 0;
  double noise_ms = 0;
};

// The two reports must outlive the comparison.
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
