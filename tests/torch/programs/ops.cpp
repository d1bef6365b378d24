// The functions that only torch/ has, and idioms that need the engine's help.
#include "programs.h"

namespace programs {
namespace {

struct Polynomial : torch::autograd::Function<Polynomial> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x, double a, double b, double c, int d,
                        bool e, const std::string& f, int64_t g, float h, const Tensor& y) {
    context->saved_data["tensors"] = std::vector<Tensor>{x, y};
    context->saved_data["factors"] =
        std::vector<double>{a + b + c + d + (e ? h : 0) + static_cast<double>(f.size() + g)};
    return context->saved_data["factors"].toDoubleVector()[0] * x * y;
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext* context,
                                               const torch::autograd::tensor_list& gradients) {
    const std::vector<Tensor> saved = context->saved_data["tensors"].toTensorVector();
    const Tensor scaled = gradients[0] * context->saved_data["factors"].to<std::vector<double>>()[0];
    torch::autograd::tensor_list results(10);
    results.front() = scaled * saved[1], results.back() = scaled * saved[0];
    return results;
  }
};

Tensor& cleared(Tensor& x) { return x.zero_(); }

void run_idioms(std::ostream& out) {
  const Tensor x = wave({2, 3}).requires_grad_(), y = wave({2, 3}, 1).requires_grad_();
  show(out, "ten arguments", Polynomial::apply(x, 1, 2, 3, 4, true, "five", 6, 0.5, y), {x, y});
  for (const std::function<Tensor(Tensor)>& op : std::vector<std::function<Tensor(Tensor)>>{
           torch::tanh, torch::relu, torch::silu, torch::selu, torch::mish, torch::relu6, torch::hardswish, torch::exp2,
           torch::deg2rad, torch::rad2deg, torch::special::ndtr})
    show(out, "function object", op(5 * x), {x});

  Tensor h = x * 2, same = h;
  Tensor& chained = h.unsqueeze_(0).transpose_(0, 2).mul_(3);
  out << (&chained == &h) << same.sizes() << ' ' << (x * y).grad_fn()->name() << ' ' << (x.grad_fn() == nullptr)
      << '\n';
  show(out, "reshaped in place", same, {x});
  Tensor counts = torch::arange(6).view({2, 3}).clone();
  show(out, "resized", counts.resize_({2, 2}));
  out << cleared(counts).is_same(counts) << counts.nbytes() << int{counts.get_device()} << counts.sizes().at(1)
      << counts.is_same_size(x) << h.detach_().requires_grad() << '\n';

  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kDouble));
  out << torch::ones({1}).dtype() << ' ' << nn::Linear(1, 1)->weight.dtype().name() << ' '
      << (torch::arange(2) / 2).scalar_type() << ' ' << torch::tensor({0.1}).dtype().itemsize() << '\n';
  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kFloat));
  for (const auto i : c10::irange(2, 4)) out << i;
  try {
    TORCH_CHECK(x.dim() == 3, "the shape is ", x.sizes());
  } catch (const c10::Error& error) {
    out << error.msg() << '\n';
  }
}

}  // namespace

void run_ops(std::ostream& out) {
  run_idioms(out);
  const Tensor x = wave({2, 3, 4}).requires_grad_(), a = wave({3, 3}).requires_grad_(),
               whole = (wave({9, 2}) * 1.4).to(torch::kLong);
  const auto [factors, pivots] = torch::linalg_lu_factor(x);
  const auto [p, l, u] = torch::lu_unpack(factors, pivots);
  show(out, "pivots", pivots);
  show(out, "lu", torch::cat({p, l, u}, 2), {x});
  const auto [distinct, places, counts] = torch::unique_dim(whole, 0, true, true, true);
  show(out, "unique", torch::cat({distinct.flatten(), places, counts}));
  show(out, "where", torch::stack(torch::where(whole > 0)));
  show(out, "triangles", torch::cat({torch::triu_indices(3, 4, 1), torch::tril_indices(3, 2)}, 1));
  show(out, "counts",
       torch::count_nonzero(whole, std::vector<int64_t>{1}) +
           torch::logical_xor(whole.select(1, 0), whole.select(1, 1)));
  show(out, "stacks", torch::vstack({torch::hstack({a, a}), torch::hstack({a[0], a[1]})}), {a});
  show(out, "broadcast", torch::stack(torch::broadcast_tensors({x, a[0].unsqueeze(1)})), {x, a});
  show(out, "elu", torch::elu(x, 2, 3, 0.5), {x});
  show(out, "hypot", torch::hypot(a, a[0]), {a});
  show(out, "along",
       torch::take_along_dim(x, a.argsort(int64_t{1}, false).unsqueeze(0), 2).atan().tanh() + torch::atanh(a / 2) +
           torch::isclose(a, a.t(), 0.5),
       {x, a});
  show(out, "norms", torch::linalg_norm(x) + torch::linalg_norm(x, 1, torch::IntArrayRef{2}), {x});
  show(out, "kron", torch::kron(a, x), {a, x});
  show(out, "moments", std::get<0>(torch::std_mean(x, {1, 2})) + std::get<0>(torch::var_mean(x)), {x});
  const Tensor positive = a.mm(a.t()) + torch::eye(3);
  show(out, "cholesky_solve", torch::cholesky_solve(x, torch::linalg_cholesky(positive)) + torch::logdet(positive),
       {a, x});
  show(out, "logspace", torch::logspace(-1, 2, 4, 10, torch::kDouble) + torch::scalar_tensor(2, torch::kDouble));
  show(out, "bucketize", torch::bucketize(x, torch::tensor({-0.5, 0.0, 0.5}, torch::kDouble)));
  show(out, "rounded",
       torch::div(x, 0.3, "floor") + torch::div(x, 0.3, "trunc") + torch::floor_divide(whole * 7, 3).sum());
}

}  // namespace programs
