// The findings about loops, passes and graphs: each slow form, and the nearest forms that are right.
#include "profile/findings/findings.h"
#include "tests/support/catch.h"
#include "tests/support/diagnosis.h"

using namespace testing;

namespace {

// NOLINTNEXTLINE(readability-identifier-naming): the name of one of our ops
struct softmax : tw::autograd::Function<softmax> {
  static Tensor forward(tw::autograd::AutogradContext* /*context*/, const Tensor& x) { return x + tw::randn_like(x); }
  static Tensors backward(tw::autograd::AutogradContext* /*context*/, Tensors gradients) { return gradients; }
};

}  // namespace

TEST_CASE("recomputed: a loop that computes the same again") {
  const Tensor x = tw::randn({32, 32}), w = trained({32, 32});
  const auto judge = [&](const std::function<Tensor(int)>& body) {
    return found_for("recomputed", {w}, [&] {
      Tensor total = tw::zeros({});
      for (int i = 0; i < 6; ++i) total = total + body(i).sum();
      return total;
    });
  };
  const std::optional<Finding> found = judge([&](int i) { return x.mm(w.t() * 2) + i; });
  CHECK(found.value().line == __LINE__ - 1);
  CHECK(says(found, "mm computes the same result from the same operands 6 times"));
  CHECK(!judge([&](int i) { return x.mm(w * i); }));
  CHECK(!judge([&](int i) { return x.mm(w.tril(i)); }));
  CHECK(!judge([&](int i) { return x.narrow(0, i, 24).mm(w); }));
  CHECK(!judge([&](int) { return tw::dropout(x, 0.5, true).mm(w); }));
  CHECK(!judge([&](int) { return x.mm(softmax::apply(w)); }));
  CHECK(!judge([&](int) { return tw::randn({32, 32}).mm(w); }));

  CHECK(!found_for("recomputed", {w}, [&] { return (x.mm(2 / w) + x.mm(w / 2) + x.mm(2 / w)).sum(); }));

  std::vector<float> values(32UL * 32);
  CHECK(!judge([&](int i) {
    values[0] = static_cast<float>(i);
    return tw::from_blob(values.data(), {32, 32}).mm(w);
  }));
  const Tensor state = x.clone(), buffer = x.clone();
  auto* const first = buffer.data_ptr<float>();
  CHECK(!judge([&](int i) { return *first = static_cast<float>(i), buffer.clone().mm(w); }));
  CHECK(!judge([&](int) { return state.mul_(0.5).clone().mm(w); }));
}

TEST_CASE("regrowth: a loop that goes over all its earlier results") {
  const Tensor x = tw::randn({24, 8, 16}), w = trained({16, 16});
  const auto judge = [&](const std::function<Tensor(const Tensor&, const Tensors&)>& next, const Tensor& start) {
    return found_for("regrowth", {w}, [&] {
      Tensor all = start;
      Tensors parts;
      for (const Tensor& frame : x.unbind(0)) {
        parts.push_back(frame * w[0]);
        all = next(all, parts);
      }
      return all.sum();
    });
  };
  const Tensor none = tw::zeros({0, 16}), zero = tw::zeros({}), buffer = tw::zeros({24, 8, 16});
  CHECK(says(judge(
                 [](const Tensor& all, const Tensors& parts) {
                   return tw::cat({all, parts.back()});
                 },
                 none),
             "cat runs 24 times on an input that grows"));
  CHECK(judge([](const Tensor& all, const Tensors& parts) { return all + tw::stack(parts).mean(); }, zero));
  CHECK(says(judge([&](const Tensor& all,
                       const Tensors& parts) { return all + x.narrow(0, 0, std::ssize(parts)).matmul(w).sum(); },
                   zero),
             "matmul runs 24 times"));
  CHECK(says(
      judge([](const Tensor& all,
               const Tensors& parts) { return all.index_put({tw::tensor({std::ssize(parts) - 1})}, parts.back()); },
            buffer),
      "copies the whole buffer [24,8,16]"));
  CHECK(!judge([](const Tensor& all, const Tensors& parts) { return all + tw::cat(parts).softmax(0).square().sum(); },
               zero));
  // Attention reads all of its cache with a new query.
  CHECK(
      !judge([](const Tensor& all, const Tensors& parts) { return all + tw::cat(parts).matmul(parts.back()[0]).sum(); },
             zero));
  CHECK(!judge(
      [](const Tensor& all, const Tensors& parts) {
        return tw::cat({all.narrow(0, 1, 23), parts.back().unsqueeze(0)});
      },
      buffer));
}

TEST_CASE("tiny-ops: independent chains, also over many backward passes") {
  const Tensor x = tw::randn({40, 1, 32}), w = trained({32, 32});
  const auto chain = [&](Tensor y) {
    for (int i = 0; i < 4; ++i) y = y.mm(w).tanh();
    return y;
  };
  CHECK(says(found_for("tiny-ops", {w},
                       [&] {
                         Tensors ends;
                         for (const Tensor& start : x.unbind(0)) ends.push_back(chain(start));
                         return tw::cat(ends).sum();
                       }),
             "At least 40 iterations"));
  const auto each_sample = [&] {
    for (const Tensor& start : x.unbind(0)) chain(start).sum().backward();
  };
  CHECK(says(found_in(diagnose({w}, each_sample, 3), "tiny-ops"), "a batch dim"));

  const auto sampled = [&] {
    Tensors ends = {x[0]};
    for (int i = 0; i < 40; ++i) ends.push_back(chain(x[ends.back().argmax().item<int64_t>()]));
    return tw::cat(ends).sum();
  };
  CHECK(!says(found_for("tiny-ops", {w}, sampled), ""));
  CHECK(!found_for("recomputed", {w}, sampled));
}

TEST_CASE("repeated-passes: several passes over one graph, whose gradients are added") {
  const Tensor x = tw::randn({32, 32}), w = trained({32, 32}), other = trained({32, 32});
  const auto judge = [&](const std::function<void(const Tensor&)>& differentiate, int heads = 3) {
    return diagnose({w, other}, [&] {
      const Tensor trunk = x.mm(w).tanh().mm(other).tanh();
      for (int head = 0; head < heads; ++head) differentiate(trunk[head].sum());
      if (!w.grad().defined()) trunk.sum().backward();
    });
  };
  const Analysis added = judge([](const Tensor& loss) { loss.backward({}, true); });
  CHECK(found_in(added, "repeated-passes").value().line == __LINE__ - 1);
  CHECK(says(found_in(added, "repeated-passes"), "Up to 3 calls of backward()"));

  const auto apart = [&](const Tensor& loss) {
    w.mutable_grad() = other.mutable_grad() = Tensor();
    loss.backward({}, true);
  };
  CHECK(!found_in(judge(apart), "repeated-passes"));
  CHECK(!found_in(judge(apart), "grad-loop"));
  CHECK(says(found_in(judge(apart, 10), "grad-loop"), "10 calls of backward()"));

  const auto clipped = [&](const Tensor& loss) {
    loss.backward({}, true);
    w.grad().clamp_(-1, 1);
  };
  CHECK(!found_in(judge(clipped), "repeated-passes"));

  using tw::autograd::grad;
  const Tensor total = tw::zeros({32, 32});
  int call = 0;
  CHECK(says(
      found_in(judge([&](const Tensor& loss) { total.add_(2 * grad({loss}, {w}, {}, true)[0]); }), "repeated-passes"),
      "calls of grad()"));
  CHECK(!found_in(judge([&](const Tensor& loss) { total.add_(grad({loss}, {w}, {}, true)[0].abs()); }),
                  "repeated-passes"));
  CHECK(!found_in(
      judge([&](const Tensor& loss) { total.add_(grad({loss}, {++call % 2 == 0 ? w : other}, {}, true)[0]); }, 4),
      "repeated-passes"));

  const auto divergence = [&](const Tensor& loss) { total[0].add_(grad({loss}, {w}, {}, true)[0][++call % 3]); };
  CHECK(!found_in(judge(divergence), "repeated-passes"));

  const auto micro_batches = [&] {
    for (const Tensor& batch : x.chunk(2)) batch.mm(w).tanh().sum().backward();
  };
  CHECK(!found_in(diagnose({w}, micro_batches), "repeated-passes"));
}

TEST_CASE("needless-graph: ops that are recorded for no backward pass") {
  const Tensor x = tw::randn({512, 64}), w = trained({64, 64});
  const auto model = [&] { return (x * w[0]).tanh().sin().mean(); };
  int line = 0;
  const auto judge = [&](bool records) {
    const auto step = [&] {
      model().backward();
      const tw::AutoGradMode mode(records);
      line = __LINE__ + 1;
      (model() + model()).item<float>();
    };
    return found_in(diagnose({w}, step), "needless-graph");
  };
  const std::optional<Finding> found = judge(true);
  CHECK(found.value().line == line);
  CHECK(says(found, "NoGradGuard"));
  CHECK(found.value().stake_bytes > 6 * 512 * 64 * 4 * 0.6);
  CHECK(!judge(false));

  // The generator's graph waits while the discriminator's backward runs.
  const auto in_turns = [&] {
    const Tensor fake = model();
    (fake.detach() * w).sum().backward();
    fake.backward();
  };
  CHECK(!found_in(diagnose({w}, in_turns), "needless-graph"));
}

TEST_CASE("kept-graphs: a history that holds every step's graph") {
  const Tensor x = tw::randn({512, 64}), w = trained({64});
  int line = 0;
  const auto judge = [&](bool retains, const std::function<Tensor(const Tensor&)>& kept) {
    Tensors history;
    const auto step = [&] {
      const Tensor y = (x * w).tanh();
      line = __LINE__ + 1;
      y.sum().backward({}, retains);
      history.push_back(kept(y));
    };
    return found_in(diagnose({w}, step, 8), "kept-graphs");
  };
  const std::optional<Finding> found = judge(true, [](const Tensor& y) { return y[0][0]; });
  CHECK(found.value().line == line);
  CHECK(found.value().stake_bytes >= 512 * 64 * 4);
  CHECK(!judge(true, [](const Tensor& y) { return y.detach().sum(); }));
  CHECK(!judge(false, [](const Tensor& y) { return y.detach(); }));
}

TEST_CASE("a note is not provisional, even after few steps") {
  const Tensor w = trained({256, 256});
  const tw::autograd::DetectAnomalyGuard guard;
  const Finding found = found_in(diagnose(
                                     {w}, [&] { w.mm(w).sum().backward(); }, 3),
                                 "anomaly-mode")
                            .value();
  CHECK(found.severity == Finding::Severity::Note);
  CHECK(!found.provisional);
}

TEST_CASE("anomaly-mode: its checks have a row at the line that switched it on") {
  const Tensor w = trained({64, 64});
  const auto loss = [&] { return w.sin().cos().sum(); };
  CHECK(!found_for("anomaly-mode", {w}, loss));
  std::optional<tw::autograd::DetectAnomalyGuard> hidden(std::in_place);
  CHECK(found_for("anomaly-mode", {w}, loss).value().line == __LINE__ - 3);
  hidden.reset();

  const tw::autograd::DetectAnomalyGuard guard;
  const int line = __LINE__ - 1;
  CHECK(found_for("anomaly-mode", {w}, loss).value().line == line);
  CHECK(says(found_for("anomaly-mode", {w}, loss), "searches 7 tensors a step"));
  const tw::Profiler profiler;
  loss().backward();
  CHECK(profiler.report().total({.op = "anomaly", .line = line}).calls == 3);
}

TEST_CASE("busy: time without a core is blamed on no line, and counted findings stay") {
  const Tensor a = trained({64, 64}), b = trained({64, 64}), thin = tw::randn({64, 1});
  const auto judge = [&](const std::function<Tensor()>& loss, const Values& waiting_shares) {
    const auto slow = [](const Work& work) { return 0.001 + 50 * work.roof_ms; };
    Analysis analysis = with_times([&] { loss().sin().sum().backward(); }, slow, 6, {4e5, 4e5, true});
    for (size_t step = 0; step < waiting_shares.size(); ++step)
      analysis.evidence.waiting_ms[step] = waiting_shares[step] * analysis.evidence.backward_ms[step];
    return analysis;
  };
  const auto healthy = [&] { return a.mm(b); };
  CHECK(found_in(judge(healthy, {0.9}), "slow-kernel"));
  CHECK(!found_in(judge(healthy, {0.9}), "busy"));
  const Analysis busy = judge(healthy, Values(5, 0.5));
  CHECK(!found_in(busy, "slow-kernel"));
  CHECK(mentions(found_in(busy, "busy").value().message, "for 50% of its time"));
  CHECK(found_in(busy, "busy").value().file.empty());
  CHECK(found_in(judge([&] { return a.mm(b).mm(thin); }, Values(5, 0.5)), "product-order"));
}
