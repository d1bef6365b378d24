// The findings about a step's formulas: each slow form, and the nearest forms that are right.
#include "tests/support/catch.h"
#include "tests/support/diagnosis.h"

using namespace testing;

TEST_CASE("stray-broadcast: a column against a row") {
  const Tensor x = tw::randn({32, 4}), y = tw::randn({32}), w = trained({1, 4});
  const auto judge = [&](const std::function<Tensor(const Tensor&)>& loss) {
    return found_for("stray-broadcast", {w}, [&] { return loss(tw::linear(x, w)); });
  };
  const std::optional<Finding> found = judge([&](const Tensor& p) { return (p - y).abs().mean(); });
  CHECK(found.value().line == __LINE__ - 1);
  CHECK(says(found, "sub broadcasts a [32,1] and b [32] to [32,32]"));
  CHECK(judge([&](const Tensor& p) { return (y * p.sigmoid().log() + (1 - y) * (-p).sigmoid().log()).sum(); }));
  CHECK(!judge([&](const Tensor& p) { return (p.squeeze(1) - y).abs().mean(); }));
  CHECK(!judge([&](const Tensor& p) { return (p.squeeze(1).unsqueeze(1) - y).relu().mean(); }));
  CHECK(!judge([&](const Tensor& p) { return (p - p.t()).relu().mean(); }));
  CHECK(!judge([&](const Tensor& p) { return (p + y - x.mm(x.t())).exp().mean(); }));
  CHECK(!judge([&](const Tensor& p) { return (p - y).logsumexp(1).mean(); }));
}

TEST_CASE("broadcast: a sum over a broadcast that is a matrix product") {
  const Tensor a = tw::randn({24, 1, 16}), b = trained({20, 16}), scale = tw::rand({20, 16}) + 1;
  const auto judge = [&](const std::function<Tensor()>& pairs) {
    return found_for("broadcast", {b}, [&] { return pairs().tanh().sum(); });
  };
  CHECK(says(judge([&] { return (a * b).sum(2); }), "to [24,20,16], which is only summed"));
  CHECK(says(judge([&] { return (a - b).pow(2).sum(2); }), "- 2 * a.matmul(b.mT())"));
  CHECK(says(judge([&] { return ((a - b) / scale).pow(2).mean(2); }), "multiply the terms out"));
  CHECK(says(judge([&] { return (a - b).square().sum(1); }), "multiply the terms out"));
  CHECK(judge([&] { return (a.repeat({1, 20, 1}) - b).norm(2, {2}); }));
  CHECK(!judge([&] { return (a - b).norm(1, {2}); }));
  CHECK(!judge([&] { return (a - b).pow(3).sum(2); }));
  CHECK(!judge([&] { return (1 / (a - b)).sum(2); }));
  CHECK(!judge([&] { return (a + b).tanh().sum(2); }));
  CHECK(!judge([&] { return (a * b).amax(2); }));
  CHECK(!judge([&] { return (a.narrow(2, 0, 3) - b.narrow(1, 0, 3)).square().sum(2); }));

  const Tensor ids = tw::randint(64, {64}), table = trained({64, 8});
  const auto one_hot = [&] { return (ids.unsqueeze(1) == tw::arange(64)).to(tw::kFloat32).mm(table).sin().sum(); };
  CHECK(says(found_for("broadcast", {table}, one_hot), "one-hot matrix [64,64]"));
}

TEST_CASE("copies: an operand that is repeated for each sample") {
  const Tensor x = tw::randn({16, 1, 24}), w = trained({24, 24}), ids = tw::randint(2, {16});
  const auto judge = [&](const std::function<Tensor()>& result) {
    return found_for("copies", {w}, [&] { return result().tanh().sum(); });
  };
  const std::optional<Finding> found = judge([&] { return x.bmm(w.repeat({16, 1, 1})); });
  CHECK(found.value().line == __LINE__ - 1);
  CHECK(says(found, "repeat makes 16 copies of a shared operand w [24,24]"));
  CHECK(judge([&] { return x.bmm(w.expand({16, 24, 24}).contiguous()); }));
  CHECK(judge([&] { return x.bmm(tw::stack(Tensors(16, w))); }));
  CHECK(judge([&] { return x.bmm(w.view({2, 24, 12}).index_select(0, ids)); }));
  CHECK(!judge([&] { return x.matmul(w); }));
  CHECK(!judge([&] { return x.bmm(w.expand({16, 24, 24})); }));
  CHECK(!judge([&] { return w.repeat({16, 1, 1}).mul_(x); }));
  CHECK(!judge([&] { return tw::dropout(w.repeat({16, 1, 1}), 0.5, true); }));
  CHECK(!judge([&] { return w.repeat({16, 1, 1}).cumsum(0); }));
  CHECK(!judge([&] { return w.repeat({4, 4}) + tw::ones({96, 96}); }));

  const Tensor image = tw::randn({1, 4, 8, 8}), filter = w.view({16, 4, 3, 3});
  CHECK(says(judge([&] { return tw::conv2d(image.expand({8, 4, 8, 8}), filter).relu(); }), "8 equal copies"));
  CHECK(judge([&] { return tw::conv2d(image.repeat({8, 1, 1, 1}), filter); }));
  CHECK(!judge([&] { return tw::conv2d(image.repeat({1, 1, 2, 2}), filter); }));

  const Tensor points = tw::randn({64, 4}), code = tw::randn({1, 20});
  CHECK(says(judge([&] { return tw::cat({points, code.expand({64, 20})}, 1).mm(w); }), "split the weight"));
}

TEST_CASE("unused-result: much is computed and little is picked") {
  const Tensor x = tw::randn({64, 32}), w = trained({32, 32}), few = tw::arange(4), labels = tw::randint(32, {64, 1});
  const auto judge = [&](const std::function<Tensor(const Tensor&)>& pick) {
    return found_for("unused-result", {w}, [&] { return pick(tw::linear(x, w)).sin().sum(); });
  };
  const std::optional<Finding> found = judge([&](const Tensor& y) { return y.relu().index_select(0, few); });
  CHECK(found.value().line == __LINE__ - 1);
  CHECK(says(found, "Only 128 of the 2,048 elements of [64,32] are used"));
  CHECK(judge([&](const Tensor& y) { return y.log_softmax(1)[63]; }));
  CHECK(says(judge([&](const Tensor& y) { return y.mm(y.t()).diagonal(); }), "(a * b).sum(-1)"));
  CHECK(!judge([&](const Tensor& y) { return y.log_softmax(1).gather(1, labels); }));
  CHECK(!judge([&](const Tensor& y) { return y.softmax(0)[0]; }));
  CHECK(!judge([&](const Tensor& y) { return y[0] + y.detach().mean(0); }));
  CHECK(!judge([&](const Tensor& y) { return y.narrow(0, 0, 32); }));
  CHECK(!judge([&](const Tensor& y) { return y.diagonal().fill_(0), y; }));
  CHECK(!judge([&](const Tensor& y) { return y[*y.data_ptr<float>() > 0 ? 1 : 2]; }));
  CHECK(!judge([&](const Tensor& y) { return tw::stack(y.unbind(0)); }));
}

TEST_CASE("dense-grad: a few rows of a large table") {
  const Tensor table = trained({2000, 8}), few = tw::arange(16), many = tw::arange(1000);
  const auto judge = [&](const std::function<Tensor()>& rows) {
    return found_for("dense-grad", {table}, [&] { return rows().sin().sum(); });
  };
  CHECK(says(judge([&] { return table.index_select(0, few); }), "only 128 of the 16,000 elements"));
  CHECK(!judge([&] { return table.index_select(0, many); }));
  CHECK(!judge([&] { return tw::linear(table.index_select(0, few), table); }));
}

TEST_CASE("product-order: a large product that is applied to few vectors") {
  const Tensor a = trained({48, 48}), b = trained({48, 48}), thin = tw::randn({48, 2}), wide = tw::randn({48, 96});
  const auto judge = [&](const std::function<Tensor()>& result) {
    return found_for("product-order", {a, b}, [&] { return result().sin().sum(); });
  };
  CHECK(says(judge([&] { return a.mm(b).mm(thin); }), "only 2 vectors"));
  CHECK(says(judge([&] { return thin.t().mm(a.mm(b).t()); }), "x.matmul(a).matmul(b)"));
  CHECK(judge([&] { return (a + 0.5 * a.mm(b)).mm(thin); }));
  CHECK(judge([&] { return a.mm(b).mean(0); }));
  CHECK(!judge([&] { return a.mm(b.mm(thin)); }));
  CHECK(!judge([&] { return a.mm(b).mm(wide); }));
  CHECK(!judge([&] { return a.mm(b).relu().mm(thin); }));
}

TEST_CASE("inverse: an inverse that is only multiplied") {
  const Tensor a = (tw::eye(32) + 0.01 * tw::randn({32, 32})).requires_grad_(), b = tw::randn({32, 1});
  const auto judge = [&](const std::function<Tensor(const Tensor&)>& use) {
    return found_for("inverse", {a}, [&] { return use(tw::linalg_inv(a)).sin().sum(); });
  };
  CHECK(says(judge([&](const Tensor& inverse) { return inverse.mm(b); }), "linalg_solve(a, b)"));
  CHECK(!judge([&](const Tensor& inverse) { return inverse.mm(b) + inverse.diagonal().unsqueeze(1); }));
  CHECK(!judge([&](const Tensor& inverse) { return inverse.mm(inverse.mm(inverse.mm(b).tanh()).tanh()); }));
}

TEST_CASE("wide-window: a large pooling window at stride 1") {
  const Tensor image = trained({1, 1, 72, 72});
  const auto judge = [&](const Index& window, int64_t stride) {
    return found_for("wide-window", {image}, [&] { return tw::max_pool2d(image, window, stride).sum(); });
  };
  CHECK(says(judge({13}, 1), "169 elements"));
  CHECK(!judge({3}, 1));
  CHECK(!judge({12}, 12));
  CHECK(!judge({1, 25}, 1));
  CHECK(!judge({25, 1}, 1));
}

TEST_CASE("float64: a constant that promotes a float32 model") {
  const Tensor w = trained({64, 64}), wide = w.detach().to(tw::kFloat64).requires_grad_(), narrow = tw::ones({64});
  const Tensor constant = tw::ones({64}, tw::kFloat64), number = tw::ones({}, tw::kFloat64);
  const auto judge = [&](const Tensor& leaf, const std::function<Tensor()>& start) {
    return found_for("float64", {leaf}, [&] { return start().sin().cos().exp().sum(); });
  };
  const std::optional<Finding> found = judge(w, [&] { return w * constant; });
  CHECK(found.value().line == __LINE__ - 1);
  CHECK(says(found, "mul promotes a float32 [64,64] to float64"));
  CHECK(says(judge(w, [&] { return w * tw::linspace(0, 1, 64, tw::kFloat64); }), "from linspace at"));
  CHECK(!judge(w, [&] { return w * number; }));
  CHECK(!judge(w, [&] { return w.to(tw::kFloat64) * constant + narrow; }));
  CHECK(!judge(wide, [&] { return wide * narrow; }));
}

TEST_CASE("layout: a strided operand is traced to its view") {
  const Tensor x = trained({128, 128});
  int line = 0;
  const auto step = [&] {
    line = __LINE__ + 1;
    const Tensor view = x.t();
    view.sin().sum().backward();
  };
  const auto judge = [&](double roofs) {
    const auto node_ms = [&](const Work& work) { return work.roof_ms * (work.name == "sin" ? roofs : 2); };
    return found_in(with_times(step, node_ms, 6, {4e5, 1e5, true}), "layout");
  };
  CHECK(judge(20).value().line == line);
  CHECK(mentions(judge(20).value().message, "has the strides [1,128]"));
  CHECK(!judge(3));

  const tw::Profiler profiler;
  step();
  const tw::Report report = profiler.report();
  CHECK(report.total({.op = "sin"}).layout == "strided by t at formula_findings_test.cpp:" + std::to_string(line));
  CHECK(report.total({.op = "sum"}).layout.empty());
  CHECK(mentions(report.text(), "sin (strided) [128,128]"));
}
