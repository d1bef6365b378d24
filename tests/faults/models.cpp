#include "tests/faults/models.h"

namespace faults {
namespace {

using tw::autograd::AutogradContext;
using Visit = std::function<void()>;

const Visit* visit_in_functions = nullptr;

struct Square : tw::autograd::Function<Square> {
  static Tensor forward(AutogradContext* context, const Tensor& x) {
    context->save_for_backward({x});
    (*visit_in_functions)();
    return x * x;
  }
  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    (*visit_in_functions)();
    return {2 * gradients[0] * context->get_saved_variables()[0]};
  }
};

Tensor numbers(const std::vector<int64_t>& values, const Tensor& like) { return tw::tensor(values, like.device()); }

Tensor views(const Tensors& x, const Visit& /*unused*/) {
  const Tensor y = (x[0] + x[1]).clone();
  y[1].mul_(x[0][0]);
  y.t().slice(0, 0, 2).tanh_();
  const Tensor picked = y.index_select(1, numbers({2, 2, 0}, y));
  return tw::cat({picked, y.gather(1, numbers({0, 1, 1}, y).view({3, 1}))}, 1).sum() + (x[2] + x[3]).sum() + x[3][1];
}

Tensor layers(const Tensors& x, const Visit& /*unused*/) {
  const Tensor spread = tw::conv2d(tw::conv2d(x[0], x[1], {}, 1, 1), x[2], {}, 1, 1, 1, 2);
  const Tensor pooled = tw::max_pool2d(tw::group_norm(spread, 1, {}, {}, 1e-5), 2).flatten(1);
  return tw::cross_entropy_loss(tw::linear(pooled, x[3]), numbers({1}, pooled));
}

Tensor lines(const Tensors& x, const Visit& /*unused*/) {
  const Tensor solved = tw::linalg_solve(x[0] + 9 * tw::eye(3, x[0].options()), x[1]);
  return std::get<0>(solved.sort(1)).cumsum(1).softmax(0).amax(1).sum();
}

Tensor graphs(const Tensors& x, const Visit& /*unused*/) {
  const tw::Graph graph(numbers({0, 1, 2, 2, 1, 0, 0, 1}, x[0]).view({2, 4}), 3);
  return tw::aggregate(x[0], graph, x[1], tw::Reduce::Max).square().sum();
}

Tensor points(const Tensors& x, const Visit& /*unused*/) {
  return tw::render_points(x[0].abs() * 0.2, x[1], {.height = 3, .width = 3, .radius = 0.9, .points_per_pixel = 2})
      .sum();
}

Tensor users_code(const Tensors& x, const Visit& visit) {
  visit_in_functions = &visit;
  const tw::Scope scope("a name that is too long to be stored in place");
  const Tensor y = Square::apply(x[0].sin());
  y.register_hook([&](const Tensor& gradient) { return visit(), gradient * 2; });
  y.register_hook([&](const Tensor& /*gradient*/) { visit(); });
  y.retain_grad();
  const Tensor view = y[0];
  view.register_hook([&](const Tensor& /*gradient*/) { visit(); });
  const auto block = [&visit, weight = x[1]](const Tensors& in) {
    return visit(), Square::apply(in[0] * weight).cos();
  };
  return tw::checkpoint(block, {y}).sum() + view.sum();
}

Tensor second_order(const Tensors& x, const Visit& /*unused*/) {
  const Tensor slope = tw::autograd::grad({(x[0].mm(x[1]).tanh()[0]).sum()}, {x[0]}, {}, true, true)[0];
  return slope.square().sum();
}

// Large enough to use worker threads, and buffers from the host cache.
Tensor threaded(const Tensors& x, const Visit& /*unused*/) { return x[0].mm(x[1]).t().exp().mean(0).sum(); }

}  // namespace

const std::vector<Model>& models() {
  static const std::vector<Model> all = {{"views", {{3, 4}, {4}, {200}, {200}}, views},
                                         {"layers", {{1, 2, 4, 4}, {2, 2, 3, 3}, {2, 1, 3, 3}, {3, 8}}, layers},
                                         {"lines", {{3, 3}, {3, 4}}, lines},
                                         {"graphs", {{3, 2}, {4}}, graphs},
                                         {"points", {{1, 3, 3}, {1, 3, 2}}, points},
                                         {"user's code", {{2, 3}, {3}}, users_code},
                                         {"second order", {{2, 3}, {3, 2}}, second_order},
                                         {"threaded", {{200, 140}, {140, 200}}, threaded}};
  return all;
}

}  // namespace faults
