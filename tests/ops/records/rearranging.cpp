// Records of padding, rolling, windows, diagonals, and the lookups that are built on index_select and scatter.
#include <algorithm>

#include "tests/support/references.h"

namespace testing {
namespace {

int64_t mirrored(int64_t i, int64_t size) { return i < 0 ? -i : i < size ? i : 2 * (size - 1) - i; }

// A case for an op whose result is 0 unless `source` names an element of the input.
Case embeds(const Index& from, const Op& run, const Index& sizes, const std::function<Index(const Index&)>& source) {
  return {{{from}}, run, [=](const Arrays& x) {
            return Array::generate(sizes, [&](const Index& i) { return source(i).empty() ? 0 : x[0].at(source(i)); });
          }};
}

// A case that writes the rows 2 and 0 of a matrix [3, columns]. `written` gives the new value from the second input.
Case writes_rows(int64_t columns, const Index& second, const Op& run, const Op& in_place,
                 const std::function<double(const Array&, const Index&)>& written) {
  return {{{{3, columns}}, {second}},
          run,
          [=](const Arrays& x) {
            return Array::generate({3, columns}, [&](const Index& i) {
              return i[0] == 1 ? x[0].at(i) : written(x[1], {1 - i[0] / 2, i[1]});
            });
          },
          in_place};
}

Case copies_rows(int64_t columns) {
  return writes_rows(columns, {2, columns}, RUN(tw::index_copy(x[0], 0, index_for(x[0], {2, 0}), x[1])),
                     RUN(x[0].index_copy_(0, index_for(x[0], {2, 0}), x[1])), &Array::at);
}

Case fills_rows(int64_t columns) {
  return writes_rows(columns, {}, RUN(tw::index_fill(x[0], 0, index_for(x[0], {-1, 0, 2}), x[1])),
                     RUN(x[0].index_fill_(0, index_for(x[0], {-1, 0, 2}), x[1])), &Array::at);
}

Case grid_of(const char* indexing, int64_t first, const Index& sizes) {
  return {{{{first}}, {{3}}}, RUN(tw::stack(tw::meshgrid(x, indexing))), [=](const Arrays& x) {
            return Array::generate(
                sizes, [&](const Index& i) { return x[i[0]].at({i[indexing[0] == 'i' ? 1 + i[0] : 2 - i[0]]}); });
          }};
}

Case marks(const Index& indices, int64_t classes, int64_t columns) {
  return {{{{0}}}, RUN(tw::one_hot(index_for(x[0], indices), classes).to(x[0].dtype())), [=](const Arrays& /*unused*/) {
            return Array::generate({std::ssize(indices), columns},
                                   [&](const Index& i) { return indices[i[0]] == i[1] ? 1 : 0; });
          }};
}

}  // namespace

Records rearranging_records() {
  const Tensor m = tw::ones({2, 3}), rows = tw::tensor({0, 2});
  const Op set_to_five = RUN(tw::index_fill(x[0], 1, index_for(x[0], {1}), 5));
  return {
      {"pad",
       {picks({2, 3}, RUN(tw::pad(x[0], {2, 1, 1, 0}, "reflect")), {3, 6},
              FROM(mirrored(i[0] - 1, 2), mirrored(i[1] - 2, 3))),
        picks({2, 4}, RUN(tw::pad(x[0], {-3, 2}, "reflect")), {2, 3}, FROM(i[0], mirrored(i[1] + 3, 4))),
        picks({2, 3}, RUN(tw::pad(x[0], {4, -1, 0, 2}, "replicate")), {4, 6},
              FROM(std::min<int64_t>(i[0], 1), std::max<int64_t>(i[1] - 4, 0))),
        picks({2, 3}, RUN(tw::pad(x[0], {3, 1, 1, 1}, "circular")), {4, 7}, FROM((i[0] + 1) % 2, i[1] % 3)),
        embeds({3}, RUN(tw::pad(x[0], {1, 0})), {4},
               [](const Index& i) { return i[0] > 0 ? Index{i[0] - 1} : Index{}; }),
        picks({0, 2}, RUN(tw::pad(x[0], {1, 1}, "reflect")), {0, 4}, FROM())},
       {ERROR("reflect padding of a dim of size 3 can be at most 2 wide, got 3", tw::pad(m, {3, 0}, "reflect")),
        ERROR("at most 0 wide", tw::pad(tw::ones({0}), {1, 0}, "replicate")),
        ERROR(R"(got "mirror")", tw::pad(m, {1, 1}, "mirror")),
        ERROR("only constant padding takes a value", tw::pad(m, {1, 1}, "circular", 2))},
       kIntegersToo},
      {"roll",
       {picks({2, 3}, RUN(tw::roll(x[0], {1, -4}, {0, 1})), {2, 3}, FROM((i[0] + 1) % 2, (i[1] + 1) % 3)),
        picks({2, 3}, RUN(x[0].roll(1)), {2, 3}, FROM((3 * i[0] + i[1] + 5) % 6 / 3, (i[1] + 2) % 3)),
        picks({0, 2}, RUN(x[0].roll(INT64_MIN, 0)), {0, 2}, FROM())},
       {ERROR("needs one shift for each dim", m.roll({1, 2}, 0))},
       kIntegersToo},
      {"unfold",
       {picks({2, 5}, RUN(x[0].unfold(1, 3, 1)), {2, 3, 3}, FROM(i[0], i[1] + i[2])),
        picks({7}, RUN(x[0].unfold(0, 2, 3)), {2, 2}, FROM(3 * i[0] + i[1])),
        picks({3, 5}, RUN(x[0].unfold(0, 2, 1).unfold(1, 3, 2).select(2, 1)), {2, 2, 3},
              FROM(i[0] + 1, 2 * i[1] + i[2])),
        picks({0, 3}, RUN(x[0].unfold(1, 2, 1)), {0, 2, 2}, FROM())},
       {ERROR("needs a size from 0 to 3 and a positive step, got 4 and 1", m.unfold(1, 4, 1)),
        ERROR("elements share memory", m.clone().unfold(1, 2, 1).zero_())},
       kIntegersToo},
      {"meshgrid",
       {grid_of("ij", 2, {2, 2, 3}), grid_of("xy", 2, {2, 3, 2}), grid_of("ij", 0, {2, 0, 3})},
       {ERROR("at most 1 dim", tw::meshgrid({m})), ERROR(R"(got "yx")", tw::meshgrid({rows}, "yx")),
        ERROR("must have one dtype", tw::meshgrid({rows, m[0]}))},
       kIntegersToo},
      {"repeat_interleave",
       {picks({2, 3}, RUN(tw::repeat_interleave(x[0], 2, 0)), {4, 3}, FROM(i[0] / 2, i[1])),
        picks({2, 2}, RUN(x[0].repeat_interleave(3)), {12}, FROM(i[0] / 6, i[0] / 3 % 2)),
        picks({2, 4}, RUN(tw::repeat_interleave(x[0], index_for(x[0], {0, 2, 0, 1}), 1)), {2, 3},
              FROM(i[0], i[1] < 2 ? 1 : 3)),
        picks({0, 2}, RUN(x[0].repeat_interleave(2, 1)), {0, 4}, FROM())},
       {ERROR("must not be negative", m.repeat_interleave(-rows, 0)),
        ERROR("needs 1 or 3 counts", m.repeat_interleave(rows, 1))},
       kIntegersToo},
      {"diag_embed",
       {embeds({2, 2}, RUN(tw::diag_embed(x[0], 1, 2, 0)), {3, 2, 3},
               [](const Index& i) {
                 return i[0] == i[2] + 1 ? Index{i[1], i[2]} : Index{};
               }),
        embeds({0, 2}, RUN(x[0].diag_embed()), {0, 2, 2}, FROM())},
       {ERROR("two different new dims", m.diag_embed(0, 1, 1)), ERROR("overflows", m.diag_embed(INT64_MIN))},
       kIntegersToo},
      {"diag",
       {embeds({2}, RUN(tw::diag(x[0], -1)), {3, 3},
               [](const Index& i) { return i[0] == i[1] + 1 ? Index{i[1]} : Index{}; }),
        picks({2, 3}, RUN(x[0].diag(1)), {2}, FROM(i[0], i[0] + 1)), picks({0, 2}, RUN(x[0].diag()), {0}, FROM())},
       {ERROR("needs a vector or a matrix", m.unsqueeze(0).diag())},
       kIntegersToo},
      {"index_copy",
       {copies_rows(2), copies_rows(0)},
       {ERROR("index 2 is out of range", m.index_copy(0, rows, m)),
        ERROR("need a source of shape [2, 2]", m.index_copy(1, rows, m))},
       kIntegersToo},
      {"index_fill",
       {fills_rows(2),
        fills_rows(0),
        {{{{2, 3}}},
         set_to_five,
         [](const Arrays& x) {
           return Array::generate({2, 3}, [&](const Index& i) { return i[1] == 1 ? 5 : x[0].at(i); });
         }}},
       {ERROR("index -3 is out of range", m.index_fill(0, -1 - rows, 1)),
        ERROR("the value must have no dims", m.index_fill(1, rows, m))},
       kIntegersToo},
      {"embedding",
       {picks({3, 2}, RUN(tw::embedding(x[0], index_for(x[0], {2, 0, 2, 2}, {2, 2}), 1)), {2, 2, 2},
              FROM(i[0] == 0 && i[1] == 1 ? 0 : 2, i[2])),
        picks({3, 0}, RUN(tw::embedding(x[0], index_for(x[0], {1}))), {1, 0}, FROM())},
       {ERROR("embedding: index 2 is out of range", tw::embedding(m, rows)),
        ERROR("must be int64 or int32", tw::embedding(m, m))},
       kIntegersToo},
      {"one_hot",
       {marks({2, 0, 2}, -1, 3), marks({1}, 4, 4), marks({}, 2, 2)},
       {ERROR("one_hot: index 2 is out of range", tw::one_hot(rows, 2)),
        ERROR("index -2 is out of range", tw::one_hot(-rows)),
        ERROR("must be given", tw::one_hot(rows.slice(0, 0, 0)))},
       kNoGradient | kIntegersToo},
  };
}

}  // namespace testing
