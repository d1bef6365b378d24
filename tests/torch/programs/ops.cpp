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
  out << cleared(counts).is_same(counts) << counts.nbytes() << +counts.get_device() << counts.sizes().at(1)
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

void run_statistics(std::ostream& out) {
  const Tensor x = wave({2, 3, 4}).requires_grad_(), rows = x[0], holes = x.masked_fill(x > 0.8, NAN),
               at = wave({4}).exp().cumsum(0);
  show(out, "without NaN", holes.nansum(1) + holes.nanmean(1), {x});
  show(out, "extremes", std::get<0>(x.aminmax(1)) + std::get<1>(x.aminmax(1)) * std::get<0>(x.kthvalue(2, 1)));
  show(out, "quantiles", x.quantile(torch::tensor({0.1, 0.5}, torch::kDouble), 1, true) + x.quantile(0.3), {x});
  show(out, "running", std::get<0>(x.cummax(2)) + std::get<1>(x.cummin(1)) + (9 * x).logcumsumexp(-1), {x});
  show(out, "histograms",
       x.detach().histc(3, -0.5, 1) + (x + 1.5).to(torch::kLong).flatten().bincount(x.detach().flatten()));
  show(out, "covariance", rows.cov() + rows.corrcoef() + x.dist(x[1], 1), {x});
  show(out, "distances", torch::pdist(rows) + torch::pairwise_distance(rows, x[1], 1), {x});
  show(out, "integrals", torch::trapezoid(x, at) + torch::trapz(x, x.exp()) + torch::trapezoid(x, 0.5), {x});
  show(out, "slopes", torch::stack(torch::gradient(x)), {x});
  const auto [values, places, counts] = torch::unique_consecutive((1.4 * x).to(torch::kLong), true, true);
  show(out, "runs", torch::cat({values, places.flatten(), counts}));
  show(out, "window", torch::hann_window(5, torch::kDouble));
}

void run_formulas(std::ostream& out) {
  const Tensor x = wave({3, 4}).requires_grad_(), y = wave({4}, 1).requires_grad_();
  show(out, "unary",
       torch::stack({(3 * x).frac(), x.sgn(), x.asinh(), (x + 2).acosh(), x.sinc(), (x + 2).digamma(),
                     x.abs().logit(0.1), torch::celu(x, 0.5), torch::softshrink(x, 0.3), torch::hardsigmoid(5 * x),
                     x.clip(-0.2, 0.4)}),
       {x});
  show(out, "binary",
       torch::stack({x.lerp(y, 0.7), x.lerp(y, y.abs()), x.addcmul(x, y, 2), x.addcdiv(x, y, 2), x.xlogy(y + 2),
                     x.clamp_min(y), x.clamp_max(y)}),
       {x, y});
  const Tensor tails = torch::tensor({-1 + 1e-15, -1e-20, 0.0, 0.5, 1 - 1e-9}, torch::kDouble);
  show(out, "erfinv", x.erfinv() + torch::special::gammaln(x + 2), {x});
  out << "erfinv at the ends" << tails.erfinv() << tails.sign().erfinv() << (tails * 3).erfinv().isnan() << '\n';
  show(out, "columns", torch::column_stack({y, x.t()}), {x, y});
  show(out, "masks", torch::bitwise_and(x > 0, y > 0) * 2 + torch::bitwise_or(x > 0, torch::bitwise_not(y > 0)));
  show(out, "in place", x.clone().lerp_(y, 0.2).addcmul_(x, y).addcdiv_(y, x).fill_diagonal_(3), {x, y});
  show(out, "rearranged",
       torch::cat({x.rot90(3).ravel(), x.tile({2}).tensor_split(3, 1)[2].ravel(), x.take(torch::tensor({7, -1})),
                   x.masked_scatter(x > 0, x.t().exp()).ravel(), torch::cartesian_prod({y, x[0]}).ravel()}),
       {x, y});
  show(out, "found", torch::isin((3 * x).to(torch::kLong), torch::tensor({0, 2})).argwhere());
}

void run_algebra(std::ostream& out) {
  const Tensor x = wave({2, 3, 4}).requires_grad_(), tall = wave({4, 3}, 1).requires_grad_(), v = wave({4}, 2);
  show(out, "tensordot", torch::tensordot(x, tall, {1, -1}, {1, 0}) + torch::tensordot(x, x, {1}, {1}).sum(),
       {x, tall});
  show(out, "products", x[0].mv(v).addmv(x[1], v, 2, 3) + torch::linalg_vecdot(x, v), {x});
  show(out, "powers", x[0].mm(tall).matrix_power(-3) + torch::linalg_matrix_norm(x).sum(), {x, tall});
  show(out, "pseudoinverse", torch::linalg_pinv(x) + tall.pinverse().t(), {x, tall});
  show(out, "least squares", std::get<0>(torch::linalg_lstsq(tall, v)), {tall});
  show(out, "rank", torch::linalg_matrix_rank(tall.mm(tall.t())) + std::get<2>(torch::linalg_lstsq(tall, v)));
  const auto [left, values, right] = torch::svd(x);
  show(out, "svd", (left * values.sqrt().unsqueeze(1)).matmul(right.mT()), {x});
}

}  // namespace

void run_ops(std::ostream& out) {
  for (const auto run : {run_idioms, run_statistics, run_formulas, run_algebra}) run(out);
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
  show(out, "cholesky_solve",
       torch::cholesky_solve(x, torch::linalg_cholesky(positive)) + torch::logdet(positive) +
           torch::cholesky_inverse(torch::linalg_cholesky(positive)).sum(),
       {a, x});
  show(out, "logspace", torch::logspace(-1, 2, 4, 10, torch::kDouble) + torch::scalar_tensor(2, torch::kDouble));
  show(out, "bucketize", torch::bucketize(x, torch::tensor({-0.5, 0.0, 0.5}, torch::kDouble)));
  show(out, "rounded",
       torch::div(x, 0.3, "floor") + torch::div(x, 0.3, "trunc") + torch::floor_divide(whole * 7, 3).sum());
}

}  // namespace programs
