// Ordinary models must get no warning. The suite judges recordings of them, so that a busy machine cannot fail it.
#include <iostream>
#include <map>

#include "profile/findings/findings.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/evidence.h"
#include "tests/support/scratch_folder.h"

using namespace testing;

namespace {

// Hands out the same parameters in each step.
class Parameters {
 public:
  Tensor operator()(const Index& sizes) {
    if (next_ == all.size()) all.push_back((0.05 * tw::randn(sizes)).requires_grad_());
    return all[next_++];
  }
  void rewind() { next_ = 0; }
  Tensors all;

 private:
  size_t next_ = 0;
};

Tensor dense(Parameters& take, const Tensor& x, int64_t width, TAPEWATCH_SITE) {
  const Tensor weight = take({width, x.size(-1)});
  return tw::linear(x, weight, take({width}), site);
}

Tensor classify(const Tensor& logits) {
  return tw::cross_entropy_loss(logits, tw::randint(logits.size(1), {logits.size(0)}));
}

Tensor mlp(Parameters& take) {
  Tensor x = tw::randn({256, 784});
  for (int layer = 0; layer < 2; ++layer) x = dense(take, x, 1024).relu();
  return classify(dense(take, x, 10));
}

Tensor cnn(Parameters& take) {
  Tensor x = tw::randn({32, 3, 32, 32});
  for (const int64_t channels : {32, 64, 128}) {
    x = tw::conv2d(x, take({channels, x.size(1), 3, 3}), {}, 1, 1);
    const Tensor gain = take({channels});
    x = tw::max_pool2d(tw::batch_norm(x, gain, take({channels}), {}, {}, true).relu(), 2);
  }
  return classify(dense(take, x.flatten(1), 10));
}

Tensor transformer(Parameters& take) {
  constexpr int64_t kBatch = 8, kLength = 128, kWidth = 256, kHeads = 4;
  const auto normalised = [&](const Tensor& x) {
    const Tensor gain = take({kWidth});
    return tw::layer_norm(x, {kWidth}, gain, take({kWidth}));
  };
  Tensor x = tw::randn({kBatch, kLength, kWidth});
  const Tensor heads =
      dense(take, normalised(x), 3 * kWidth).view({kBatch, kLength, 3, kHeads, -1}).permute({2, 0, 3, 1, 4});
  const Tensor attention = (heads[0].matmul(heads[1].transpose(-2, -1)) / 8).softmax(-1);
  x = x + dense(take, attention.matmul(heads[2]).transpose(1, 2).reshape(x.sizes()), kWidth);
  x = x + dense(take, tw::gelu(dense(take, normalised(x), 4 * kWidth)), kWidth);
  return x.square().mean();
}

Tensor gcn(Parameters& take) {
  constexpr int64_t kNodes = 20'000;
  static const tw::WeightedGraph kGraph = tw::gcn_norm(tw::randint(kNodes, {2, 10 * kNodes}), kNodes);
  Tensor x = tw::randn({kNodes, 128});
  x = tw::dropout(tw::graph_conv(x, kGraph.graph, kGraph.edge_weight, take({64, 128})).relu(), 0.5, true);
  return classify(tw::graph_conv(x, kGraph.graph, kGraph.edge_weight, take({8, 64})));
}

Tensor lstm(Parameters& take) {
  constexpr int64_t kBatch = 64, kWidth = 256;
  const Tensor inputs = tw::randn({40, kBatch, kWidth}), weight = take({4 * kWidth, 2 * kWidth}),
               bias = take({4 * kWidth});
  Tensor h = tw::zeros({kBatch, kWidth}), c = h;
  for (const Tensor& x : inputs.unbind()) {
    const Tensors gates = tw::linear(tw::cat({x, h}, 1), weight, bias).chunk(4, 1);
    c = gates[0].sigmoid() * c + gates[1].sigmoid() * gates[2].tanh();
    h = gates[3].sigmoid() * c.tanh();
  }
  return h.square().mean();
}

std::map<std::string, Tensor (*)(Parameters&)> models() {
  return {{"mlp", mlp}, {"cnn", cnn}, {"transformer", transformer}, {"gcn", gcn}, {"lstm", lstm}};
}

std::string recording_of(const std::string& model) { return TEST_DATA "/healthy/" + model + ".json"; }

}  // namespace

TEST_CASE("healthy models get no warning") {
  for (const auto& [name, model] : models()) {
    INFO(name);
    Evidence evidence = evidence_from(contents_of(recording_of(name)));
    tw::Report report;
    report.findings = findings_in(evidence, report);
    CHECK(report.warnings().empty());

    // The recording is one that the rules can speak about.
    for (Work& work : evidence.work) work.roof_ms = work.memory_ms = work.roof_ms / 100;
    report.findings = findings_in(evidence, report);
    CHECK(!report.warnings().empty());
  }
}

TEST_CASE("healthy models get no warning on this machine, and are recorded", "[.record_healthy]") {
  for (const auto& [name, model] : models()) {
    Parameters take;
    model(take);
    tw::optim::Adam adam(take.all);
    const tw::Profiler profiler;
    for (int step = 0; step < 7; ++step) {
      take.rewind();
      adam.zero_grad();
      model(take).backward();
      adam.step();
    }
    const Analysis analysis = tw::detail::ProfilerAccess::analysis_of(profiler);
    std::cout << name << '\n' << analysis.report.text(8);
    CHECK(analysis.report.warnings().empty());
    std::ofstream(recording_of(name)) << json_of(analysis.evidence);
  }
}
