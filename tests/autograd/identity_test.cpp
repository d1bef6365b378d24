// Changes that all handles on a tensor see, and the references that in-place methods return.
#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;

static_assert(std::is_same_v<decltype(std::declval<const Tensor&>().add_(1).relu_()), Tensor&>);
static_assert(std::is_same_v<decltype(Tensor().add_(1)), Tensor>, "a reference to a temporary could dangle");

TEST_CASE("set_data keeps a leaf's identity, hooks and optimizer") {
  const Tensor x = leaf({1, 2});
  tw::optim::SGD optimizer({x}, 1);
  x.register_hook([](const Tensor& gradient) { return 2 * gradient; });
  const Tensor earlier = x.square().sum();
  x.set_data(leaf({5, 6}));
  earlier.backward();
  CHECK(holds(tw::cat({x, x.grad()}), {5, 6, 4, 8}));

  const Tensor outdated = x.sum();
  x.set_data(tw::ones({3}));
  CHECK_FALSE(x.grad().defined());
  CHECK_THROWS_AS(outdated.backward(), tw::Error);
  x.sum().backward();
  optimizer.step();
  CHECK(holds(x, {-1, -1, -1}));
  CHECK(FAILS("only a leaf can get another shape", (x * 2).set_data(tw::ones({2}))));
  CHECK(FAILS("only floating-point tensors have gradients", x.set_data(tw::arange(3))));
}

TEST_CASE("after an in-place change of shape, earlier views still share values and gradients") {
  const auto function = [](const Tensors& in) {
    const Tensor base = in[0] * 2, row = base[1];
    base.t_().unsqueeze_(0);
    row.mul_(in[0][0]);
    base[0][2].sin_();
    return tw::cat({base.squeeze_().flatten(), row});
  };
  const Tensor x = leaf({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK(holds(function({x}), {2, 8, 4, 20, std::sin(6), std::sin(36), 8, 20, std::sin(36)}, 1e-15));
  CHECK(differentiates(function, {x}));

  CHECK(FAILS("can only change under a NoGradGuard", x.t_()));
  const Tensor doubled = x * 2;
  const tw::NoGradGuard no_recording;
  CHECK(FAILS("would cut the graph", doubled.t_()));
  CHECK(x.t_().sizes() == tw::IntArrayRef{3, 2});
  CHECK(x.requires_grad());
}

TEST_CASE("resize_ keeps the first elements, and detach_ cuts only what follows") {
  const Tensor counts = tw::arange(4);
  CHECK(holds(Tensor(counts).resize_({2, 3}), {0, 1, 2, 3, 0, 0}));
  CHECK(holds(counts.resize_({2}), {0, 1}));
  const Tensor x = leaf({3}), y = x * 2, before = y.square();
  CHECK(FAILS("cannot resize a tensor that requires a gradient", y.resize_({2})));
  CHECK(y.grad_fn()->name() == "MulBackward0");
  y.detach_();
  (before + y * x).backward();
  CHECK(holds(x.grad(), {30}));
}
