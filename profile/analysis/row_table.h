// Gathers a sample's tallies into the report's rows.
#pragma once

#include <map>
#include <vector>

#include "profile/analysis/sample.h"

namespace tapewatch::detail {

class RowTable {
 public:
  static constexpr int64_t kNoRow = -1;

  // The calls of a row that had one shape.
  struct Share {
    CountersSet forward, backward;
    CountersSet saving;  // the op's, if its saved bytes are on this row
    std::string shapes;
  };
  struct Entry {
    Report::Row row;
    std::map<uint8_t, Share> shares;
  };

  explicit RowTable(const Sample& sample);

  // Slowest first.
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<Report::Row> rows(const Report::Ceilings& ceilings) const;
  int64_t row_of(size_t counters) const { return row_of_counters_[counters]; }
  // That one node read and wrote.
  double largest_bytes() const;

 private:
  Report::Row summarise(const Origin& origin, const char* part, const std::map<uint8_t, Share>& shares) const;
  void describe(Report::Row& row, const Share& share) const;
  Report::Row part_of(const Entry& entry, const Share& share) const;

  const Sample& sample_;
  std::vector<Entry> entries_;
  std::vector<int64_t> row_of_counters_;
};

// Per step, as a mean.
double roof_ms(const Sample& sample, const CountersSet& all_counters, const Report::Ceilings& ceilings);

}  // namespace tapewatch::detail
