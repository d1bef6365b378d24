// Sums, GEMMs, gathers and scatters, at sizes that take each path of their kernels.
#include <algorithm>
#include <numeric>
#include <random>

#include "tests/cuda/cuda_test.h"

using namespace testing;

TEST_CASE("sums over random dims and layouts are exact", "[kernels]") {
  std::mt19937 random(2);
  for (int round = 0; round < 90; ++round) {
    Index sizes, order(1 + random() % 4), dims;
    std::iota(order.begin(), order.end(), 0);
    for (const int64_t d : order) {
      sizes.push_back(static_cast<int64_t>(2 + random() % 6));
      if (random() % 2 == 0) dims.push_back(d);
    }
    sizes[random() % sizes.size()] =
        static_cast<int64_t>(2 + random() % (round % 5 == 0 ? 5000 / order.size() / order.size() : 70));
    std::ranges::shuffle(order, random);
    const Tensor host = whole_numbers(sizes).to(kDtypes[3 + round % 3]);
    const auto sum = [&](const Tensor& x) { return x.slice(-1, round % 2).permute(order).sum(dims); };
    INFO("shape " << host.sizes() << ", order " << tw::IntArrayRef(order) << ", dims " << tw::IntArrayRef(dims));
    REQUIRE(matches(sum(host.to(kDevice)), sum(host)));
  }
}

TEST_CASE("long sums go through several stages, keep their accuracy, and repeat to the bit", "[kernels]") {
  const double tenth = 0.1F;
  CHECK(holds(tw::full({1}, 0.1F, kDevice).expand({3'000'000}).mean(), {tenth}, 1e-7));
  CHECK(holds(tw::full({40'000, 2}, 0.1F, kDevice).sum(0), {4e4 * tenth, 4e4 * tenth}, 1e-7));
  CHECK(holds(tw::arange(30'000, kDevice).sum(), {15'000.0 * 29'999}));

  const Tensor x = tw::randn({20'001}, tw::dtype(tw::kFloat64).device(kDevice)).slice(0, 1);
  const auto total = x.sum().item<double>();
  CHECK(x.sum().item<double>() == total);
  CHECK(x.clone().sum().item<double>() == total);
}

TEST_CASE("matrix products are exact in every layout and dtype", "[kernels]") {
  for (const Index& shape : std::vector<Index>{{5, 7, 3}, {1, 6, 4}, {4, 1, 5}, {3, 5, 1}, {1, 1, 1}, {33, 20, 17}}) {
    const Tensor a = whole_numbers({2, shape[0], shape[1] + 1}), b = whole_numbers({2, shape[1], shape[2]});
    const Tensor bias = whole_numbers({shape[2]});
    for (int variant = 0; variant < 20; ++variant) {
      const auto run = [&](tw::Device device) {
        const auto placed = [&](const Tensor& x, bool by_columns) {
          const tw::TensorOptions options = tw::dtype(kDtypes[1 + variant / 4]).device(device);
          return by_columns ? x.transpose(1, 2).to(options, false, true).transpose(1, 2) : x.to(options);
        };
        const Tensor left = placed(a, variant % 2 == 1).slice(2, 1), right = placed(b, variant / 2 % 2 == 1);
        return tw::cat({left.bmm(right), left[1].matmul(right), tw::linear(left, right[1].t(), bias.to(left))});
      };
      INFO("m, k, n = " << tw::IntArrayRef(shape) << ", variant " << variant);
      REQUIRE(matches(run(kDevice), run(tw::kCPU)));
    }
  }
}

TEST_CASE("a batch may have more matrices than one call of cuBLAS takes", "[kernels]") {
  const Tensor a = whole_numbers({70'000, 1, 2}), b = whole_numbers({70'000, 2, 2});
  CHECK(a.to(kDevice).bmm(b.to(kDevice)).cpu().equal(a.bmm(b)));
}

TEST_CASE("matrix products use TF32 only on request") {
  // 1 + 2^-12 is 1 in TF32.
  const Tensor a = tw::full({128, 128}, 1 + 0x1p-12, kDevice), b = tw::ones({128, 128}, kDevice);
  CHECK(holds(a.mm(b)[5][7], {128 + 0x1p-5}));
  const WithSettings fast({.allow_tf32 = true});
  const tw::Profiler profiler;
  CHECK(holds(a.mm(b)[5][7], {128}, 1e-3));
  CHECK(row_of(profiler.report(), "mm").algorithm == "cublas-tf32");
  CHECK(holds(a.to(tw::kFloat64).mm(b.to(tw::kFloat64))[5][7], {128 + 0x1p-5}));
}

TEST_CASE("gathers and scatters are the CPU's to the bit, with few indices and with many", "[kernels]") {
  for (const Index& shape : std::vector<Index>{{2, 5, 40, 3}, {1, 256, 1100, 1}, {1, 70'000, 5000, 1}}) {
    const Tensor index = tw::rand({shape[2]}).square_().mul_(shape[1]).to(tw::kInt64);
    for (const tw::ScalarType dtype : kDtypes) {
      if (shape[2] > 100 && dtype != tw::kFloat64) continue;
      // Sums of these values are exact in double, however a long segment is cut into chunks.
      const auto draw = [&](int64_t count) {
        return tw::randn({shape[0], count, shape[3]}, tw::kFloat64).mul_(9 * 0x1p30).round_().div_(0x1p30).to(dtype);
      };
      const Tensor table = draw(shape[1]), source = draw(shape[2]);
      const Tensor device_table = table.to(kDevice), device_index = index.to(kDevice);
      INFO(tw::IntArrayRef(shape) << " " << dtype);
      CHECK(device_table.index_select(1, device_index).cpu().equal(table.index_select(1, index)));
      CHECK(device_table.index_add(1, device_index, source.to(kDevice)).cpu().equal(table.index_add(1, index, source)));
      // The last write stays only if the sort is stable.
      const Tensor each = index.unsqueeze(1).expand_as(source);
      CHECK(device_table.scatter(1, each.to(kDevice), source.to(kDevice)).cpu().equal(table.scatter(1, each, source)));
    }
  }
}

TEST_CASE("an index out of range touches nothing, and is an error at the next wait", "[kernels]") {
  const Tensor table = tw::arange(1., 4., kDevice);
  for (const int64_t bad : {int64_t{3}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
    const Tensor index = tw::tensor({int64_t{2}, bad, int64_t{0}}).to(kDevice);
    const std::string cause = "index " + std::to_string(bad) + " is out of range for a dim of size 3";
    const tw::CallSite line = tw::CallSite::here();

    const Tensor selected = table.index_select(0, index, line);
    CHECK(fails_at([] { tw::cuda::synchronize(); }, "index_select: " + cause, line));
    CHECK(holds(selected, {3, 0, 1}));

    const Tensor sums = table.index_add(0, index, table, 1, line);
    CHECK(fails_at([&] { sums[0].item(); }, "index_add: " + cause, line));
    CHECK(holds(sums, {4, 2, 4}));
  }
}

TEST_CASE("a bad index among several is named as the user wrote it", "[kernels]") {
  const Tensor x = tw::ones({3, 4}, kDevice), rows = tw::tensor({0, -4, 2}).cuda(),
               columns = tw::tensor({1, 1, 3}).cuda();
  const tw::CallSite line = tw::CallSite::here();
  x.index_put_({rows, columns}, 5, line);
  CHECK(fails_at([] { tw::cuda::synchronize(); }, "index -4 is out of range for a dim of size 3", line));
  CHECK(holds(x.sum(), {20}));
  CHECK(FAILS("the tensor is on cuda:0; call cpu() first", x.accessor<float, 2>()));
}
