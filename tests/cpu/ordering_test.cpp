// Sorting, selection and max pooling on rows long enough for their fast paths, against the standard library.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

// Rows whose keys tie in many, few or none of their leading bits.
Tensors rows_to_sort(int64_t length) {
  const Tensor normal = tw::randn({length}, tw::kFloat64), few = whole_numbers({length});
  const Tensor special =
      tw::tensor({0.0, -0.0, HUGE_VAL, -HUGE_VAL, double{NAN}, -double{NAN}, 1e-310, 1.0}, tw::kFloat64);
  Tensors rows = {normal,
                  few,
                  0 * few,
                  (30 * normal).exp() * few,
                  few + 1e-15 * normal,
                  tw::arange(length, tw::kFloat64),
                  special.index_select(0, tw::randint(8, {length}))};
  for (size_t i = 0, count = rows.size(); i < count; ++i) rows.push_back(rows[i].to(tw::kFloat32));
  rows.insert(rows.end(), {tw::randint(INT64_MIN, INT64_MAX, {length}), few.to(tw::kInt64),
                           few.to(tw::kInt64) * (INT64_MAX / 4) + tw::randint(1000, {length})});
  return rows;
}

// NaN is the largest.
Index stable_order(const Tensor& row, bool descending) {
  const Tensor wide = row.to(row.is_floating_point() ? tw::kFloat64 : tw::kInt64);
  Index order(row.numel());
  std::iota(order.begin(), order.end(), 0);
  const auto sort = [&](const auto* values) {
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      if (descending) std::swap(a, b);
      return values[a] < values[b] || (std::isnan(values[b]) && !std::isnan(values[a]));
    });
  };
  row.is_floating_point() ? sort(wide.data_ptr<const double>()) : sort(wide.data_ptr<const int64_t>());
  return order;
}

bool begins_with(const Index& order, const Tensor& indices) {
  return std::equal(order.begin(), order.begin() + indices.numel(), indices.data_ptr<const int64_t>());
}

}  // namespace

TEST_CASE("argsort, topk and median agree with a stable sort") {
  const int64_t length = GENERATE(20, 48, 49, 300, 5000);
  tw::manual_seed(length);
  for (const Tensor& row : rows_to_sort(length)) {
    INFO(length << " of " << row.dtype() << ", from " << row.slice(0, 0, 6));
    for (const bool descending : {false, true}) {
      const Index order = stable_order(row, descending);
      CHECK(begins_with(order, row.argsort(0, descending)));
      for (const int64_t k : {int64_t{3}, length / 10, length / 2})
        CHECK(begins_with(order, std::get<1>(row.topk(k, 0, descending))));
      if (!descending && !row.isnan().any().item<bool>())
        CHECK(std::get<1>(row.median(0)).item<int64_t>() == order[(length - 1) / 2]);
    }
  }
}

TEST_CASE("max pooling finds the first maximum or NaN of each window") {
  const int64_t width = GENERATE(7, 16, 37), dilation = GENERATE(1, 2);
  tw::manual_seed(width);
  Tensor x = whole_numbers({4, 9, width});
  x[1].fill_(-HUGE_VAL);
  x[2].masked_fill_(tw::rand({9, width}) < 0.03, NAN);
  const Array values = to_array(x);
  const Index sizes = tw::max_pool2d(x, 3, 2, 1, dilation).sizes().vec();
  const Array expected = Array::generate(sizes, [&](const Index& out) {
    int64_t best = -1;
    for_each_index({3, 3}, [&](const Index& tap) {
      const int64_t row = 2 * out[1] + tap[0] * dilation - 1, column = 2 * out[2] + tap[1] * dilation - 1;
      if (row < 0 || row >= 9 || column < 0 || column >= width) return;
      const double largest = best < 0 ? 0 : values.at({out[0], best / width, best % width});
      if (best < 0 || (!std::isnan(largest) && !(values.at({out[0], row, column}) <= largest)))
        best = row * width + column;
    });
    return static_cast<double>(best);
  });
  on_each_instruction_set([&] {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64})
      CHECK(matches(std::get<1>(tw::max_pool2d_with_indices(x.to(dtype), 3, 2, 1, dilation)), expected));
  });
}
