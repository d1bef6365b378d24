// The random number generator and its distributions.
#include <algorithm>
#include <cmath>

#include "core/kernels/philox.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;

TEST_CASE("the generator is Philox4x32-10") {
  // The known answer for a zero key and counter, from its authors' Random123.
  const std::vector<uint32_t> expected = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  CHECK(std::ranges::equal(tw::detail::philox(0, 0).words, expected));
}

TEST_CASE("the vector kernels draw the words of philox(), also where the counter carries") {
  constexpr uint64_t kSeed = 0xFEDCBA9876543210, kFirstBlock = (uint64_t{1} << 32) - 5;
  const Array expected = Array::generate({1001}, [](const Index& i) {
    return (tw::detail::philox(kSeed, kFirstBlock + i[0] / 4).words[i[0] % 4] >> 8) * 0x1p-24;
  });
  on_each_instruction_set([&] {
    tw::detail::set_random_position({kSeed, kFirstBlock});
    CHECK(matches(tw::rand({1001}), expected));
  });
}

TEST_CASE("a seed fixes the numbers, on every device and in every layout") {
  const auto draw = [](uint64_t seed, const Tensor& into) {
    tw::manual_seed(seed);
    return into.normal_();
  };
  const Tensor first = draw(5, tw::empty({3, 5})), next = tw::randn({3, 5});
  CHECK(matches(draw(5, tw::empty({5, 3}, best_device()).t()), first, 1e-6));
  CHECK((next == first).sum().item<int>() == 0);
  CHECK((draw(6, tw::empty({3, 5})) == first).sum().item<int>() == 0);
}

TEST_CASE("random integers, permutations and dropout have the expected frequencies") {
  tw::manual_seed(1);
  const auto frequencies = [](const Tensor& numbers) {
    return tw::zeros({3}).index_add(0, numbers, tw::ones_like(numbers, tw::kFloat32)) / numbers.numel();
  };
  CHECK(holds(frequencies(tw::randint(-1, 2, {90'000}) + 1), Values(3, 1.0 / 3), 0.005));
  Tensors firsts(6000);
  std::ranges::generate(firsts, [] { return tw::randperm(3)[0]; });
  CHECK(holds(frequencies(tw::stack(firsts)), Values(3, 1.0 / 3), 0.015));
  const Tensor kept = tw::dropout(tw::ones({90'000}), 0.2, true);
  CHECK(holds(tw::stack({kept.mean(), kept.max(), (kept == 0).mean(tw::kFloat32)}), {1, 1.25, 0.2}, 0.005));
}

TEST_CASE("random numbers have their distribution's moments") {
  const tw::ScalarType dtype = GENERATE(tw::kFloat32, tw::kFloat64);
  tw::manual_seed(1);
  const Tensor uniform = tw::rand({400'000}, dtype), normal = tw::randn({400'000}, dtype);
  CHECK(holds(tw::stack({uniform.mean(), uniform.square().mean()}), {1.0 / 2, 1.0 / 3}, 0.002));
  CHECK(holds(tw::stack({normal.mean(), normal.square().mean(), normal.pow(4).mean()}), {0, 1, 3}, 0.01));
  CHECK(holds((normal.slice(0, 1) * normal.slice(0, 0, -1)).mean(), {0}, 0.01));
  CHECK(holds((tw::empty({1000}).uniform_(1, std::nextafter(1.0F, 2.0F)) == 1).sum(), {1000}));
}

TEST_CASE("normal, bernoulli and multinomial draw with the given parameters") {
  tw::manual_seed(1);
  const Tensor weights = tw::tensor({1., 0., 3., 4.}), rows = weights.expand({50'000, 4});
  const Tensor normal = tw::normal(-rows, rows);
  CHECK(matches(tw::cat({normal.mean(0), normal.std(0)}), tw::cat({-weights, weights}), 0.01));
  CHECK(holds(tw::bernoulli(rows / 4).mean(0), {0.25, 0, 0.75, 1}, 0.005));
  const auto frequencies = [](const Tensor& drawn) { return tw::one_hot(drawn, 4).mean(0, false, tw::kFloat32); };
  CHECK(matches(frequencies(tw::multinomial(weights, 50'000, true)), weights / 8, 0.005));
  // The second draw is from what the first has left.
  const Tensor drawn = tw::multinomial(rows, 3);
  CHECK(holds(frequencies(drawn), {1 / 8., 0, 3 / 8., 4 / 8., 0.2, 0, 3 / 7., 2.6 / 7, 0.675, 0, 11 / 56., 0.9 / 7},
              0.005));
  CHECK((drawn.sum(1) == 5).all().item<bool>());
}
