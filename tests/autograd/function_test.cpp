// Custom functions, and gradcheck on right and wrong ones.
#include <cmath>
#include <sstream>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/targets.h"

using namespace testing;
using tw::autograd::AutogradContext;
using tw::autograd::Function;
using tw::autograd::variable_list;

namespace {

// scale * exp(a * b), from a saved input and a saved result.
struct ScaledExp : Function<ScaledExp> {
  static Tensor forward(AutogradContext* context, const Tensor& a, double scale, const Tensor& b) {
    Tensor y = scale * (a * b).exp();
    context->save_for_backward({a, b, y});
    return y;
  }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const Tensor common = gradients[0] * saved[2];
    return {context->needs_input_grad(0) ? common * saved[1] : Tensor(), Tensor(),
            context->needs_input_grad(1) ? common * saved[0] : Tensor()};
  }
};

// A Function whose forward and backward are supplied by the test.
struct Scripted : Function<Scripted> {
  using Script = std::function<variable_list(AutogradContext*, const variable_list&)>;
  static inline Script on_backward;
  static variable_list forward(AutogradContext* context, const variable_list& inputs, const Script& script) {
    return script(context, inputs);
  }
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return on_backward(context, gradients);
  }
};

#define SCRIPT(...)                                                                                          \
  [&]([[maybe_unused]] AutogradContext* context, [[maybe_unused]] const variable_list& x) -> variable_list { \
    __VA_ARGS__;                                                                                             \
  }

// x^3, with a backward of the test's choosing.
tw::GradcheckFunction cube_with(const std::function<Tensor(const Tensor& g, const Tensor& x)>& formula) {
  Scripted::on_backward = [=](AutogradContext* context, const variable_list& g) {
    return variable_list{formula(g[0], context->get_saved_variables()[0]), {}};
  };
  return [](const Tensors& inputs) {
    return Scripted::apply(variable_list{inputs.back()},
                           SCRIPT(context->save_for_backward(x); return {x[0].pow(3)}))[0];
  };
}

// The second derivative of y + x^2. The x^2 term gives the first derivative a grad_fn, whatever y's backward does.
Tensor second_derivative(const Tensor& y, const Tensor& x) {
  return tw::autograd::grad({tw::autograd::grad({(y + x * x).sum()}, {x}, {}, true, true)[0].sum()}, {x})[0];
}

// The values of x, with `factor` times the gradient.
Tensor with_gradient_times(double factor, const Tensor& x) { return x.detach() + (x - x.detach()) * factor; }

}  // namespace

TEST_CASE("a custom function has gradients to second order") {
  CHECK(differentiates([](const Tensors& x) { return ScaledExp::apply(x[0], 2.0, x[1]); },
                       {leaf({0.5, -1}), leaf({0.3}, {})}));
  CHECK(differentiates([](const Tensors& x) { return ScaledExp::apply(x[0], 2, x[1]); },
                       {tw::ones({2}), leaf({0.3, 1})}));
  const tw::NoGradGuard guard;
  CHECK_FALSE(ScaledExp::apply(leaf({1}), 1, leaf({1})).requires_grad());
}

TEST_CASE("a custom function's saved tensors are checked and freed") {
  const Tensor a = leaf({1}), b = a.clone();
  const auto first = std::pair(ScaledExp::apply(a, 1, b), tw::CallSite::here());
  first.first.backward();
  CHECK(fails_at([&] { first.first.backward(); }, "backward of ScaledExp: its saved tensors were freed", first.second));
  const Tensor second = ScaledExp::apply(a, 1, b);
  b.add_(1);
  CHECK_THROWS_AS(second.backward(), tw::Error);
}

TEST_CASE("unused outputs of a function get zero gradients, unless set_materialize_grads(false)") {
  const bool materialize = GENERATE(true, false);
  const Tensor input = leaf({1, 2});
  const variable_list y = Scripted::apply(variable_list{input}, SCRIPT({
                                            const Tensor flat = x[0] * 0;
                                            context->set_materialize_grads(materialize);
                                            context->mark_non_differentiable({flat});
                                            context->saved_data["factor"] = 3;
                                            return {x[0] * 2, x[0] * 3, x[0] > 1, flat};
                                          }));
  CHECK_FALSE(y[2].requires_grad());
  CHECK_FALSE(y[3].requires_grad());
  Scripted::on_backward = SCRIPT({
    CHECK(x[0].defined() == materialize);
    CHECK(FAILS("nothing was stored", context->saved_data["other"].toDouble()));
    CHECK(FAILS("not a tensor", context->saved_data["factor"].toTensor()));
    return {x[1] * context->saved_data["factor"].toInt(), {}};
  });
  y[1][1].backward();
  CHECK(holds(input.grad(), {0, 3}));
}

TEST_CASE("a function that returns its input leaves that input's grad_fn alone") {
  const Tensor input = leaf({1, 2}), middle = input * 1;
  Scripted::on_backward = SCRIPT(return {-x[0], {}});
  const Tensor reversed = Scripted::apply(variable_list{middle}, SCRIPT(return x))[0];
  reversed.mul_(10);
  (reversed + middle).sum().backward();
  CHECK(holds(middle, {1, 2}));
  CHECK(holds(input.grad(), {-9, -9}));
}

TEST_CASE("a function can change its input in place, also a view") {
  Scripted::on_backward = SCRIPT(return {x[0] * context->get_saved_variables()[0], {}});
  const auto exp_in_place = SCRIPT(context->mark_dirty(x); context->save_for_backward(x); return {x[0].exp_()});
  const auto on_a_row = [&](const Tensors& inputs) {
    Tensor y = inputs[0].clone();
    Scripted::apply(variable_list{y[1]}, exp_in_place);
    return y;
  };
  CHECK(differentiates(on_a_row, {leaf({1, 2, -1, 0.5}, {2, 2})}));
  CHECK(FAILS("Scripted: cannot write in place to a leaf", Scripted::apply(variable_list{leaf({1})}, exp_in_place)));
}

TEST_CASE("mark_dirty invalidates saved tensors, even if the write went through a raw pointer") {
  const Tensor y = leaf({3}).clone();
  const auto square = std::pair(y * y, tw::CallSite::here());
  Scripted::apply(variable_list{y}, SCRIPT(context->mark_dirty(x); *x[0].data_ptr<double>() = 5; return x));
  CHECK(fails_at([&] { square.first.backward(); }, "changed in place", square.second));
}

TEST_CASE("an error in a custom backward names the forward line and changes no grad()") {
  const Tensor input = leaf({1, 2}), shared = input + 1;
  const auto twice = SCRIPT(return {x[0] * 2});
  const auto call = std::pair(Scripted::apply(variable_list{shared}, twice)[0], tw::CallSite::here());
  const auto run = [&] { (shared * 5 + call.first + shared * 7).sum().backward(); };
  Scripted::on_backward = SCRIPT(throw std::runtime_error("planned fault"));
  CHECK(fails_at(run, "backward of Scripted: planned fault", call.second));
  Scripted::on_backward = SCRIPT(throw std::out_of_range("its own type"));
  CHECK_THROWS_AS(run(), std::out_of_range);
  Scripted::on_backward = SCRIPT(return {x[0]});
  CHECK(fails_at(run, "returned 1 gradients for 2 arguments", call.second));
  Scripted::on_backward = SCRIPT(return {x[0], x[0]});
  CHECK(fails_at(run, "argument 1, which is not a tensor", call.second));
  Scripted::on_backward = SCRIPT(return {tw::ones({3}), {}});
  CHECK(fails_at(run, "the gradient of input 0 has shape [3], but that input has shape [2]", call.second));
  Scripted::on_backward = SCRIPT(CHECK(FAILS("; in backward of Scripted, forward call at", x[0][7])); return {{}, {}});
  CHECK_FALSE(input.grad().defined());
  run();
  CHECK(holds(input.grad(), {12, 12}));
}

TEST_CASE("a custom backward can run a nested backward pass") {
  const auto recomputed = cube_with([](const Tensor& g, const Tensor& x) {
    const tw::AutoGradMode recording(true);
    const Tensor copy = x.detach().requires_grad_();
    copy.pow(3).backward(g);
    return copy.grad();
  });
  CHECK(tw::gradcheck(recomputed, {leaf({1, 2})}, kStrict));
}

TEST_CASE("gradcheck and gradgradcheck name a wrong gradient") {
  const Tensors inputs = {tw::arange(2), tw::tensor({{1., 2.}, {3., 4.}})};
  CHECK(differentiates(cube_with([](const Tensor& g, const Tensor& x) { return 3 * g * x * x; }), inputs));
  const auto wrong_at_three = cube_with([](const Tensor& g, const Tensor& x) { return g * (3 * x * x + (x == 3)); });
  for (const tw::GradcheckResult& result :
       {tw::gradcheck(wrong_at_three, inputs), tw::gradgradcheck(wrong_at_three, inputs)}) {
    CHECK_FALSE(result);
    CHECK(result.failed == 1);
    CHECK(result.input == 1);
    CHECK(result.element == Index{1, 0});
    CHECK(result.analytic == 28);
    CHECK(std::abs(result.numeric - 27) < 1e-6);
    std::ostringstream text;
    text << result;
    CHECK(mentions(text.str(), "by input 1, element [1, 0]: analytic 28, numeric 27"));
    CHECK(mentions(text.str(), "function_test.cpp:"));
  }
  CHECK_FALSE(tw::gradcheck(cube_with([](const Tensor& g, const Tensor& x) { return 3 * g.abs() * x * x; }), inputs));
  CHECK_FALSE(tw::gradcheck(cube_with([](const Tensor& g, const Tensor& x) { return -3 * g.abs() * x * x; }), inputs));
  CHECK_FALSE(tw::gradcheck([](const Tensors& x) { return x[1].detach() * 2; }, inputs));
}

TEST_CASE("gradgradcheck alone sees a backward that cannot be differentiated") {
  const Tensors inputs = {leaf({1, 2})};
  const auto half_detached = cube_with([](const Tensor& g, const Tensor& x) { return 3 * g * x * x.detach(); });
  CHECK(tw::gradcheck(half_detached, inputs));
  const tw::GradcheckResult result = tw::gradgradcheck(half_detached, inputs);
  CHECK_FALSE(result);
  CHECK(result.order == 2);
  CHECK(result.input == 0);
  CHECK(std::abs(result.numeric - 2 * result.analytic) < 1e-6);
  const auto blind = cube_with([](const Tensor& g, const Tensor& x) { return 3 * g.detach() * x * x; });
  CHECK(mentions(tw::gradgradcheck(blind, inputs).message, "by the output's gradient"));
  const auto unrecorded = cube_with([](const Tensor& g, const Tensor& x) { return (3 * g * x * x).detach(); });
  CHECK(mentions(tw::gradgradcheck(unrecorded, inputs).message, "cannot be differentiated twice"));
}

TEST_CASE("gradcheck and gradgradcheck fail on NaN") {
  const Tensors inputs = {leaf({1, 2})};
  const auto nan_gradient =
      cube_with([](const Tensor& g, const Tensor& x) { return (3 * g * x * x).masked_fill(x == 2, NAN); });
  CHECK(std::isnan(tw::gradcheck(nan_gradient, inputs).analytic));
  CHECK_FALSE(tw::gradcheck(nan_gradient, inputs));
  CHECK_FALSE(tw::gradgradcheck(nan_gradient, inputs));
  // The sqrt term adds 0 to the gradient, and infinity minus infinity to its derivative.
  const auto nan_curvature =
      cube_with([](const Tensor& g, const Tensor& x) { return 3 * g * x * x + x.sub(x).sqrt(); });
  CHECK(tw::gradcheck(nan_curvature, inputs));
  CHECK_FALSE(tw::gradgradcheck(nan_curvature, inputs));
  CHECK(std::isnan(tw::gradgradcheck(nan_curvature, inputs).analytic));
  CHECK(mentions(tw::gradcheck([](const Tensors& x) { return (-x[0]).log(); }, inputs).message, "nan"));
}

TEST_CASE("float32 functions are checked in float64, and their inputs stay as they are") {
  const Tensor x = tw::rand({2, 3}, tw::requires_grad()), weight = tw::rand({4, 3}),
               scale = tw::tensor(1e6F, tw::requires_grad());
  const auto model = [&](const Tensors& inputs) {
    const Tensor out = tw::zeros({2, 4});
    out[0] = tw::linear(inputs[0], weight).tanh()[1];
    return out + weight.select(1, 0) * inputs[1].log();
  };
  const tw::NoGradGuard guard;
  CHECK(differentiates(model, {x, scale}));
  CHECK(x.dtype() == tw::kFloat32);
  CHECK_FALSE(x.grad().defined());
  CHECK(tw::zeros({1}).dtype() == tw::kFloat32);
}

TEST_CASE("gradcheck does not pass what it cannot check") {
  const auto same = [](const Tensors& x) { return x[0]; };
  const auto narrowed = [](const Tensors& x) { return x[0].to(tw::kFloat32); };
  CHECK(mentions(tw::gradcheck(same, {tw::ones({0})}).message, "nothing to check"));
  CHECK_FALSE(tw::gradcheck(same, {tw::ones({0})}));
  const Tensor captured = leaf({1});
  CHECK_FALSE(tw::gradcheck([&](const Tensors& /*unused*/) { return captured.exp(); }, {captured}));
  CHECK(mentions(tw::gradcheck([](const Tensors& x) { return x[0] * tw::rand({1}); }, {captured}).message,
                 "different results"));
  CHECK(FAILS("none of the 1 inputs is a floating-point", tw::gradcheck(same, {tw::arange(2)})));
  CHECK(FAILS("returned float32", tw::gradcheck(narrowed, {leaf({1})})));
  CHECK(FAILS("eps must be positive", tw::gradcheck(same, {leaf({1})}, {.eps = 0})));
  CHECK(FAILS("check smaller inputs", tw::gradgradcheck(same, {tw::ones({10000})})));
}

TEST_CASE("gradcheck's tolerance follows the scale of each derivative") {
  const Tensor x = leaf({0.4, -1.3, 2}), w = leaf({0.7, 1.1, -0.2});
  for (const double scale : {1e-5, 1e-7, 1e-30}) {
    for (const double factor : {1.0, -1.0, 0.0, 1.02}) {
      CAPTURE(scale, factor);
      const auto small = [&](const Tensor& z) { return with_gradient_times(factor, z).tanh() * scale; };
      const auto passes = [&](const tw::GradcheckFunction& f) { return static_cast<bool>(tw::gradcheck(f, {x, w})); };
      CHECK(passes([&](const Tensors& in) { return small(in[0]).dot(in[1]); }) == (factor == 1));
      if (scale < 1e-9) continue;
      CHECK(passes([&](const Tensors& in) { return tw::cat({in[0].exp() * 1e3, small(in[1])}); }) == (factor == 1));
    }
  }
  const auto faint = [](const Tensors& in) { return in[0].cos() + with_gradient_times(-1, in[1]) * 1e-6; };
  CHECK_FALSE(tw::gradcheck(faint, {x, w}));
  CHECK(tw::gradcheck(faint, {x, w}, {.atol = 1e-5}));
  const auto half_detached = cube_with([](const Tensor& g, const Tensor& z) { return 3 * g * z * z.detach(); });
  CHECK_FALSE(tw::gradgradcheck([&](const Tensors& in) { return half_detached(in) * 1e-9; }, {x}));
}

TEST_CASE("gradcheck passes correct gradients that are lost in the rounding error of finite differences") {
  const std::vector<tw::GradcheckFunction> functions = {
      [](const Tensors& in) { return in[0].softmax(1).sum(1) - 1; },
      [](const Tensors& in) { return (in[0] - in[0].mean()).sum(); },
      [](const Tensors& in) { return tw::layer_norm(in[0], {4}).mean(1) + in[0].sin().sum() * 1e-9; },
      [](const Tensors& in) { return (in[0] * 1e-11 + 1) - 1; },
      [](const Tensors& in) { return (in[0] * 30).tanh(); },
      [](const Tensors& in) { return tw::gelu(in[0] * 4, "tanh"); },
      [](const Tensors& in) { return ((in[0] * 3 - 25).exp() + 1).log(); },
      [](const Tensors& in) { return (in[0] * 20).log_softmax(1); },
      [](const Tensors& in) { return in[0].sin().square() + in[0].cos().square(); },
      [](const Tensors& in) { return (in[0] * 1e-3).pow(3) + in[0].pow(5) * 0; },
      [](const Tensors& in) { return (in[0] + 1e3) - in[0]; }};
  tw::manual_seed(11);
  for (size_t i = 0; i < 10 * functions.size(); ++i) {
    CAPTURE(i % functions.size());
    const Tensor x = tw::randn({3, 4}, tw::kFloat64);
    CHECK(tw::gradcheck(functions[i % functions.size()], {x}));
    CHECK(tw::gradgradcheck(functions[i % functions.size()], {x}));
  }
}

TEST_CASE("gradcheck refuses a function that has captured an input") {
  const bool marked = GENERATE(true, false);
  const Tensor x = tw::rand({2, 3}).requires_grad_(marked), w = tw::rand({3}, tw::kFloat64).requires_grad_(marked);
  const auto is_refused = [&](const tw::GradcheckFunction& f) {
    return mentions(tw::gradcheck(f, {x, w}).message + tw::gradgradcheck(f, {x, w}).message, "captured input 1");
  };
  CHECK(is_refused([&](const Tensors& in) { return in[0].matmul(w); }));
  CHECK(is_refused([&](const Tensors& in) { return in[0] * in[1] + w[0]; }));
  CHECK(is_refused([&](const Tensors& /*unused*/) { return w.slice(0, 1); }));
  CHECK(w.requires_grad() == marked);
  const Tensor derived = w.exp();
  if (marked) CHECK(is_refused([&](const Tensors& in) { return in[0] * derived; }));
  CHECK(tw::gradcheck([&](const Tensors& in) { return in[0] * in[1] * derived; }, {x, w}));
  CHECK(tw::gradcheck([&](const Tensors& in) { return in[0].exp(); }, {x, w}));
}

TEST_CASE("a second derivative through values that a function does not record is refused") {
  const Tensor input = leaf({2}), two = tw::full({1}, 2, tw::kFloat64);
  const auto is_refused = [&](const Scripted::Script& forward, const char* cause) {
    const tw::CallSite line = tw::CallSite::here();
    const Tensor y = Scripted::apply(variable_list{input}, forward, line)[0];
    CHECK(holds(tw::autograd::grad({y}, {input}, {}, true, true)[0], {4}));
    return fails_at([&] { second_derivative(y, input); }, cause, line);
  };
  const auto saved = [](AutogradContext* context) { return context->get_saved_variables()[0]; };
  const auto saving_input = SCRIPT(context->save_for_backward(x); return {x[0].square()});

  Scripted::on_backward = SCRIPT(return {x[0] * context->saved_data["slope"].toTensor(), {}});
  CHECK(is_refused(SCRIPT(context->saved_data["slope"] = 2 * x[0]; return {x[0].square()}), "neither an argument"));
  CHECK(
      is_refused(SCRIPT(context->saved_data["slope"] = (x[0] > 0).type_as(x[0]).mul_(2 * x[0]); return {x[0].square()}),
                 "neither an argument"));
  Scripted::on_backward = SCRIPT(return {x[0] * context->saved_data["slope"].toDouble(), {}});
  CHECK(is_refused(SCRIPT(context->saved_data["slope"] = 2 * x[0].item<double>(); return {x[0].square()}),
                   "neither an argument"));
  Scripted::on_backward = SCRIPT(return {x[0] * 2 * saved(context).item<double>(), {}});
  CHECK(is_refused(saving_input, "leaves the tape"));
  Scripted::on_backward = SCRIPT(return {x[0] * 2 * *saved(context).detach().data_ptr<const double>(), {}});
  CHECK(is_refused(saving_input, "leaves the tape"));
  Scripted::on_backward = SCRIPT(const tw::NoGradGuard guard; return {x[0] * 2 * saved(context), {}});
  CHECK(is_refused(saving_input, "leaves the tape"));

  // Arguments, results and masks can be differentiated through, even if they are kept in saved_data.
  Scripted::on_backward = SCRIPT({
    const auto kept = [&](const char* key) { return context->saved_data[key].toTensor(); };
    return {x[0] * kept("result") * kept("factor") * kept("mask"), {}, {}};
  });
  const auto exponential = SCRIPT({
    const Tensor y = (x[0] * x[1]).exp();
    context->saved_data = {{"result", y}, {"factor", x[1]}, {"mask", (x[0] > 0).type_as(y)}};
    return {y};
  });
  CHECK(holds(second_derivative(Scripted::apply(variable_list{input, two}, exponential)[0], input),
              {4 * std::exp(4) + 2}, 1e-12));
}

TEST_CASE("tensors in saved_data are checked and freed") {
  Scripted::on_backward = SCRIPT(return {x[0] * context->saved_data["y"].toTensor(), {}});
  const auto exponential = SCRIPT(const Tensor y = x[0].exp(); context->saved_data["y"] = y; return {y});
  const tw::CallSite line = tw::CallSite::here();
  const Tensor changed = Scripted::apply(variable_list{leaf({0})}, exponential, line)[0];
  changed.mul_(3);
  CHECK_THROWS_AS(changed.backward(), tw::Error);
  const Tensor used = Scripted::apply(variable_list{leaf({0})}, exponential, line)[0];
  used.backward();
  CHECK(fails_at([&] { used.backward(); }, "saved tensors were freed", line));
}

TEST_CASE("a custom backward that writes to its gradient corrupts no other gradient") {
  on_each_target([](tw::Device device) {
    const Tensor a = leaf({1, 1}), b = leaf({1, 1}), seed = tw::full({2}, 3, tw::device(device).dtype(tw::kFloat64));
    Scripted::on_backward = SCRIPT(return {x[0].clamp_(-1, 1), {}});
    const Tensor other = b.to(device) + 0;
    (other + Scripted::apply(variable_list{a.to(device)}, SCRIPT(return x))[0]).backward(seed);
    CHECK(holds(tw::cat({a.grad(), b.grad(), seed.cpu()}), {1, 1, 3, 3, 3, 3}));
  });
}

TEST_CASE("a forward that changes an input in place must call mark_dirty") {
  const Tensor input = leaf({1, 2, 3}), count = tw::zeros({1});
  const auto refuses = [&](const Scripted::Script& forward) {
    return FAILS("changed tensor argument 1 in place", Scripted::apply(variable_list{count, input * 1}, forward));
  };
  CHECK(refuses(SCRIPT(x[1][2].zero_(); return {x[1].sum()})));
  CHECK(refuses(SCRIPT(x[1].data_ptr<double>()[2] = 7; return {x[1]})));
  CHECK_NOTHROW(
      Scripted::apply(variable_list{count, input * 1}, SCRIPT(x[0].add_(*x[1].data_ptr<double>()); return {x[1]})));
}
