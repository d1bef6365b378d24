// The CPU's kernels, at sizes that reach their tiled, split-K and multithreaded paths.
#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>

#include "cpu/runtime/instruction_sets.h"
#include "tests/ops/records/record.h"
#include "tests/support/catch.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::grad;

namespace {

// The largest error in ULPs, over inputs of every magnitude and the special values.
template <class T>
double worst_error(const std::function<Tensor(const Tensor&)>& function, long double (*exact)(long double),
                   T& worst_input) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> inputs = {0, 1, 0.5, 1.5, 2.5, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent)
    inputs.push_back(std::ldexp(T{1.3}, exponent));
  for (int step = 1; step < 3000; ++step) inputs.push_back(static_cast<T>(step * step * 1e-4));
  for (size_t i = 0, count = inputs.size(); i < count; ++i) inputs.push_back(-inputs[i]);
  const Tensor results = function(tw::from_blob(inputs.data(), {std::ssize(inputs)}, tw::detail::dtype_of<T>()));
  double worst = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const long double wanted = exact(inputs[i]);
    const T got = results.data_ptr<T>()[i], rounded = static_cast<T>(wanted);
    if (got == rounded || (std::isnan(got) && std::isnan(rounded))) continue;
    const T unit = std::nextafter(std::abs(rounded), Limits::infinity()) - std::abs(rounded);
    const auto error = static_cast<double>(std::abs(got - wanted) / unit);
    if (error <= worst) continue;
    worst = std::isnan(error) ? HUGE_VAL : error;
    worst_input = inputs[i];
  }
  return worst;
}

std::string bits_of(const Tensors& tensors) {
  std::string bits;
  for (const Tensor& tensor : tensors)
    bits.append(static_cast<const char*>(tensor.contiguous().data_ptr()), tensor.numel() * tensor.element_size());
  return bits;
}

}  // namespace

TEST_CASE("matrix products are exact on every path") {
  const std::vector<Index> shapes = {{25, 64, 64},   {7, 500, 33},   {100, 140, 200}, {530, 270, 70},
                                     {300, 2100, 1}, {1, 2100, 300}, {3, 2, 600},     {9, 2111, 70},
                                     {53, 601, 300}, {12000, 3, 4},  {5, 4, 1}};
  for (const Index& shape : shapes) {
    INFO("m, k, n = " << tw::IntArrayRef(shape));
    const Tensor a = whole_numbers({shape[0], shape[1]}), b = whole_numbers({shape[2], shape[1]}),
                 bias = whole_numbers({shape[2]});
    const Tensor expected = tw::linear(a.to(tw::kInt64), b.to(tw::kInt64), bias.to(tw::kInt64));
    REQUIRE(matches(expected[-1], (a[-1] * b).sum(1) + bias));
    on_each_instruction_set([&] {
      for (const tw::ScalarType dtype : {tw::kFloat32, tw::kFloat64}) {
        for (const Tensor& left : {a.to(dtype), a.t().to(dtype, false, true).t()}) {
          for (const Tensor& right : {b.to(dtype), b.t().to(dtype, false, true).t()})
            REQUIRE(tw::linear(left, right, bias.to(dtype)).equal(expected));
        }
      }
    });
  }
}

TEST_CASE("a large product is exact for any number of rows") {
  const Tensor a = whole_numbers({420, 130}), b = whole_numbers({130, 131});
  const Tensor expected = a.to(tw::kInt64).mm(b.to(tw::kInt64));
  for (int64_t rows = 1; rows <= a.size(0); ++rows) {
    INFO(rows << " rows");
    // Scale by `rows`, or a row that the kernel skipped could still hold the right values from the last iteration.
    REQUIRE((a.slice(0, 0, rows) * rows).mm(b).equal(expected.slice(0, 0, rows) * rows));
  }
}

TEST_CASE("batches of small matrix products are exact") {
  for (const Index& shape : {Index{1, 1, 1}, Index{3, 3, 3}, Index{4, 2, 1}, Index{7, 1, 4}, Index{5, 5, 5}}) {
    INFO("m, k, n = " << tw::IntArrayRef(shape));
    const Tensor a = whole_numbers({3001, shape[0], shape[1]}), b = whole_numbers({3001, shape[2], shape[1]}).mT();
    const Tensor expected = a.to(tw::kInt64).bmm(b.to(tw::kInt64));
    REQUIRE(matches(expected[-1], (a[-1].unsqueeze(2) * b[-1]).sum(1)));
    CHECK(a.bmm(b).equal(expected));
    CHECK(a.mT().to(tw::kFloat32).mT().bmm(b.to(tw::kFloat32)).equal(expected));
  }
}

TEST_CASE("large elementwise ops and sums are right in any layout") {
  const Tensor x = whole_numbers({3, 70, 600}), flipped = x.permute({2, 0, 1}), row = whole_numbers({70});
  const Array values = to_array(flipped), offsets = to_array(row);
  const Array expected = broadcast([](const Values& v) { return v[0] > 0 ? v[0] + v[1] : 1; })({values, offsets});
  Array by_middle = to_array(tw::zeros({600, 70})), by_outer = to_array(tw::zeros({3}));
  for_each_index(values.sizes, [&](const Index& i) {
    by_middle.values[i[0] * 70 + i[2]] += values.at(i);
    by_outer.values[i[1]] += values.at(i);
  });
  on_each_instruction_set([&] {
    REQUIRE(matches(tw::where(flipped > 0, flipped + row, 1), expected));
    REQUIRE(matches(x.to(tw::kFloat32).permute({2, 0, 1}).add_(row).masked_fill_(flipped <= 0, 1), expected));
    for (const Tensor& terms : {flipped, flipped.contiguous(), flipped.to(tw::kFloat32), flipped.to(tw::kInt32)}) {
      REQUIRE(matches(terms.sum(1), by_middle));
      REQUIRE(matches(terms.sum({0, 2}), by_outer));
      REQUIRE(matches(terms.sum(0).sum(1), by_outer));
    }
  });
}

TEST_CASE("sums of narrow integers that are converted to int64 in chunks") {
  const Tensor bytes = tw::randint(256, {3, 1, 1501}).to(tw::kUInt8).expand({1, 3, 4099, 1501});
  const Tensor wide = bytes.select(2, 0).to(tw::kInt64);
  CHECK(bytes.sum().equal(wide.sum() * 4099));
  CHECK(bytes.sum(2).equal(wide * 4099));
  CHECK(bytes.sum({1, 3}, true).equal(wide.sum().expand({1, 1, 4099, 1})));
}

TEST_CASE("long float32 sums keep their accuracy") {
  const Tensor tenths = tw::full({20'000'000}, 0.1F);
  const double tenth = 0.1F;
  CHECK(holds(tenths.sum(), {2e7 * tenth}, 1e-7));
  CHECK(holds(tenths.view({-1, 2}).mean(0), {tenth, tenth}, 1e-7));
  const Tensor w = tw::ones({1, 1, 1, 1, 1}, tw::requires_grad());
  on_each_instruction_set([&] {
    CHECK(holds(grad({tw::conv3d(tenths.view({1, 1, 500, 200, 200}), w).sum()}, {w})[0], {2e7 * tenth}, 1e-5));
  });
  for (const int64_t channels : {2, 8}) {
    const Tensor mixing = tw::ones({channels, channels, 1, 1, 1}, tw::requires_grad());
    const Tensor y = tw::conv3d(tenths.view({1, channels, -1, 100, 200}), mixing);
    CHECK(holds(grad({y.sum()}, {mixing})[0].max(), {2e7 * tenth / static_cast<double>(channels)}, 1e-5));
  }
}

TEST_CASE("SIMD math functions are within 4 ULPs") {
#define FUNCTION(name, exact)                                                                    \
  {                                                                                              \
#name, [](const Tensor& x) { return x.name(); }, [](long double x) { return std::exact(x); } \
  }
  const std::vector<std::tuple<const char*, std::function<Tensor(const Tensor&)>, long double (*)(long double)>>
      functions = {FUNCTION(exp, exp),   FUNCTION(expm1, expm1), FUNCTION(log, log),         FUNCTION(log1p, log1p),
                   FUNCTION(tanh, tanh), FUNCTION(sin, sin),     FUNCTION(cos, cos),         FUNCTION(erf, erf),
                   FUNCTION(sqrt, sqrt), FUNCTION(floor, floor), FUNCTION(round, nearbyint), FUNCTION(ceil, ceil)};
  on_each_instruction_set([&] {
    for (const auto& [name, function, exact] : functions) {
      float narrow = 0;
      double wide = 0;
      const double narrow_error = worst_error(function, exact, narrow), wide_error = worst_error(function, exact, wide);
      INFO(name << " is worst at " << narrow << " in float32 and at " << wide << " in float64");
      CHECK(narrow_error <= 4);
      CHECK(wide_error <= 4);
    }
  });
}

TEST_CASE("results are the same to the bit on any number of threads") {
  const auto run = [](int threads) {
    tw::set_num_threads(threads);
    tw::manual_seed(3);
    const Tensor x = tw::randn({1, 3, 20, 30, 40}, tw::requires_grad()),
                 w = tw::randn({6, 3, 3, 3, 3}, tw::requires_grad());
    const Tensor matrix = tw::randn({240, 300}, tw::requires_grad());
    const Tensor y = tw::elu(tw::conv3d(x, w, {}, 1, 1)).view({600, 240}).mm(matrix).tanh();
    Tensors results = grad({y.square().mean()}, {x, w, matrix});
    results.insert(results.end(), {y, y.sum(0), y.sum(1), y.sum()});
    for (const Index& filter : {Index{2, 1, 3, 3, 3}, Index{34, 34, 1, 3, 3}, Index{20, 20, 1, 1, 1}}) {
      const Tensors leaves = {tw::randn({2, filter[0], 48 / filter[0] + 2, 24, 40}, tw::requires_grad()),
                              tw::randn(filter, tw::requires_grad())};
      results.push_back(tw::conv3d(leaves[0], leaves[1], {}, 1, 0, 1, filter[0] / filter[1]));
      for (const Tensor& gradient : grad({results.back().square().sum()}, leaves)) results.push_back(gradient);
    }
    const Tensor image = tw::randn({3, 6, 50, 70}, tw::requires_grad()), gain = tw::randn({6}, tw::requires_grad());
    const Tensor index = tw::randint(50, image.sizes());
    for (const Tensor& result : {image.softmax(3), image.log_softmax(1), tw::group_norm(image, 2, gain),
                                 tw::batch_norm(image, gain, gain, {}, {}, true, 0.1, 1e-5), image.gather(2, index),
                                 tw::max_pool2d(image, 3, 2), image.sum(3), image.view({-1, 3}).sum(0)}) {
      results.insert(results.end(), {result, grad({result.square().sum()}, {image})[0]});
    }
    return bits_of(results);
  };
  const int usual = tw::get_num_threads();
  on_each_instruction_set([&] {
    const std::string serial = run(1);
    for (const int threads : {2, 5, 64}) CHECK((run(threads) == serial));
  });
  tw::set_num_threads(usual);
  CHECK(FAILS("from 1 to 1024, got 0", tw::set_num_threads(0)));
}

TEST_CASE("the widest instruction set is the default") {
  namespace cpu = tw::detail::cpu;
  CHECK(&cpu::find_instruction_set("") == cpu::usable_instruction_sets().back());
  std::string names;
  on_each_instruction_set([&] { names += " " + tw::cpu::instruction_set(); });
  CHECK(std::string(" baseline avx2 avx512").starts_with(names));
}

TEST_CASE("the user's own Eigen works beside ours") {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Matrix a = Matrix::Random(150, 150);
  Matrix product = a * a;
  const Tensor shared = tw::from_blob(a.data(), {150, 150});
  on_each_instruction_set([&] {
    CHECK(shared.mm(shared).allclose(tw::from_blob(product.data(), {150, 150}), 0, 1e-4));
  });
}

// Hidden, because it needs a process of its own in which no worker thread has started.
TEST_CASE("small ops start no worker", "[.small_work]") {
  const auto running = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  tw::set_num_threads(2);
  const auto alone = running();
  for (const int64_t edge : {32, 100}) {
    const Tensor x = tw::randn({edge, edge}, tw::requires_grad()), rows = tw::randint(edge, {edge});
    const Tensor picked = x.index_select(0, rows).index_add(1, rows, x) + x.gather(0, tw::randint(edge, x.sizes()));
    (picked.relu().sum(0) * tw::cat({x, x}).mean(0)).sum().backward();
    CHECK(running() == alone);
  }
  tw::ones({1 << 20}).exp_();
  CHECK(running() == alone + 1);
}
