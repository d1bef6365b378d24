// Cases that the op records do not sample: zeros, ties, repeated indices, singular matrices and extreme values.
#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;
using namespace tw::indexing;
using tw::autograd::grad;

namespace {

using OfOneTensor = std::function<Tensor(const Tensor&)>;

// The gradient of function(x).sum() at `point`, computed on best_device().
Tensor gradient_at(const Values& point, const OfOneTensor& function) {
  const Tensor x = leaf(point);
  return grad({function(x.to(best_device())).sum()}, {x})[0];
}

Tensor numbers(const Index& values) { return tw::tensor(values, best_device()); }

// Checks derivatives up to third order, by running gradcheck and gradgradcheck on the gradient.
Verdict differentiates_thrice(const OfOneTensor& function, const Tensor& point) {
  return differentiates([&](const Tensors& x) { return grad({function(x[0]).sum()}, x, {}, true, true)[0]; },
                        {point.to(best_device()).detach()});
}

}  // namespace

TEST_CASE("prod has exact derivatives of every order when some factors are zero") {
  CHECK(holds(gradient_at({4, 0, 3, 0, 0, 2},
                          [](const Tensor& x) {
                            return x.view({2, 3}).prod(1);
                          }),
              {0, 12, 0, 0, 0, 0}));
  const Tensor point = leaf({0, 2, 0, 3, 0});
  CHECK(differentiates_thrice([](const Tensor& x) { return x.prod(); }, point));
  CHECK(differentiates_thrice(
      [](const Tensor& x) {
        return x.slice(0, 0, 2).scatter_reduce(0, numbers({0, 1, 0, 0, 1}), x, "prod");
      },
      point));
}

TEST_CASE("norm and std have gradient 0 where they are 0") {
  for (const double order : {0.5, 1.0, 2.0, 3.0}) {
    INFO("order " << order);
    CHECK(holds(gradient_at({0, 0, 0, -2},
                            [=](const Tensor& x) {
                              return x.view({2, 2}).norm(order, 1);
                            }),
                {0, 0, 0, -1}, 1e-12));
  }
  CHECK(holds(gradient_at({3, 3}, [](const Tensor& x) { return x.std(); }), {0, 0}));
}

TEST_CASE("ties share the gradient, except in ops that select by index, where the first gets it") {
  CHECK(holds(gradient_at({2, 1, 2}, [](const Tensor& x) { return x.max(); }), {0.5, 0, 0.5}));
  CHECK(holds(gradient_at({2, 1, 2}, [](const Tensor& x) { return std::get<0>(x.max(0)); }), {1, 0, 0}));
  CHECK(holds(gradient_at({2, 2, 1, 1},
                          [](const Tensor& x) {
                            return tw::max_pool1d(x.view({1, 4}), 2);
                          }),
              {1, 0, 1, 0}));
  // The first two elements are the tensor scattered into, and they tie with the maxima.
  for (const bool include_self : {false, true}) {
    const auto maxima = [=](const Tensor& x) {
      return x.slice(0, 0, 2).scatter_reduce(0, numbers({0, 1, 1, 1}), x.slice(0, 2), "amax", include_self) * 6;
    };
    CHECK(holds(gradient_at({0, 4, 0, 4, 4, 1}, maxima),
                include_self ? Values{3, 2, 3, 2, 2, 0} : Values{0, 0, 6, 3, 3, 0}));
  }
}

TEST_CASE("NaN wins both max and min, and sorts last") {
  const Tensor x = leaf({1, NAN, -HUGE_VAL, -0.0, NAN, 0}).to(best_device());
  CHECK(holds(tw::stack({x.max(), x.amin()}), {NAN, NAN}));
  CHECK(holds(tw::stack({x.argmax(), x.argmin()}), {1, 1}));
  CHECK(holds(x.argsort(), {2, 3, 5, 0, 1, 4}));
  CHECK(holds(x.argsort(0, true), {1, 4, 0, 3, 5, 2}));
  CHECK(holds(tw::max_pool1d(x.view({1, 6}), 2), {NAN, 0, NAN}));
}

TEST_CASE("the softmax family and the losses stay finite at the ends of the range") {
  const Tensor x = tw::tensor({1000., 1000., -HUGE_VAL}, best_device());
  CHECK(holds(x.softmax(0), {0.5, 0.5, 0}));
  CHECK(holds(x.logsumexp(0), {1000 + std::log(2)}, 1e-7));
  CHECK(holds(x.slice(0, 2).logsumexp(0), {-HUGE_VAL}));
  CHECK(holds(tw::binary_cross_entropy_with_logits(x.slice(0, 0, 2), numbers({0, 1}), {}, {}, 0), {1000, 0}));
  // An ignored row may hold anything.
  const auto loss = [](const Tensor& y) {
    return tw::nll_loss(y.view({2, 2}), numbers({-100, 1}), tw::ones({2}, y.options()));
  };
  CHECK(holds(gradient_at({NAN, HUGE_VAL, 1, 2}, loss), {0, 0, 0, -1}));
}

TEST_CASE("a value that another overwrites gets no gradient") {
  const Tensor twice = numbers({1, 0, 1});
  const auto zeros = [](const Tensor& like) { return like.new_zeros({2}); };
  CHECK(holds(gradient_at({5, 6, 7}, [&](const Tensor& x) { return zeros(x).index_put({twice}, x).square(); }),
              {0, 12, 14}));
  CHECK(holds(gradient_at({5, 6, 7}, [&](const Tensor& x) { return zeros(x).scatter(0, twice, x).square(); }),
              {0, 12, 14}));
}

TEST_CASE("a float32 element that is read more than 2^24 times gets all of its gradient") {
  const Tensor x = tw::ones({2}, tw::requires_grad());
  x.index_select(0, tw::zeros({18'000'000}, tw::kInt64)).sum().backward();
  CHECK(holds(x.grad(), {18'000'000, 0}));
  CHECK(holds(tw::ones({1}).expand({18'000'000}).cumsum(0)[-1], {18'000'000}));
}

TEST_CASE("singular matrices have the exact gradient of their determinant") {
  CHECK(holds(gradient_at({1, 2, 2, 4}, [](const Tensor& x) { return x.view({2, 2}).det(); }), {4, -2, -2, 1}));
  const Tensor diagonal = leaf({2, 3, 0, 1, 5}) * tw::eye(5, tw::kFloat64),
               gradient = grad({diagonal.det()}, {diagonal})[0];
  CHECK(holds(tw::stack({gradient[2][2], gradient.abs().sum()}), {30, 30}));
  CHECK(differentiates_thrice([](const Tensor& x) { return x.det(); }, tw::ones({3, 3})));
}

TEST_CASE("large matrices, which go to Eigen or NVIDIA's libraries, agree with their definitions") {
  on_each_target([](tw::Device device) {
    for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
      const double tolerance = dtype == tw::kFloat32 ? 1e-4 : 1e-12;
      const tw::TensorOptions options = tw::dtype(dtype).device(device);
      const Tensor unit = tw::eye(45, options), a = 0.03 * tw::randn({2, 45, 45}, options) + unit.flip(0);
      const Tensor b = tw::randn({2, 45, 3}, options), gram = a.matmul(a.mT()), factor = tw::linalg_cholesky(gram);
      CHECK(matches(a.matmul(tw::linalg_solve(a, b)), b, tolerance));
      CHECK(matches(a.inverse().matmul(a)[1], unit, tolerance));
      CHECK(matches(factor.tril().matmul(factor.mT()), gram, tolerance));
      CHECK(matches(a.det(), factor.diagonal(0, 1, 2).prod(1), tolerance));
      CHECK(matches(a.flip(1).slice(1, 1).slice(2, 1).flip(1).flip(2).det().sign(), tw::ones({2})));
      CHECK(holds(tw::stack({tw::eye(10, options).flip(0).det(), tw::ones({10, 10}, options).det()}), {-1, 0}));
    }
  });
}

TEST_CASE("tensors, masks, slices and integers mix in one index") {
  const Tensor x = tw::arange(24, best_device()).view({2, 3, 4}), pair = tw::tensor({-1, 0});
  CHECK(matches(x.index({Slice(), pair, 1}), {{2, 2}, {9, 1, 21, 13}}));
  CHECK(matches(x.index({pair, Slice(1), pair}), {{2, 2}, {19, 23, 4, 8}}));
  CHECK(matches(x.index({None, Ellipsis, pair.view({2, 1}), pair})[0][1], {{2, 2}, {23, 20, 15, 12}}));
  CHECK(matches(x.index({x.select(2, 0) > 12, Slice(0, 2)}), {{2, 2}, {16, 17, 20, 21}}));
  CHECK(matches(x.index({x > 21}), {{2}, {22, 23}}));
  CHECK(holds(x[pair[0]][0], {12, 13, 14, 15}));
  CHECK(FAILS("use index({i}) and index_put_", x[x > 21] = 0));
  CHECK(x.index({true, pair[1]}).sizes() == tw::IntArrayRef{1, 3, 4});
  CHECK(x.index({false}).sizes() == tw::IntArrayRef{0, 2, 3, 4});
  CHECK(holds(x.index_put_({0, pair, Slice(1, 3)}, -1)[0].sum(1), {1, 22, 17}));
  CHECK(holds(x[1][0].index_put_({pair}, x[1][0].slice(0, 0, 2)), {13, 13, 14, 12}));
  CHECK(FAILS("must hold integers or bool, got float32", x.index({tw::ones({1})})));
  CHECK(FAILS("do not broadcast", x.index({pair, tw::arange(3)})));
  CHECK(FAILS("index 2 is out of range for a dim of size 2", x.cpu().index({pair + 2})));
}

TEST_CASE("loops that read or write by index are linear, in backward too") {
  const int order = GENERATE(1, 2);
  const auto cost = [&](int64_t rows) {
    const Tensor table = tw::ones({rows, 8}, tw::requires_grad()), out = tw::zeros({rows, 8});
    return bytes_touched([&] {
      for (int64_t row = 0; row < rows; ++row) {
        const Tensor index = tw::tensor({row, (row + 1) % rows});
        out.index_put_({index}, table.index({index}).square());
        out.index_add_(0, index, table.index_select(0, index));
      }
      const Tensor slope = grad({out.square().sum()}, {table}, {}, true, order > 1)[0];
      if (order > 1) slope.square().sum().backward();
    });
  };
  CHECK(cost(400) < 5 * cost(100));
}

TEST_CASE("batch_norm keeps running statistics with the unbiased variance") {
  const Tensor x = leaf({1, 5}, {2, 1}), mean = tw::ones({1}, tw::kFloat64), variance = mean.clone();
  tw::batch_norm(x, {}, {}, mean, variance, true, 0.25);
  CHECK(holds(tw::cat({mean, variance}), {1.5, 2.75}));
  CHECK_FALSE(mean.requires_grad());
}

TEST_CASE("an accessor follows the strides") {
  const Tensor x = tw::arange(6).view({2, 3}).t();
  const auto elements = x.accessor<int64_t, 2>();
  elements[2][0] = 9;
  CHECK((elements.size(0) == 3 && elements[1][1] == 4 && x[2][0].item<int>() == 9));
  CHECK(FAILS("has shape [3, 2], not 1 dims", x.accessor<int64_t, 1>()));
  CHECK(FAILS("holds int64, not float32", x.accessor<float, 2>()));
}

TEST_CASE("reductions hold where a partial result would leave the dtype's range") {
  const auto reals = [](const Values& values) {
    return tw::tensor(values, tw::dtype(tw::kFloat32).device(best_device()));
  };
  CHECK(holds(reals({4, 0.25}).repeat({1001}).prod(), {1}));
  CHECK(holds(reals({1e20, -1e20}).std(false) / 1e20, {1}, 1e-6));
  CHECK(holds(reals({1e-25, -1e-25}).std(false) * 1e25, {1}, 1e-6));
  CHECK(holds(reals({NAN, -3, 0}).norm(0), {2}));
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  const Tensor means = numbers({0, 0}).scatter_reduce(
      0, numbers({0, 0, 1, 1}), numbers({kLarge, kLarge + 1, -kLarge, -kLarge - 1}), "mean", false);
  CHECK(means.equal(numbers({kLarge, -kLarge - 1})));
}

TEST_CASE("only the singular matrices of a batch take the slow cofactor path in det's backward") {
  const auto with_a_singular_one = [](int64_t batch, int64_t n) {
    const Tensor a = tw::eye(n, tw::kFloat64).repeat({batch, 1, 1});
    a[1][0][0] = 0;
    return a.requires_grad_();
  };
  const Tensor a = with_a_singular_one(40, 12), expected = tw::eye(12, tw::kFloat64).repeat({40, 1, 1});
  expected[1].slice(0, 1).zero_();
  CHECK(bytes_touched([&] { a.det().sum().backward(); }) < 10 * 12 * 12 * 12 * 12 * sizeof(double) * 2);
  CHECK(matches(a.grad(), expected));
  CHECK(FAILS("matrix 1 of the flattened batch is singular", with_a_singular_one(2, 129).det().sum().backward()));
}

TEST_CASE("max pooling does not iterate over its padding") {
  const Tensor x = tw::tensor({{1., 2.}}, best_device());
  CHECK(holds(tw::max_pool1d(x, int64_t{1} << 40, 1, int64_t{1} << 39), {2, 2, 2}));
}

TEST_CASE("a leading bool argument of sort and argsort means stable, not a dim") {
  const Tensor x = tw::tensor({{3, 1, 2}, {0, 5, 4}});
  CHECK(holds(x.argsort(true, -1), {1, 2, 0, 0, 2, 1}));
  CHECK(holds(tw::argsort(x, true, 0), {1, 0, 0, 0, 1, 1}));
  CHECK(holds(std::get<0>(tw::sort(x, true, 0, true)), {3, 5, 4, 0, 1, 2}));
}

TEST_CASE("gradcheck promotes copies and zeros_like of a captured float32 tensor to float64") {
  const Tensor w = tw::rand({2}), first = tw::tensor({0});
  const auto uses_weight = [&](const Tensors& x) {
    return w.index_put({first}, x[0][0]) * x[0] + tw::binary_cross_entropy_with_logits(w, x[0]) +
           tw::zeros_like(w).index_add_(0, first, x[0].slice(0, 1)) + w.clone().fill_(x[0][1]);
  };
  CHECK(differentiates(uses_weight, {tw::rand({2})}));
}

TEST_CASE("cumprod has exact derivatives at zeros") {
  const Tensor x = leaf({2, 0, 3, 0, 5});
  CHECK(holds(tw::autograd::grad({x.cumprod(0).sum()}, {x})[0], {1, 8, 0, 0, 0}));
  CHECK(differentiates([](const Tensors& in) { return in[0].cumprod(0); }, {x}));
}

TEST_CASE("cdist puts equal points at exactly 0, with the gradient 0, also far from the origin") {
  const int64_t count = GENERATE(5, 60);
  const Tensor points = (tw::randn({count, 3}) + 1000).requires_grad_(), distances = tw::cdist(points, points);
  CHECK(holds(distances.diagonal(), Values(count, 0)));
  CHECK(matches(distances, (points.unsqueeze(1) - points).norm(2, -1), 1e-6));
  CHECK(holds(tw::autograd::grad({distances.trace()}, {points})[0], Values(3 * count, 0)));
}

TEST_CASE("cdist keeps its precision beside a far point, between far clusters and at extreme scales") {
  const tw::ScalarType dtype = GENERATE(tw::kFloat32, tw::kFloat64);
  const double extreme = dtype == tw::kFloat32 ? 1e25 : 1e170, tolerance = dtype == tw::kFloat32 ? 1e-6 : 1e-11;
  const Tensor near = tw::randn({2, 40, GENERATE(2, 16)}, dtype), rows = tw::arange(40).unsqueeze(1);
  for (const Tensor& points : {near + 1e9 * (rows == 39), near + 1e5 * (rows % 20), near * extreme, near / extreme}) {
    const Tensor a = points.requires_grad_(), b = a[0] * 1.0001;
    const Tensor distances = tw::cdist(a, b), expected = (a.unsqueeze(2) - b).norm(2, -1);
    CHECK(holds(distances / expected, Values(expected.numel(), 1), tolerance));
    CHECK(matches(grad({distances.sum()}, {a}, {}, true)[0], grad({expected.sum()}, {a})[0], 100 * tolerance));
  }
}

TEST_CASE("a matrix with NaN does not count as singular") {
  const Tensor a = leaf({NAN, 0, 0, 1, 0, 0, 0, NAN}, {2, 2, 2});
  CHECK(holds(std::get<1>(tw::linalg_slogdet(a)), {NAN, NAN}));
  CHECK(tw::linalg_inv(a[0]).isnan().any().item<bool>());
}

TEST_CASE("lgamma, logaddexp and the remainders are right at the ends of their domains") {
  const Tensor x = leaf({-2.5, -0.3, 1e-3, 40});
  CHECK(holds(x.lgamma(), {std::lgamma(-2.5), std::lgamma(-0.3), std::lgamma(1e-3), std::lgamma(40)}, 1e-14));
  CHECK(differentiates([](const Tensors& in) { return in[0].lgamma(); }, {leaf({-2.5, -0.3, 40})}));
  CHECK(holds(tw::logaddexp(leaf({-HUGE_VAL, HUGE_VAL, 1000, -HUGE_VAL}), leaf({-HUGE_VAL, HUGE_VAL, 1000, 2})),
              {-HUGE_VAL, HUGE_VAL, 1000 + std::log(2), 2}, 1e-15));
  CHECK(holds(tw::full({1}, INT64_MIN) % -1, {0}));
  CHECK(holds(tw::fmod(tw::full({1}, INT64_MAX), 10), {7}));
  CHECK(holds(leaf({1, -1}) % 0, {NAN, NAN}));
  CHECK(holds(tw::median(leaf({1, NAN, 0})), {NAN}));
}

TEST_CASE("einsum sums narrow integers in int64, and a factor of 0 removes a term of addmm") {
  const Tensor bytes = tw::full({1, 2}, 200, tw::kUInt8), nan = leaf({NAN}, {1, 1}), one = leaf({1}, {1, 1});
  CHECK(holds(tw::einsum("ij->i", {bytes}), {400}));
  CHECK(holds(tw::einsum("ij,kl->", {bytes, bytes}), {160'000}));
  CHECK(holds(tw::einsum("ii", {bytes.expand({2, 2})}), {400}));
  CHECK(holds(tw::einsum("ij->", {bytes > 0}), {2}));
  CHECK(tw::einsum("ij,kj", {bytes, bytes}).dtype() == tw::kUInt8);
  CHECK(holds(tw::cat({tw::addmm(one, nan, one, 1, 0), tw::addmm(nan, one, one, 0)}), {1, 1}));
}

TEST_CASE("logarithms are exact at powers of their base") {
  CHECK(holds(leaf({1e-5, 1000, 1e15}).log10(), {-5, 3, 15}));
  CHECK(holds(leaf({0x1p-1070, 0x1p29}).log2(), {-1070, 29}));
}
