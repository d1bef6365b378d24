// Mean, median and spread of a few values.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace tapewatch::detail {

// Interpolates linearly. 0 for no values.
inline double quantile(std::vector<double> values, double fraction) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  const double place = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  const double next = values[std::min(below + 1, values.size() - 1)];
  return values[below] + (place - static_cast<double>(below)) * (next - values[below]);
}

inline double mean(const std::vector<double>& values) {
  return values.empty() ? 0 : std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

inline double median(const std::vector<double>& values) { return quantile(values, 0.5); }

// Half the distance between the quartiles.
inline double spread(const std::vector<double>& values) {
  return (quantile(values, 0.75) - quantile(values, 0.25)) / 2;
}

}  // namespace tapewatch::detail
