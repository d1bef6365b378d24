// Elementwise ops, reductions, gather and scatter on random shapes and strides, against naive loops.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

namespace {

class Layouts {
 public:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(end)); }

  // A random shape, with sizes below and above the SIMD width, the threshold for a long row, and the tile size.
  Index sizes(int64_t most_elements) {
    constexpr int64_t kSizes[] = {1, 2, 3, 5, 9, 16, 17, 31, 33, 70, 130, 600};
    Index drawn;
    for (int64_t left = 1 + below(4), count = 1; left > 0; --left) {
      const int64_t size = kSizes[below(std::ssize(kSizes))];
      drawn.push_back(count * size <= most_elements ? size : 1);
      count *= drawn.back();
    }
    return drawn;
  }

  Index broadcast_from(Index sizes) {
    for (int64_t& size : sizes) size = below(3) == 0 ? 1 : size;
    return sizes;
  }

  // A tensor of `values` with a random dim order and random gaps in memory. No kernel is used to fill it.
  Tensor stored(const Array& values, tw::ScalarType dtype) {
    Index order(values.sizes.size()), strides = order;
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(2) == 0) std::shuffle(order.begin(), order.end(), random_);
    int64_t span = 1;
    for (const int64_t d : order) {
      strides[d] = span * (below(6) == 0 ? 2 : 1);
      span = strides[d] * (values.sizes[d] + (below(6) == 0 ? 1 : 0));
    }
    Array memory{{span}, Values(span, 1)};
    for_each_index(values.sizes, [&](const Index& i) {
      memory.values[std::inner_product(i.begin(), i.end(), strides.begin(), int64_t{0})] = values.at(i);
    });
    const Tensor owner = to_tensor(memory, dtype);
    return tw::from_blob(
        owner.data_ptr(), values.sizes, strides, [owner](void* /*data*/) {}, dtype);
  }

  Array whole(const Index& sizes, int64_t end = 7) {
    return Array::generate(sizes, [&](const Index& /*unused*/) { return static_cast<double>(below(end)); });
  }

 private:
  std::mt19937_64 random_{11};
};

double& cell(Array& array, const Index& index) {
  int64_t position = 0;
  for (size_t d = 0; d < index.size(); ++d) position = position * array.sizes[d] + (array.sizes[d] == 1 ? 0 : index[d]);
  return array.values.at(position);
}

Array filled(const Index& sizes, double value) {
  return Array::generate(sizes, [&](const Index& /*unused*/) { return value; });
}

constexpr tw::ScalarType kWalkedDtypes[] = {tw::kFloat32, tw::kFloat64, tw::kInt32, tw::kUInt8};

}  // namespace

TEST_CASE("elementwise ops and copies are right for random strides") {
  Layouts draw;
  for (int round = 0; round < 80; ++round) {
    const Index sizes = draw.sizes(round % 10 == 0 ? 40'000 : 5000);
    const tw::ScalarType dtype = kWalkedDtypes[round % 4];
    INFO("round " << round << ", shape " << tw::IntArrayRef(sizes) << ", " << dtype);
    const Array x = draw.whole(sizes), y = draw.whole(draw.broadcast_from(sizes));
    const Array mask = draw.whole(draw.broadcast_from(sizes), 2);
    const Tensor a = draw.stored(x, dtype), b = draw.stored(y, dtype), chosen = draw.stored(mask, tw::kBool);
    const Tensor target = draw.stored(x, dtype);
    const Array picked = Array::generate(sizes, [&](const Index& i) { return mask.at(i) != 0 ? x.at(i) : y.at(i); });
    const Array is_less = Array::generate(sizes, [&](const Index& i) { return x.at(i) < y.at(i) ? 1 : 0; });
    const Array sums = Array::generate(sizes, [&](const Index& i) { return x.at(i) + y.at(i); });
    on_each_instruction_set([&] {
      REQUIRE(matches(tw::where(chosen, a, b), picked));
      REQUIRE(matches(a < b, is_less));
      REQUIRE(matches(a.to(tw::kInt64), x));
      REQUIRE(matches(target.copy_(a).add_(b), sums));
    });
  }
}

TEST_CASE("sum, amax, argmax and argmin are right along each dim of random shapes") {
  Layouts draw;
  for (int round = 0; round < 80; ++round) {
    const Index sizes = draw.sizes(round % 10 == 0 ? 40'000 : 4000);
    const int64_t dim = draw.below(std::ssize(sizes));
    INFO("round " << round << ", shape " << tw::IntArrayRef(sizes) << ", dim " << dim);
    Index kept = sizes;
    kept[dim] = 1;
    Array x = draw.whole(sizes, 40), sums = filled(kept, 0), largest = filled(kept, -HUGE_VAL), places = sums;
    for (double& value : x.values) {
      if (round % 3 == 0 && draw.below(60) == 0) value = NAN;
      if (round % 5 == 0 && draw.below(20) > 0) value = -HUGE_VAL;
    }
    for_each_index(sizes, [&](const Index& i) {
      cell(sums, i) += x.at(i);
      if (std::isnan(cell(largest, i)) || x.at(i) <= cell(largest, i)) return;
      cell(largest, i) = x.at(i);
      cell(places, i) = static_cast<double>(i[dim]);
    });
    const Tensor a = draw.stored(x, kWalkedDtypes[round % 2]);
    on_each_instruction_set([&] {
      for (const Tensor& input : {a, a.contiguous()}) REQUIRE(matches(input.sum(dim, true), sums));
      REQUIRE(matches(a.amax(dim, true), largest));
      REQUIRE(matches(a.argmax(dim, true), places));
      REQUIRE(matches((-a).argmin(dim, true), places));
    });
  }
}

TEST_CASE("gather and the scatters are right for random shapes and indices") {
  Layouts draw;
  for (int round = 0; round < 60; ++round) {
    Index sizes = draw.sizes(round % 12 == 0 ? 20'000 : 1500);
    auto dim = static_cast<size_t>(draw.below(std::ssize(sizes)));
    if (round % 15 == 7) {  // few indices into a long axis
      sizes = {2, 4200, 2};
      dim = 1;
    }
    Index picks = sizes;
    picks[dim] = round % 15 == 7 ? 40 : 1 + draw.below(2 * sizes[dim]);
    Index drawn = round % 4 == 1 ? Index(sizes.size(), 1) : picks;
    drawn[dim] = picks[dim];
    INFO("round " << round << ", shape " << tw::IntArrayRef(sizes) << ", index " << tw::IntArrayRef(drawn));
    const Array x = draw.whole(sizes), source = draw.whole(picks), positions = draw.whole(drawn, sizes[dim]);
    const auto target_of = [&](Index i) {
      i[dim] = static_cast<int64_t>(positions.at(i));
      return i;
    };
    Array added = x, replaced = x, largest = x, gradient = filled(sizes, 0), last = filled(sizes, -1);
    for_each_index(picks, [&](const Index& i) {
      const Index target = target_of(i);
      cell(added, target) += source.at(i);
      cell(gradient, target) += source.at(i);
      cell(replaced, target) = source.at(i);
      cell(largest, target) = std::max(cell(largest, target), source.at(i));
      cell(last, target) = static_cast<double>(i[dim]);
    });
    const Array gathered = Array::generate(picks, [&](const Index& i) { return x.at(target_of(i)); });
    const Array stays = Array::generate(
        picks, [&](const Index& i) { return last.at(target_of(i)) == static_cast<double>(i[dim]) ? 1 : 0; });
    const auto along = static_cast<int64_t>(dim);
    for (const tw::Device device : {tw::Device(tw::kCPU), round % 4 < 2 && round < 24 ? best_device() : tw::kCPU}) {
      const tw::TensorOptions options = tw::dtype(kWalkedDtypes[round / 4 % 2]).device(device);
      const Tensor table = to_tensor(x, options).requires_grad_(), values = to_tensor(source, options).requires_grad_();
      const Tensor index = to_tensor(positions, options.dtype(tw::kInt64)).expand(picks);
      const Tensor picked = table.gather(along, index), written = table.scatter(along, index, values);
      REQUIRE(matches(picked, gathered));
      REQUIRE(matches(tw::autograd::grad({picked}, {table}, {values.detach()})[0], gradient));
      REQUIRE(matches(table.scatter_add(along, index, values), added));
      REQUIRE(matches(written, replaced));
      REQUIRE(matches(tw::autograd::grad({written.sum()}, {values})[0], stays));
      REQUIRE(matches(table.scatter(along, index, values.detach()), replaced));
      REQUIRE(matches(table.scatter_reduce(along, index, values, "amax"), largest));
    }
  }
}

TEST_CASE("flip and index_select are right along the last dim of many rows") {
  const Tensor x = tw::arange(100 * 19).view({100, 19});
  const auto columns = [](const Index& chosen) {
    return Array::generate({100, std::ssize(chosen)}, [&](const Index& i) { return 19 * i[0] + chosen[i[1]]; });
  };
  for (const Index& chosen : {Index{5}, Index{9, 8, 7, 6, 5}, Index{9, 8, 7, 7, 5}, Index{0, 18, 1}})
    CHECK(matches(x.index_select(1, tw::tensor(chosen)), columns(chosen)));
  CHECK(x.flip({1}).equal(2 * x.select(1, 9).unsqueeze(1) - x));
  CHECK(FAILS("index -1 is out of range", x.index_select(1, tw::tensor({1, 0, -1}))));
}

TEST_CASE("an out-of-range index among many is reported, and nothing is written") {
  const Tensor table = tw::zeros({300, 300}), index = tw::zeros({300, 300}, tw::kInt64);
  index[200][7].fill_(300);
  index[299][0].fill_(-4);
  for (const int64_t dim : {0, 1}) {
    CHECK(FAILS("index 300 is out of range for a dim of size 300", table.gather(dim, index)));
    CHECK(FAILS("index 300 is out of range", table.scatter_add_(dim, index, tw::ones({300, 300}))));
  }
  CHECK(table.abs().max().item<float>() == 0);
}

TEST_CASE("the index of gather and scatter may change before backward") {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2}), index = tw::zeros({2, 2}, tw::kInt64);
  const Tensor y = x.gather(1, index) + tw::zeros_like(x).scatter_add(0, index, x) * x.detach();
  index.fill_(1);
  y.sum().backward();
  CHECK(holds(x.grad(), {3, 2, 3, 2}));
}

TEST_CASE("scatter_add and index_add accumulate a repeated float32 index in double") {
  const Tensor tenths = tw::full({2, 1'000'000}, 0.1F), index = tw::zeros({2, 1'000'000}, tw::kInt64);
  const double total = 1e6 * static_cast<double>(0.1F);
  CHECK(holds(tw::zeros({2, 1}).scatter_add(1, index, tenths), {total, total}, 1e-7));
  CHECK(holds(tw::zeros({2, 1}).index_add(1, index[0], tenths), {total, total}, 1e-7));
}
