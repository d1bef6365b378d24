// Compares two profiles of one program, row by row. Counts and times are judged apart, since only times are noisy.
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
  double work_ratio = 1;  // after / before in backward's FLOPs, or else in its bytes
  // The time may stay as it was, or scale with work_ratio and with the machine's speed. This is the time in that range
  // which is nearest to after_ms.
  double expected_ms = 0;
  double noise_ms = 0;

  // The count that has grown most, by how much, and what all the counts add to a step. 0 if they changed within noise.
  const char* grown_count = "";
  double growth = 0, added_work = 0;
};

// The two reports must outlive the comparison.
struct Comparison {
  Comparison(const Report& old_report, const Report& new_report);

  // The rows that count more than `percent` more calls, FLOPs or bytes. None if the step as a whole counts no more.
  std::vector<const Change*> rows_grown_by(double percent) const;
  // Whether backward as a whole takes that much longer than before, beyond noise and the machine's speed.
  bool is_slower_by(double percent) const;
  // Why a gate at `percent` fails, or empty.
  std::string failure_at(double percent) const;
  std::string text(bool all_rows, const Palette& palette) const;

  const Report &before, &after;
  // The least and the most that the machine may have changed the times by.
  double least_slowdown = 1, most_slowdown = 1;
  Change total;
  std::vector<Change> rows;  // the largest change of time first, whatever its sign
};

}  // namespace tapewatch::detail
