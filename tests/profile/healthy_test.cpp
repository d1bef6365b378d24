// Ordinary models must get no warning. They really run, so the counts are those of the timer and the cost model. The
// times are modelled, so that a busy machine cannot fail the test.
#include <numeric>
#include <sstream>

#include "profile/findings/findings.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/evidence.h"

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
  Tensor x = tw::randn({48, 160});
  for (int layer = 0; layer < 2; ++layer) x = dense(take, x, 192).relu();
  return classify(dense(take, x, 10));
}

Tensor cnn(Parameters& take) {
  Tensor x = tw::randn({4, 3, 16, 16});
  for (const int64_t channels : {12, 24, 48}) {
    x = tw::conv2d(x, take({channels, x.size(1), 3, 3}), {}, 1, 1);
    const Tensor weight = take({channels});
    x = tw::max_pool2d(tw::batch_norm(x, weight, take({channels}), {}, {}, true).relu(), 2);
  }
  return classify(dense(take, x.flatten(1), 10));
}

Tensor transformer(Parameters& take) {
  constexpr int64_t kBatch = 4, kLength = 32, kWidth = 64, kHeads = 4;
  const auto normalised = [&](const Tensor& x) {
    const Tensor weight = take({kWidth});
    return tw::layer_norm(x, {kWidth}, weight, take({kWidth}));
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
  constexpr int64_t kNodes = 1000;
  static const tw::WeightedGraph kGraph = tw::gcn_norm(tw::randint(kNodes, {2, 10 * kNodes}), kNodes);
  Tensor x = tw::randn({kNodes, 48});
  x = tw::dropout(tw::graph_conv(x, kGraph.graph, kGraph.edge_weight, take({24, 48})).relu(), 0.5, true);
  return classify(tw::graph_conv(x, kGraph.graph, kGraph.edge_weight, take({8, 24})));
}

Tensor lstm(Parameters& take) {
  constexpr int64_t kBatch = 16, kWidth = 32;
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

// The models are about a fifth of their usual size in each dim, so the machine is slower to match: 1 GFLOP/s and 4
// GB/s.
constexpr testing::Model kScaledMachine{1e6, 4e6, true};

// Parses the operands' shapes, such as "[2, 3] [4]".
std::vector<Index> operand_shapes(const Work& work) {
  std::vector<Index> shapes;
  std::istringstream text(work.shapes);
  for (char separator = 0; text >> separator;) {
    if (separator == '[') shapes.emplace_back();
    if (separator != ']') text >> shapes.back().emplace_back();
  }
  return shapes;
}

// The FLOPs of one gradient of a matrix product or a convolution, and 0 for other work. They come from the shapes and
// not from the cost model, so that a wrong count cannot move the modelled time with it.
double textbook_flops(const Work& work) {
  const auto is_part = [&](const char* part) { return work.name.ends_with(part); };
  const bool is_layer = is_part(" input") || is_part(" weight"), is_matmul = is_part(" left") || is_part(" right");
  if (!is_layer && !is_matmul) return 0;
  const std::vector<Index> shapes = operand_shapes(work);
  const Index &input = shapes.at(0), &weight = shapes.at(1);
  const auto numel = [](const Index& sizes) { return std::reduce(sizes.begin(), sizes.end(), 1.0, std::multiplies()); };
  // The convolutions keep their input's height and width.
  return 2 * numel(input) *
         (is_matmul ? static_cast<double>(weight.back()) : numel(weight) / static_cast<double>(weight[1]));
}

// Each node has a fixed cost of 2 us, and then runs at half of the roofline.
double healthy_ms(const Work& work) {
  const double flops = textbook_flops(work);
  return 0.002 + 2 * (flops > 0 ? flops / kScaledMachine.flops_per_ms : work.roof_ms / std::max(work.nodes, 1.0));
}

}  // namespace

TEST_CASE("healthy models get no warning") {
  struct Model {
    const char* name;
    Tensor (*loss)(Parameters&);
    double gemm_gradients;  // two for each matrix product or convolution, or one if its input is data
  };
  for (const Model& model : {Model{"mlp", mlp, 5}, Model{"cnn", cnn, 7}, Model{"transformer", transformer, 12},
                             Model{"gcn", gcn, 3}, Model{"lstm", lstm, 79}}) {
    INFO(model.name);
    Parameters take;
    model.loss(take);
    tw::optim::Adam adam(take.all);
    const auto step = [&] {
      take.rewind();
      adam.zero_grad();
      model.loss(take).backward();
      adam.step();
    };
    Evidence evidence = with_times(step, healthy_ms, 6, kScaledMachine).evidence;
    tw::Report report;
    report.findings = findings_in(evidence, report);
    for (const Finding& warning : report.warnings()) FAIL_CHECK(warning);

    // The rules speak only of large errors, so the counts that they would judge are compared too.
    double gemm_gradients = 0;
    for (const Work& work : evidence.work) {
      INFO(work.name << " " << work.shapes);
      CHECK(!work.is_unread);
      if (textbook_flops(work) == 0) continue;
      gemm_gradients += work.nodes;
      CHECK(work.flops == work.nodes * textbook_flops(work));
      CHECK(work.roof_ms <= work.ms[0]);
    }
    CHECK(gemm_gradients == model.gemm_gradients);

    // The model is large enough for a warning: on a machine 100 times as fast, the same times get one.
    for (Work& work : evidence.work) work.roof_ms = work.memory_ms = work.roof_ms / 100;
    report.findings = findings_in(evidence, report);
    CHECK(report.finding("slow-kernel") != nullptr);
  }
}
