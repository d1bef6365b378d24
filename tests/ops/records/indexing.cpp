// Records of the ops that read or write by index tensors and masks.
#include <algorithm>
#include <numeric>

#include "tests/support/references.h"

namespace testing {
namespace {

using Place = std::function<Index(const Index&)>;
using Fold = std::function<double(const Values&)>;

// A case for a scatter. Element i of the source goes to `target(i)`. `fold` gets the target's old value, followed by
// the source values that go there.
Case writes(const Index& sizes, const Index& source, const Op& run, const Op& in_place, const Place& target,
            const Fold& fold) {
  const auto reference = [=](const Arrays& x) {
    return Array::generate(sizes, [&](const Index& at) {
      Values arrived = {x[0].at(at)};
      for_each_index(source, [&](const Index& from) {
        if (target(from) == at) arrived.push_back(x[1].at(from));
      });
      return arrived.size() > 1 ? fold(arrived) : arrived[0];
    });
  };
  return {{{sizes}, {source}}, run, reference, in_place};
}

double last_of(const Values& v) { return v.back(); }

// A [2, 3] index of rows of a [3, 4] tensor. The scatters use it with a larger source, of [3, 3].
const Index& rows() {
  static const Index kRows = {2, 0, 1, 2, 1, 1};
  return kRows;
}
Tensor row_index(const Tensor& like) { return index_for(like, rows(), {2, 3}); }
Index row_target(const Index& i) { return i[0] < 2 ? Index{rows()[3 * i[0] + i[1]], i[1]} : Index{}; }

Case reduces_rows(const char* reduce, bool include_self, const Fold& fold) {
  return writes({3, 4}, {3, 3}, RUN(tw::scatter_reduce(x[0], 0, row_index(x[0]), x[1], reduce, include_self)),
                RUN(x[0].scatter_reduce_(-2, row_index(x[0]), x[1], reduce, include_self)), row_target,
                [=](const Values& v) { return fold(Values(v.begin() + (include_self ? 0 : 1), v.end())); });
}

Case writes_nothing(const Op& run) { return writes({0, 2}, {0, 2}, run, nullptr, FROM(), last_of); }

}  // namespace

// The op and its in-place form.
#define BOTH(name, ...) RUN(tw::name(x[0], __VA_ARGS__)), RUN(x[0].name##_(__VA_ARGS__))

Records indexing_records() {
  const Tensor m = tw::ones({2, 3}), first = tw::tensor({0}), corner = first.view({1, 1});
  const Index some = {2, 0, 2};
  const auto none = [](const Tensor& like) { return index_for(like, {}, {0, 2}); };
  Records records = {
      {"index_select",
       {picks({2, 3, 2}, RUN(tw::index_select(x[0], 1, index_for(x[0], some))), {2, 3, 2},
              FROM(i[0], some[i[1]], i[2])),
        picks({4}, RUN(x[0].index_select(-1, index_for(x[0], {3}, {}).to(tw::kInt32))), {1}, FROM(3)),
        picks({}, RUN(x[0].index_select(0, index_for(x[0], {0}))), {}, FROM()),
        picks({2, 3}, RUN(x[0].index_select(1, index_for(x[0], {}, {0}))), {2, 0}, FROM()),
        picks({0, 3}, RUN(x[0].index_select(1, index_for(x[0], some))), {0, 3}, FROM())},
       {ERROR("index 3 is out of range for a dim of size 3", m.index_select(1, tw::tensor({0, 3}))),
        ERROR("index -1 is out of range", m.index_select(1, tw::tensor({-1}))),
        ERROR("index 7 is out of range", tw::ones({3, 0}).index_select(0, first + 7)),
        ERROR("must be int64 or int32, got float32", m.index_select(0, m[0])),
        ERROR("at most 1 dim", m.index_select(0, corner)),
        ERROR("for a dim of size 0", tw::ones({0}).index_select(0, first)),
        ERROR("needs 1 index, got 2", m[0][0].index_select(0, first.expand({2})))},
       kIntegersToo},
      {"index_add",
       {writes({2, 4, 2}, {2, 3, 2}, BOTH(index_add, 1, index_for(x[0], some), x[1]), FROM(i[0], some[i[1]], i[2]),
               sum_of),
        writes({4}, {3}, BOTH(index_add, -1, index_for(x[0], some), x[1], -2), FROM(some[i[0]]),
               [](const Values& v) { return 3 * v[0] - 2 * sum_of(v); }),
        writes({2, 3}, {0, 3}, BOTH(index_add, 0, index_for(x[0], {}, {0}), x[1]), FROM(), sum_of)},
       {ERROR("index 2 is out of range for a dim of size 2", m.index_add(0, tw::tensor({0, 2}), m)),
        ERROR("need a source of shape [1, 3], got [2, 3]", m.index_add(0, first, m)),
        ERROR("must have one dtype", m[0].index_add(0, first, first)),
        ERROR("alpha must be an integer", first.index_add(0, first, first, 0.5)),
        ERROR("a leaf that requires a gradient", leaf({1}).index_add_(0, first, leaf({1}))),
        ERROR("share memory", m[0][0].expand({3}).index_add_(0, first, tw::ones({1})))},
       kIntegersToo},
      {"index_put",
       {writes({3, 2}, {3, 2}, BOTH(index_put, {index_for(x[0], some)}, x[1], true), FROM(some[i[0]], i[1]), sum_of),
        writes({2, 3}, {2, 3}, BOTH(index_put, {std::nullopt, index_for(x[0], {-1, 0, 2})}, x[1], false),
               FROM(i[0], some[i[1]]), last_of),
        writes({3, 2, 3}, {3, 2}, BOTH(index_put, {index_for(x[0], some), Tensor(), index_for(x[0], {1})}, x[1], true),
               FROM(some[i[0]], i[1], 1), sum_of),
        writes({2, 2}, {2}, BOTH(index_put, {tw::eye(2, tw::kBool)}, x[1], false), FROM(i[0], i[0]), last_of),
        writes_nothing(RUN(x[0].index_put({index_for(x[0], {}, {0})}, x[1])))},
       {ERROR("index -3 is out of range for a dim of size 2", m.index_put({first - 3}, m[0])),
        ERROR("does not broadcast to the indexed shape [1, 3]", m.index_put({first}, m)),
        ERROR("a mask of shape [3] does not match the indexed dims [2]", m.index_put({m[0] > 0}, m))},
       kIntegersToo},
      {"gather",
       {picks({3, 4}, RUN(tw::gather(x[0], 0, row_index(x[0]))), {2, 3}, row_target),
        picks({2, 3}, RUN(x[0].gather(-1, index_for(x[0], {2, 2, 0, 1}, {1, 4}))), {1, 4},
              FROM(0, i[1] < 2 ? 2 : i[1] - 2)),
        picks({}, RUN(x[0].gather(0, index_for(x[0], {0, 0}))), {2}, FROM()),
        picks({0, 2}, RUN(x[0].gather(1, none(x[0]))), {0, 2}, FROM())},
       {ERROR("index 3 is out of range for a dim of size 3", m.gather(1, corner + 3)),
        ERROR("index -1 is out of range", m.gather(1, corner - 1)),
        ERROR("must have the dims of shape [2, 3]", m.gather(0, first)),
        ERROR("no larger outside dim 1", m.gather(1, corner.expand({3, 1})))},
       kIntegersToo},
      {"scatter",
       {writes({3, 4}, {3, 3}, BOTH(scatter, 0, row_index(x[0]), x[1]), row_target, last_of),
        {{{{3}}},
         RUN(tw::scatter(x[0], 0, index_for(x[0], some), 5)),
         [](const Arrays& x) { return Array{{3}, {5, x[0].values[1], 5}}; },
         RUN(x[0].scatter_(0, index_for(x[0], some), 5))},
        writes_nothing(RUN(x[0].scatter(0, none(x[0]), x[1])))},
       {ERROR("index 2 is out of range", m.scatter(0, corner + 2, 1)),
        ERROR("and be no smaller", m.scatter(1, corner.expand({1, 4}), m)),
        ERROR("outside the range of int64", first.scatter(0, first, NAN))},
       kIntegersToo},
      {"scatter_add",
       {writes({3, 4}, {3, 3}, BOTH(scatter_add, 0, row_index(x[0]), x[1]), row_target, sum_of),
        writes_nothing(RUN(x[0].scatter_add(0, none(x[0]), x[1])))},
       {ERROR("must have one dtype", m.scatter_add(0, corner, corner))},
       kIntegersToo},
      {"masked_select",
       {picks({2, 3}, RUN(tw::masked_select(x[0], index_for(x[0], some) > 0)), {4}, FROM(i[0] / 2, i[0] % 2 * 2)),
        picks({2}, RUN(x[0].masked_select(index_for(x[0], some, {3, 1}) > 0)), {4}, FROM(i[0] % 2)),
        picks({0, 2}, RUN(x[0].masked_select(x[0] > 0)), {0}, FROM())},
       {ERROR("the mask must be bool, got float32", m.masked_select(m)),
        ERROR("do not broadcast", m.masked_select(m.t() > 0))},
       kIntegersToo},
      {"nonzero", {}, {ERROR("undefined", Tensor().nonzero())}, kIntegersToo | kNoGradient},
      {"scatter_reduce",
       {writes_nothing(RUN(x[0].scatter_reduce(0, none(x[0]), x[1], "amax")))},
       {ERROR(R"(or "amin", got "max")", m.scatter_reduce(0, corner, m, "max"))}},
  };
  for (const bool include_self : {true, false}) {
    records.back().cases.insert(
        records.back().cases.end(),
        {reduces_rows("sum", include_self, sum_of), reduces_rows("mean", include_self, mean_of),
         reduces_rows("amax", include_self, [](const Values& v) { return std::ranges::max(v); }),
         reduces_rows("amin", include_self, [](const Values& v) { return std::ranges::min(v); }),
         reduces_rows("prod", include_self,
                      [](const Values& v) { return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies()); })});
  }
  const auto positives = [](const Arrays& x) {
    Array listed{{0, std::ssize(x[0].sizes)}, {}};
    for_each_index(x[0].sizes, [&](const Index& at) {
      if (x[0].at(at) <= 0) return;
      listed.values.insert(listed.values.end(), at.begin(), at.end());
      ++listed.sizes[0];
    });
    return listed;
  };
  for (const Index& sizes : std::vector<Index>{{2, 3, 4}, {}, {0, 2}})
    records[records.size() - 2].cases.push_back({{{sizes}}, RUN(tw::nonzero(x[0].relu()).to(x[0])), positives});
  return records;
}

}  // namespace testing
