// Reading and writing by index costs only as much as the selected elements, in any layout. See autograd/indices.h.
#include <map>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/costs.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::indexing::Slice;

namespace {

// Functions that each return a [rows, 4, 2] view of a [2 * rows, 4, 2] base.
const std::map<std::string, std::function<Tensor(const Tensor&)>>& views_of_half() {
  static const std::map<std::string, std::function<Tensor(const Tensor&)>> kAll = {
      {"the second half", [](const Tensor& x) { return x.chunk(2)[1]; }},
      {"every other row", [](const Tensor& x) { return x.slice(0, 1, x.size(0), 2); }},
      {"some columns",
       [](const Tensor& x) {
         return x.view({-1, 16}).narrow(1, 3, 8).view({-1, 4, 2});
       }},
      {"a transpose",
       [](const Tensor& x) {
         return x.view({2, 2, 4, -1})[1].permute({2, 1, 0});
       }},
  };
  return kAll;
}

// An op that reads or writes `y` at the two row indices in `i`. The operand `v` is [2, 4, 2].
using Access = std::function<Tensor(const Tensor& y, const Tensor& i, const Tensor& v)>;

Tensor by_element(const Tensor& i, const Tensor& v) { return i.view({2, 1, 1}).expand_as(v).contiguous(); }

std::map<std::string, Access> all_accesses() {
#define ACCESS(...) [=](const Tensor& y, const Tensor& i, [[maybe_unused]] const Tensor& v) { return __VA_ARGS__; }
  std::map<std::string, Access> all = {
      {"index_select", ACCESS(y.index_select(0, i) * v)},
      {"gather", ACCESS(y.gather(0, by_element(i, v)) * v)},
      {"gather of a corner", ACCESS(y.gather(0, by_element(i, v).narrow(1, 0, 3)) * v.narrow(1, 0, 3))},
      {"index on both sides of a slice", ACCESS(y.index({i, Slice(), i * 0 - 1}) * v.select(2, 0))},
      {"index_add_", ACCESS(y.index_add_(0, i, v).index_select(0, i))},
      {"index_add_ of its own rows", ACCESS(y.index_add_(0, i, y.narrow(0, 0, 2)).index_select(0, i) * v)},
      {"index_put_", ACCESS(y.index_put_({i, Slice(), i * 0}, v.select(2, 1)).index_select(0, i))},
      {"scatter_", ACCESS(y.scatter_(0, by_element(i, v), v).index_select(0, i))},
  };
  for (const char* reduce : {"sum", "mean", "prod", "amax", "amin"}) {
    all[std::string(reduce) + " by element"] =
        ACCESS(y.scatter_reduce_(0, by_element(i, v), v, reduce).index_select(0, i));
    all[std::string(reduce) + " by row"] =
        ACCESS(y.scatter_reduce_(0, i.view({2, 1, 1}).expand_as(v), v, reduce, false).index_select(0, i));
  }
#undef ACCESS
  return all;
}

// Sums a loss over `rounds` accesses. The two indices are equal in every other round.
Tensor loss_of_loop(const Tensor& y, const Access& access, const Tensor& v, int64_t rounds) {
  Tensor total = tw::zeros({}, v.options());
  for (int64_t round = 0; round < rounds; ++round) {
    const Tensor i = tw::tensor({round % 3, round % 3 + round % 2}, v.device());
    total = total + access(y, i, v * (round + 1)).sin().sum();
  }
  return total;
}

}  // namespace

// With only 4 rows the indices are not sparse, so the reference takes the dense path, which the op records test.
TEST_CASE("sparse indexing of a large view matches a small contiguous tensor, to second order") {
  constexpr int64_t kRows = 40;
  for (const auto& [view_name, view_of] : views_of_half()) {
    for (const auto& [name, access] : all_accesses()) {
      for (const tw::Device device : {tw::Device(tw::kCPU), best_device()}) {
        INFO(name << " on " << view_name << ", on " << device);
        const tw::TensorOptions options = tw::dtype(tw::kFloat64).device(device).requires_grad(true);
        const Tensor x = tw::randn({2 * kRows, 4, 2}, options), v = tw::randn({2, 4, 2}, options);
        const auto results_of = [&, &view = view_of, &use = access](bool is_small) {
          const Tensor base = x.clone(), y = is_small ? view(base).narrow(0, 0, 4).clone() : view(base);
          Tensor loss = loss_of_loop(y, use, v, 3);
          if (is_small) view(base).narrow(0, 0, 4).copy_(y);
          loss = loss + base.cos().sum();
          Tensors results = tw::autograd::grad({loss}, {x, v}, {}, true);
          const Tensors recorded = tw::autograd::grad({loss}, {x, v}, {}, true, true);
          const Tensors second = tw::autograd::grad({recorded[0].square().sum() + recorded[1].square().sum()}, {x, v});
          results.insert(results.end(), {base, second[0], second[1]});
          return results;
        };
        const Tensors actual = results_of(false), expected = results_of(true);
        for (size_t i = 0; i < actual.size(); ++i) CHECK(matches(actual[i], expected[i], 1e-9));
      }
    }
  }
}

TEST_CASE("one more iteration of an indexing loop costs the same on a tensor ten times as large") {
  auto views = views_of_half();
  views["the tensor itself"] = [](const Tensor& x) { return x; };
  for (const auto& [view_name, view_of] : views) {
    for (const auto& [name, access] : all_accesses()) {
      for (const bool create_graph : {false, true}) {
        INFO(name << " on " << view_name << (create_graph ? ", recorded" : ""));
        const auto touched = [&, &view = view_of, &use = access](int64_t rows, int64_t rounds) {
          const Tensor x = tw::ones({2 * rows, 4, 2}, tw::requires_grad()),
                       v = tw::ones({2, 4, 2}, tw::requires_grad());
          return cost_of([&] {
                   const Tensor y = view(x.clone());
                   const Tensor loss = loss_of_loop(y, use, v, rounds);
                   tw::autograd::grad({loss + y.sum()}, {x, v}, {}, true, create_graph);
                 })
              .touched;
        };
        CHECK(touched(4000, 8) - touched(4000, 4) <= (touched(400, 8) - touched(400, 4)) * 11 / 10);
      }
    }
  }
}

TEST_CASE("a hook on a view sees the gradient from before a write by index") {
  for (const auto& [name, view_of] : views_of_half()) {
    INFO(name);
    const Tensor x = tw::ones({80, 4, 2}, tw::requires_grad()), y = view_of(x.clone());
    y.register_hook([](const Tensor& gradient) { return gradient * 3; });
    y.index_put_({tw::tensor({1})}, 0).sum().backward();
    CHECK(holds(x.grad().sum(), {3 * 39 * 8}));
  }
}

TEST_CASE("indexing a large view refuses an out-of-range index, and accepts an empty one") {
  on_each_target([](tw::Device device) {
    const Tensor x = tw::ones({30, 200}, device), columns = x.t(), bad = tw::tensor({3, 200}, device);
    const auto waited = [&](const Tensor& result) { return result.sum().item<float>(); };
    CHECK(FAILS("index 200 is out of range for a dim of size 200", waited(columns.index_select(0, bad))));
    const Tensor none = tw::zeros({0, 30}, tw::dtype(tw::kInt64).device(device));
    for (const char* reduce : {"sum", "mean", "prod", "amax"})
      columns.scatter_reduce_(0, none, none.to(x), reduce, false);
    CHECK(FAILS("reduce must be", columns.scatter_reduce_(0, bad[0].expand({1, 30}), columns, "max")));
    CHECK(holds(x.sum(), {6000}));
  });
}
