// Slices picked by a tensor of indices.
#include "tests/records/record.h"

namespace testing {
namespace {

Tensor index_for(const Tensor& x, const Index& index, tw::ScalarType dtype) {
  return to_tensor({{std::ssize(index)}, Values(index.begin(), index.end())}, x.options().dtype(dtype));
}

Case selects(const Index& sizes, int64_t dim, const Index& index, tw::ScalarType dtype = tw::kInt64) {
  return {{{sizes}}, RUN(tw::index_select(x[0], dim, index_for(x[0], index, dtype))), [=](const Arrays& x) {
            Index result = sizes;
            if (sizes.empty()) return x[0];
            result[dim] = std::ssize(index);
            return Array::generate(result, [&](Index at) {
              at[dim] = index[at[dim]];
              return x[0].at(at);
            });
          }};
}

Case adds(const Index& sizes, int64_t dim, const Index& index, int alpha) {
  Index source = sizes;
  source[dim] = std::ssize(index);
  return {{{sizes}, {source}},
          RUN(tw::index_add(x[0], dim - std::ssize(sizes), index_for(x[0], index, tw::kInt64), x[1], alpha)),
          [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& at) {
              double total = x[0].at(at);
              Index from = at;
              for (from[dim] = 0; from[dim] < std::ssize(index); ++from[dim])
                total += index[from[dim]] == at[dim] ? alpha * x[1].at(from) : 0;
              return total;
            });
          }};
}

}  // namespace

Records lookup_records() {
  const Tensor m = tw::ones({2, 3}), first = tw::tensor({0});
  return {
      {"index_select",
       {selects({2, 3, 2}, 1, {2, 0, 2, 2}), selects({4}, 0, {3, 1}, tw::kInt32), selects({}, 0, {0}),
        selects({2, 3}, 1, {}), selects({0, 3}, 1, {1})},
       {ERROR("index 3 is out of range for a dim of size 3", m.index_select(1, tw::tensor({0, 3}))),
        ERROR("index -1 is out of range", m.index_select(1, tw::tensor({-1}))),
        ERROR("must be int64 or int32, got float32", m.index_select(0, m[0])),
        ERROR("at most 1 dim", m.index_select(0, first.view({1, 1}))),
        ERROR("no index is in range", tw::ones({0}).index_select(0, first)),
        ERROR("needs 1 index, got 2", m[0][0].index_select(0, first.expand({2})))},
       kIntegersToo},
      {"index_add",
       {adds({2, 3, 2}, 1, {2, 0, 2}, 1), adds({4}, 0, {3, 3, 3, 1, 3}, -2), adds({2, 3}, 0, {}, 1),
        adds({0, 3}, 1, {1}, 1)},
       {ERROR("index 2 is out of range for a dim of size 2", m.index_add(0, tw::tensor({0, 2}), m)),
        ERROR("need a source of shape [1, 3], got [2, 3]", m.index_add(0, first, m)),
        ERROR("must have one dtype", m[0].index_add(0, first, first)),
        ERROR("alpha must be an integer", first.index_add(0, first, first, 0.5))},
       kIntegersToo},
  };
}

}  // namespace testing
