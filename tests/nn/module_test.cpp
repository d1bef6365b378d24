// Modules, layers and state dicts.
#include <cmath>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/reports.h"
#include "tests/support/targets.h"

using namespace testing;
namespace nn = tw::nn;

namespace {

class Residual : public nn::Layer {
 public:
  void list(nn::Members& members) override { members.module("inner", inner).buffer("count", count); }
  nn::Linear inner{3, 3};
  Tensor count = tw::zeros({}, tw::kInt64);

 private:
  Tensor compute(const Tensor& x, tw::CallSite /*site*/) const override { return x + inner(x); }
};

struct Net : nn::Module {
  Net() { back.weight = front.weight; }
  void list(nn::Members& members) override { members.module("front", front).module("body", body).module("back", back); }
  Tensor operator()(const Tensor& x) const { return back(body(front(x))); }

  nn::Linear front{3, 3};
  nn::Sequential body{Residual(), [](const Tensor& x) { return x.sin(); }, nn::Dropout(0.5)};
  nn::Linear back{3, 3, {.bias = false}};
};

// A module whose list() is supplied by the test.
struct Listing : nn::Module {
  explicit Listing(std::function<void(nn::Members&, Module&)> action) : lister(std::move(action)) {}
  void list(nn::Members& members) override { lister(members, *this); }
  std::function<void(nn::Members&, Module&)> lister;
};

template <class Named>
Names names_in(const Named& named) {
  Names names;
  for (const auto& [name, tensor] : named) names.push_back(name);
  return names;
}

}  // namespace

TEST_CASE("a module names its members as PyTorch does, and a tied weight is one parameter") {
  const Net net;
  CHECK(names_in(net.named_parameters()) ==
        Names{"front.weight", "front.bias", "body.0.inner.weight", "body.0.inner.bias"});
  CHECK(names_in(net.named_buffers()) == Names{"body.0.count"});
  const tw::StateDict state = net.state_dict();
  CHECK(state.size() == 6);
  CHECK(!state.at("back.weight").requires_grad());
  CHECK(state.at("back.weight").data_ptr() == net.front.weight.data_ptr());
}

TEST_CASE("modules are values: a copy shares the tensors, and a clone does not") {
  std::vector<Net> nets(1);
  const Tensor weight = nets[0].front.weight;
  nets.resize(20);
  Net copy = nets[0];
  copy.eval();
  CHECK(copy.front.weight.is_same(weight));
  CHECK(!copy.body.at(2).is_training());
  CHECK(nets[0].body.at(2).is_training());

  const Net own = nn::clone(copy);
  const Tensor x = tw::ones({50, 3});
  CHECK(matches(own(x), copy(x)));
  CHECK(!matches(nets[0](x), copy(x)));
  CHECK(own.front.weight.data_ptr() != weight.data_ptr());
  CHECK(own.back.weight.is_same(own.front.weight));
  CHECK(own.front.weight.requires_grad());
  CHECK(copy.body.at<Residual>(0).inner.weight.dim() == 2);
  CHECK(FAILS("layer 1 is of another type", copy.body.at<Residual>(1)));
  CHECK(FAILS("index 3 is out of range for 3 layers", copy.body.at(3)));
}

TEST_CASE("modules name their own scopes, and report the caller's line") {
  const Net net;
  net.parameters();
  const nn::Linear alone(3, 3);
  const tw::Profiler profiler;
  const int line = __LINE__ + 1;
  alone(net(tw::ones({2, 3}))).sum().backward();
  const tw::Report report = profiler.report();
  std::set<std::string> scopes;
  for (const Row& row : report.rows) {
    scopes.insert(row.op + " " + row.scope);
    CHECK(row.file == __FILE__);
  }
  for (const char* wanted : {"linear front", "linear body/0/inner", "add body/0", "sin body/1", "dropout body/2",
                             "linear back", "linear Linear"})
    CHECK(scopes.contains(wanted));
  CHECK(report.total({.scope = "Linear"}).line == line);
  CHECK(FAILS("linear: needs an input", alone(tw::ones({2}))));
}

TEST_CASE("to() converts, and keeps ties and gradients") {
  Net net;
  net.front.bias.requires_grad_(false);
  net(tw::ones({2, 3})).sum().backward();
  const Tensor gradient = net.back.weight.grad();
  net.to(tw::kFloat64);
  CHECK(net.back.weight.is_same(net.front.weight));
  CHECK(matches(net.front.weight.grad(), gradient));
  CHECK(net.front.weight.grad().dtype() == tw::kFloat64);
  CHECK(!net.front.bias.requires_grad());
  CHECK(net.buffers()[0].dtype() == tw::kInt64);
  CHECK(FAILS("must be floating-point, got int64", net.to(tw::kInt64)));
}

TEST_CASE("load_state_dict lists every mismatch, and changes nothing unless all tensors fit") {
  Net net;
  const tw::StateDict before = nn::clone(net).state_dict(), good = Net().state_dict();
  tw::StateDict bad = good;
  bad.erase("front.bias");
  bad.erase("body.0.inner.bias");
  bad["spare\x1b"] = bad["another"] = tw::ones({1});
  bad["body.0.inner.weight"] = tw::ones({3, 4});
  bad["body.0.count"] = tw::ones({});
  CHECK(FAILS(
      R"(nothing was changed. Missing: "front.bias", "body.0.inner.bias". Extra: "another", "spare\x1b". Misshapen: )"
      R"("body.0.inner.weight" is float32 [3, 4], not float32 [3, 3], "body.0.count" is float32 [], not int64 [].)",
      net.load_state_dict(bad)));
  CHECK(FAILS("Misshapen", net.load_state_dict(bad, false)));
  for (const auto& [name, tensor] : net.state_dict()) CHECK(matches(tensor, before.at(name)));

  const nn::LoadResult result =
      net.load_state_dict({{"back.weight", good.at("back.weight").to(tw::kFloat64)}, {"x", {}}}, false);
  CHECK(result.missing_keys.size() == 4);
  CHECK(result.unexpected_keys == Names{"x"});
  CHECK(matches(net.front.weight, good.at("back.weight")));

  tw::StateDict swapped = net.state_dict();
  std::swap(swapped["front.bias"], swapped["body.0.inner.bias"]);
  net.load_state_dict(swapped);
  CHECK(matches(net.front.bias, before.at("body.0.inner.bias")));
  CHECK(matches(net.state_dict().at("body.0.inner.bias"), before.at("front.bias")));
}

TEST_CASE("layers have PyTorch's default initialisation") {
  tw::manual_seed(1);
  const auto is_uniform = [](const Tensor& values, double bound) {
    const auto largest = values.abs().max().item<double>();
    return largest <= bound && largest > 0.9 * bound &&
           std::abs(values.std().item<double>() * std::sqrt(3) / bound - 1) < 0.1;
  };
  const nn::Linear linear(100, 400);
  CHECK((is_uniform(linear.weight, 0.1) && is_uniform(linear.bias, 0.1)));
  CHECK(is_uniform(nn::Conv2d(8, 64, {2, 8}, {.groups = 2}).weight, 0.125));
  CHECK(is_uniform(nn::ConvTranspose3d(40, 2, 2).weight, 0.25));
  CHECK(is_uniform(nn::GraphConv(100, 50).lin.weight, 0.2));
  CHECK(holds(nn::GraphConv(1, 2).bias, {0, 0}));
  const nn::Embedding table(100, 50, {.padding_idx = -1});
  CHECK(std::abs(table.weight.std().item<double>() - 1) < 0.05);
  CHECK(!table.weight[99].any().item<bool>());
  const nn::BatchNorm norm(1);
  CHECK(holds(tw::cat({norm.weight, norm.bias, norm.running_mean, norm.running_var}), {1, 0, 0, 1}));
  CHECK(nn::BatchNorm(2, {.affine = false, .track_running_stats = false}).state_dict().empty());
  CHECK(nn::LayerNorm({2, 3}, {.bias = false}).state_dict().size() == 1);
}

TEST_CASE("a checkpoint's recomputation does not increment num_batches_tracked") {
  const nn::BatchNorm norm(2);
  tw::checkpoint([&](const Tensors& in) { return norm(in[0]); }, {tw::randn({4, 2})}).square().sum().backward();
  CHECK(holds(norm.num_batches_tracked, {1}));
}

template <class Options>
constexpr bool kTakesAStride = requires {
  Options{2, 2};
};
static_assert(!kTakesAStride<nn::ConvOptions<2>>);

TEST_CASE("modules refuse invalid options and members") {
  CHECK(FAILS("Linear: in_features must be at least 1, got 0", nn::Linear(0, 3)));
  CHECK(FAILS("Conv2d: 2 groups do not divide both 3 and 4 channels", nn::Conv2d(3, 4, 3, {.groups = 2})));
  CHECK(FAILS("the kernel must be at least 1, got [3, 0]", nn::Conv2d(3, 4, {3, 0})));
  CHECK(FAILS("only a transposed convolution has output_padding", nn::Conv1d(3, 4, 3, {.output_padding = 1})));
  CHECK(FAILS("momentum must be from 0 to 1", nn::BatchNorm(3, {.momentum = 2})));
  CHECK(FAILS("2 groups do not divide 3 channels", nn::GroupNorm(2, 3)));
  CHECK(FAILS("padding_idx 3 is out of range", nn::Embedding(3, 2, {.padding_idx = 3})));
  CHECK(FAILS("embedding: index 3 is out of range", nn::Embedding(3, 2)(tw::tensor({3}))));
  CHECK(FAILS("must be int64 or int32", nn::Embedding(3, 2)(tw::ones({1}))));
  CHECK(FAILS("from 0 to 1", nn::Dropout(1.5)));

  Tensor w = leaf({1}), computed = w * 2;
  using Members = nn::Members;
  const Listing by_reference([&](Members& m, auto&) { m.parameter("w", w); });
  CHECK(FAILS("\"w\" is held by pointer or reference", nn::clone(by_reference)));
  CHECK(FAILS("two members have the name \"w\"",
              Listing([&](Members& m, auto&) { m.parameter("w", w).buffer("w", w); }).parameters()));
  CHECK(FAILS("must not be empty or have a dot",
              Listing([&](Members& m, auto&) { m.parameter("a.b", w); }).parameters()));
  CHECK(FAILS("is the result of an op", Listing([&](Members& m, auto&) { m.parameter("w", computed); }).parameters()));
  CHECK(FAILS("lists itself", Listing([&](Members& m, nn::Module& self) { m.module("me", self); }).parameters()));
}

TEST_CASE("a parameter keeps its ties, hooks and optimizer through to()") {
  nn::Linear first(1, 1, {.bias = false}), second = first;
  first.load_state_dict({{"weight", tw::zeros({1, 1})}});
  first.weight.register_hook([](const Tensor& gradient) { return gradient * 2; });
  tw::optim::SGD optimizer(first.parameters(), tw::optim::SGDOptions(1).momentum(0.5));
  const auto step = [&] {
    const Tensor x = tw::ones({1}, first.weight.options());
    optimizer.zero_grad();
    (first(x) + second(x)).backward();
    optimizer.step();
  };
  step();
  const Tensor stale = first(tw::ones({1})), old_view = first.weight.t();
  first.to(tw::kFloat64);
  second.to(best_device());
  step();
  CHECK(holds(second.weight, {-10}));
  CHECK((first.weight.dtype() == tw::kFloat64 && first.weight.device() == best_device()));
  CHECK(FAILS("to() has converted a parameter", stale.backward()));
  CHECK(FAILS("to() has converted since", old_view.zero_()));
}

TEST_CASE("a registered parameter requires a gradient unless it was frozen") {
  Tensor plain = tw::ones({2}), frozen = tw::ones({2}).requires_grad_(false),
         by_option = tw::ones({2}, tw::requires_grad(false));
  Tensor statistic = tw::ones({2}), counter = tw::arange(2);
  Listing module([&](nn::Members& m, auto&) {
    m.parameter("a", plain)
        .parameter("b", frozen)
        .parameter("c", by_option)
        .buffer("d", statistic)
        .parameter("e", counter);
  });
  module.to(tw::kFloat64);
  module.parameters();
  CHECK(plain.requires_grad());
  CHECK_FALSE((frozen.requires_grad() || by_option.requires_grad() || statistic.requires_grad()));
  nn::Linear layer(1, 1);
  layer.requires_grad_(false);
  CHECK_FALSE(nn::clone(layer).parameters()[0].requires_grad());
}

TEST_CASE("a lambda in a Sequential registers the modules and parameters that it captures by value") {
  const Tensor gain = leaf({2}), shift = tw::ones({3});
  nn::Sequential net([block = Residual(), shift](const Tensor& x) { return block(x) + shift; },
                     [gain, drop = nn::Dropout(0.5)](const Tensor& x) { return drop(x) * gain; });
  CHECK(names_in(net.named_parameters()) == Names{"0.0.inner.weight", "0.0.inner.bias", "1.1"});
  net.to(tw::kFloat64);
  nn::Sequential copy = net;
  copy.eval();
  const Tensor x = tw::ones({20, 3}, tw::kFloat64);
  CHECK(matches(copy(x), copy(x)));
  CHECK(!matches(net(x), copy(x)));
  CHECK(FAILS("a function has captured \"1.1\"", nn::clone(net)));

  nn::Linear shared(3, 3);
  nn::Sequential body([shared](const Tensor& z) { return shared(z); });
  const Listing owner([&](nn::Members& m, auto&) { m.module("body", body).module("shared", shared); });
  CHECK(names_in(owner.state_dict()) == Names{"shared.bias", "shared.weight"});
  const nn::Sequential own = nn::clone(body);
  own.parameters()[1].detach().add_(1);
  CHECK(matches(own(tw::zeros({3})), shared.bias + 1));
}

TEST_CASE("a lambda in a Sequential must not use an unregistered parameter") {
  const auto hidden = std::make_shared<nn::LayerNorm>(3);
  const auto through_pointer = [hidden](const Tensor& x) { return (*hidden)(x); };
  const nn::Sequential listed_first(through_pointer), run_first(through_pointer);
  const Tensor x = tw::ones({3}, tw::requires_grad());
  listed_first.parameters();
  CHECK(FAILS("that no module lists", listed_first(x)));
  run_first(x);
  CHECK(FAILS("that no module lists", run_first.state_dict()));
  hidden->parameters();
  CHECK_NOTHROW(listed_first(x));
  CHECK_NOTHROW(run_first.state_dict());

  const nn::Sequential of_views([](const Tensor& z) { return z[0]; }, [](const Tensor& z) { return z.t(); },
                                [](const Tensor& z) { return z[1]; });
  of_views.parameters();
  CHECK_NOTHROW(of_views(tw::ones({2, 2, 2}, tw::requires_grad())));
}

TEST_CASE("tied tensors refuse a state with different values for them") {
  Net net;
  const Tensor before = net.front.weight.clone();
  tw::StateDict state = Net().state_dict();
  state["back.weight"] = state["back.weight"].t();
  CHECK(FAILS(R"("front.weight" and "back.weight" are one tensor here)", net.load_state_dict(state)));
  CHECK(matches(net.front.weight, before));
  net.back.weight = net.front.weight.detach().t();
  net.load_state_dict(state);
  CHECK(matches(net.back.weight, state["back.weight"]));
}
