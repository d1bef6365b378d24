// Building blocks of the op records' reference implementations.
#pragma once

#include "tests/ops/records/record.h"

namespace testing {

// A case for an op that only moves elements. The result has shape `sizes`, and its element i is input[source(i)].
Case picks(const Index& from, const Op& run, const Index& sizes, const std::function<Index(const Index&)>& source);

// `kept` is the input's shape with 1 in each reduced dim. `reduce` gets one result's elements in row-major order.
Array reduced(const Array& x, const Index& kept, const std::function<double(const Values&)>& reduce);
Case reduces(const Index& from, const Op& run, const Index& kept, const Index& sizes,
             const std::function<double(const Values&)>& reduce);

// A case for an op along one axis. `transform` maps each 1D slice along `dim` to `length` values.
Case transforms(const Index& from, const Op& run, size_t dim, int64_t length,
                const std::function<Values(Values)>& transform);

Case with_in_place(Case entry, const Op& in_place);

// An int64 tensor on the device of `like`.
Tensor index_for(const Tensor& like, const Index& values, const Index& sizes = {-1});

struct EdgeList {
  // Builds the graph on the device of `like`.
  tw::Graph on(const Tensor& like) const;

  Index sources{}, targets{};
  int64_t source_count = 0, target_count = 0;
};
Array aggregate_plainly(const EdgeList& list, const Array& x, const Array& weights, tw::Reduce reduce);

// The results of the brute-force rasterizer, which tests every point against every pixel.
struct PlainFragments {
  Array idx, zbuf, dists;
};
PlainFragments rasterize_plainly(const Array& points, const tw::RasterOptions& options);
Array render_plainly(const Array& points, const Array& features, const tw::RasterOptions& options);

double sum_of(const Values& values);
inline double mean_of(const Values& values) { return sum_of(values) / static_cast<double>(values.size()); }
// The sum of squared deviations, divided by the count minus `correction`.
double variance_of(const Values& values, int correction);

}  // namespace testing

#define FROM(...) [=]([[maybe_unused]] const ::testing::Index& i) -> ::testing::Index { return {__VA_ARGS__}; }
