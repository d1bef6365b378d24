// Fast paths that save work in backward or on unusual shapes: their results and their cost.
#include "tests/support/costs.h"

#include "autograd/tensor_search.h"
#include "tests/ops/records/record.h"
#include "tests/support/catch.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

// A well-conditioned matrix with a dominant anti-diagonal, so that LU has to pivot.
Tensor well_conditioned(const Index& sizes) {
  return tw::randn(sizes, tw::kFloat64) + sizes.back() * tw::eye(sizes.back(), tw::kFloat64).flip(0);
}

// Compares the first two derivatives along a random direction with finite differences.
Verdict has_true_slopes(const Op& function, const Tensors& at) {
  Tensors directions;
  for (const Tensor& x : at) directions.push_back(tw::randn_like(x));
  const auto along = [&](const Tensors& t) {
    Tensors moved;
    for (size_t i = 0; i < at.size(); ++i) moved.push_back(at[i] + t[0] * directions[i]);
    return function(moved).sin().sum();
  };
  return differentiates(along, {tw::zeros({1}, at[0].options())});
}

}  // namespace

TEST_CASE("derivatives that reuse saved LU and Cholesky factors match finite differences") {
  constexpr int64_t kRows = tw::detail::kMostRefactoredRows + 3;
  on_each_target([](tw::Device device) {
    for (const int64_t batch : {1, 2}) {
      const Tensor a = well_conditioned({batch, kRows, kRows}).to(device),
                   b = tw::randn({batch, kRows, 2}, a.options());
      CHECK(matches(a.matmul(tw::linalg_solve(a, b)), b, 1e-12));
      CHECK(has_true_slopes(RUN(tw::linalg_solve(x[0], x[1])), {a, b}));
      CHECK(has_true_slopes(RUN((x[0] / kRows).det()), {a}));
      CHECK(has_true_slopes(RUN(tw::linalg_cholesky(x[0].matmul(x[0].mT()) / kRows)), {a}));
    }
  });
}

TEST_CASE("backward does not factorise a matrix again") {
  constexpr int64_t kRows = 120, kCube = kRows * kRows * kRows, kFactoring = 2 * kCube / 3;
  const auto backward_flops = [](const Tensor& result) { return cost_of([&] { result.sum().backward(); }).flops; };
  const Tensor a = well_conditioned({kRows, kRows}).requires_grad_();
  CHECK(backward_flops(tw::linalg_solve(a, a[0].detach())) < kFactoring / 8);
  // An inverse costs one solve per column. Cholesky's backward costs twice that, plus a matrix product.
  CHECK(backward_flops(a.det()) < 2 * kCube + kFactoring / 2);
  CHECK(backward_flops(tw::linalg_cholesky(a.mm(a.t()).detach().requires_grad_())) < 6 * kCube + kFactoring / 2);
}

TEST_CASE("convolutions with few outputs match the reference") {
  for (const ConvGeometry& geometry : std::vector<ConvGeometry>{
           {{3, 4, 2, 3, 5}, {6, 4, 2, 3, 5}},
           {{3, 4, 1, 1, 1}, {6, 2, 1, 1, 1}, {.groups = 2}},
           {{2, 3, 1, 7, 7}, {3, 1, 1, 7, 7}, {.groups = 3}},
           {{3, 4, 1, 9, 12}, {6, 2, 1, 8, 10}, {.groups = 2}},
           {{2, 3, 1, 1, 90}, {2, 3, 1, 1, 83}, {.stride = {1, 1, 3}, .padding = {0, 0, 2}}},
           {{2, 2, 2, 14, 40}, {40, 2, 1, 6, 17}, {.stride = {3, 9, 4}, .padding = {0, 1, 0}, .dilation = {1, 2, 2}}},
           {{40, 2, 2, 2, 2}, {3, 2, 3, 3, 3}, {.padding = {1, 1, 1}}},
           {{2, 4, 6, 7, 9}, {6, 2, 2, 3, 9}, {.stride = {2, 1, 1}, .padding = {0, 1, 0}, .groups = 2}},
           {{2, 2, 20, 1, 12}, {3, 2, 20, 1, 10}}}) {
    INFO(geometry);
    const Tensors given = {whole_numbers(geometry.input), whole_numbers(geometry.filter),
                           whole_numbers({geometry.filter[0]})};
    const ConvResults expected = convolve_plainly(geometry, given);
    on_each_target([&](tw::Device device) {
      const Tensor x = given[0].to(device).detach().requires_grad_(), w = given[1].to(device).detach().requires_grad_();
      const ConvOptions& options = geometry.options;
      const Tensor y =
          tw::conv3d(x, w, given[2].to(device), options.stride, options.padding, options.dilation, options.groups);
      y.backward(expected.seed.to(device));
      CHECK(matches(y, expected.output));
      CHECK(matches(x.grad(), expected.input_gradient));
      CHECK(matches(w.grad(), expected.weight_gradient));
    });
  }
}

TEST_CASE("sums are right when both the kept and the summed dims are short") {
  for (const auto& [sizes, dims] : std::vector<std::pair<Index, Index>>{
           {{5, 30, 2, 9, 2}, {2, 4}}, {{300, 3, 2}, {1}}, {{9000, 20, 3}, {0, 2}}, {{7, 2, 7, 3, 5}, {1, 3}}}) {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64, tw::kInt64}) {
      const Tensor x = whole_numbers(sizes).to(dtype);
      Tensor expected = x;
      for (const int64_t dim : dims) expected = expected.cumsum(dim).narrow(dim, -1, 1);
      CHECK(matches(x.sum(dims, true), expected));
    }
  }
}

TEST_CASE("a checkpoint that reads a part of a tensor costs only that part") {
  const auto run = [](int64_t rows, int64_t steps, bool checkpointed) {
    tw::manual_seed(1);
    const Tensor table = tw::randn({rows, 8}, tw::dtype(tw::kFloat64).requires_grad(true)), scaled = table * 2;
    const Cost cost = cost_of([&] {
      Tensor state = tw::zeros({8}, tw::kFloat64);
      for (int64_t step = 0; step < steps; ++step) {
        const auto next = [=](const Tensors& x) {
          return (x[0] + table[step] * x[1].index({tw::tensor({step / 2})})[0]).tanh();
        };
        state = checkpointed ? tw::checkpoint(next, {state, scaled}) : next({state, scaled});
      }
      state.sum().backward();
    });
    return std::pair(cost.touched, table.grad());
  };
  CHECK(matches(run(50, 6, true).second, run(50, 6, false).second, 1e-14));
  CHECK(run(5000, 12, true).first - run(5000, 6, true).first == run(500, 12, true).first - run(500, 6, true).first);
}

TEST_CASE("OverlapFinder and TensorFinder return only the matching tensors of a long list") {
  const Tensor rows = tw::zeros({1000, 4}), apart = tw::zeros({4});
  Tensors list = rows.unbind();
  list.insert(list.end(), {Tensor(), rows.narrow(0, 500, 3), rows[7]});
  const tw::detail::OverlapFinder by_address(list);
  const auto candidates = [&](const Tensor& tensor) {
    std::vector<size_t> found;
    by_address.for_each_candidate(tw::detail::impl(tensor), [&](size_t position) { found.push_back(position); });
    std::ranges::sort(found);
    return found;
  };
  CHECK(candidates(rows[7]) == std::vector<size_t>{7, 1002});
  CHECK(candidates(rows[500][1]) == std::vector<size_t>{500, 1001});
  CHECK(candidates(rows.narrow(0, 998, 2)) == std::vector<size_t>{998, 999});
  CHECK(candidates(apart).empty());

  tw::detail::TensorFinder by_identity(list);
  CHECK(by_identity.find(list[640]) == 640);
  CHECK((by_identity.shares_storage(rows) && !by_identity.contains(rows) && !by_identity.shares_storage(apart)));
  list.push_back(apart);
  CHECK(by_identity.find(apart) == 1003);
}
