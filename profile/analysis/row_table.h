// Groups a sample's counters into the report's rows.
#pragma once

#include <map>
#include <vector>

#include "profile/analysis/sample.h"

namespace tapewatch::detail {

class RowTable {
 public:
  static constexpr int64_t kNoRow = -1;

  // The calls of a row that had the same operand shapes.
  struct ShapeGroup {
    CountersSet forward, backward;
    CountersSet saved;  // the counters of all the op's parts, if this row shows its saved bytes
    std::string shapes;
  };
  struct Entry {
    Report::Row row;
    std::map<uint8_t, ShapeGroup> groups;
  };

  explicit RowTable(const Sample& sample);

  // Slowest first.
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<Report::Row> rows(const Report::Ceilings& ceilings) const;
  int64_t row_of(size_t counters) const { return row_of_counters_[counters]; }
  // The most bytes that a single node read and wrote.
  double largest_bytes() const;

 private:
  Report::Row summarise(const Origin& origin, const char* part, const std::map<uint8_t, ShapeGroup>& groups) const;
  void describe(Report::Row& row, const ShapeGroup& group) const;
  Report::Row row_for_shape(const Entry& entry, const ShapeGroup& group) const;

  const Sample& sample_;
  std::vector<Entry> entries_;
  std::vector<int64_t> row_of_counters_;
};

// The roofline bound of these counters, as a mean per step.
double roof_ms(const Sample& sample, const CountersSet& set, const Report::Ceilings& ceilings);

}  // namespace tapewatch::detail
