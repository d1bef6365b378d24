// Every optimizer and schedule continues from a checkpoint as if it had not stopped, a user's own too.
#include <memory>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/targets.h"

using namespace testing;
namespace optim = tw::optim;

namespace {

// It moves by the sign of a running mean, and keeps tensors of two shapes.
struct Signum : optim::Optimizer {
  Signum(const Tensors& parameters, double lr) : Optimizer({parameters}, optim::SGDOptions(lr), "Signum", {"mean"}) {}

  Tensor step(LossClosure closure = nullptr) override {
    return update_each(closure, [](const Tensor& parameter, const optim::OptimizerOptions& options, State& state) {
      Tensor& largest = state.tensors["largest"];
      largest = state.steps > 1 ? largest.maximum(parameter.grad().max()) : parameter.grad().max();
      parameter.sub_(state.buffer("mean", parameter).mul_(0.5).add_(parameter.grad()).sign() * largest,
                     options.get_lr());
    });
  }
};

std::unique_ptr<optim::Optimizer> optimizer_of_kind(int kind, const Tensors& all) {
  if (kind == 0) return std::make_unique<optim::RMSprop>(all, optim::RMSpropOptions().momentum(0.5).centered(true));
  if (kind == 1) return std::make_unique<optim::Adagrad>(all, optim::AdagradOptions(0.1).lr_decay(0.1));
  if (kind == 2) return std::make_unique<optim::LBFGS>(all, optim::LBFGSOptions(0.1).max_iter(2).history_size(3));
  if (kind == 3) return std::make_unique<optim::LBFGS>(all, optim::LBFGSOptions().max_iter(1).strong_wolfe(true));
  return std::make_unique<Signum>(all, 0.01);
}

struct Fit {
  explicit Fit(int kind) : optimizer(optimizer_of_kind(kind, layer.parameters())) {
    state.add("layer", layer)
        .add("optimizer", *optimizer)
        .add("cosine", cosine)
        .add("decay", decay)
        .add("plateau", plateau);
  }
  // Returns the parameters afterwards.
  Tensor train(int steps) {
    while (steps-- > 0) {
      const Tensor x = tw::randn({8, 3}), loss = optimizer->step([&] {
        optimizer->zero_grad();
        Tensor value = tw::mse_loss(layer(x), x.sin());
        value.backward();
        return value;
      });
      cosine.step();
      decay.step();
      plateau.step(loss.item<double>());
    }
    return tw::cat({layer.weight.flatten(), layer.bias});
  }

  tw::nn::Linear layer{3, 3};
  std::unique_ptr<optim::Optimizer> optimizer;
  optim::CosineAnnealingLR cosine{*optimizer, 20};
  optim::StepLR decay{*optimizer, 3};
  optim::ReduceLROnPlateauScheduler plateau{*optimizer, optim::ReduceLROnPlateauScheduler::max, 0.5, 2};
  tw::TrainingState state;
};

}  // namespace

TEST_CASE("every optimizer and schedule resumes bitwise from a checkpoint") {
  const ScratchFolder folder;
  const int kind = GENERATE(0, 1, 2, 3, 4), pause = GENERATE(0, 5), earlier = GENERATE(0, 7);
  Fit whole(kind), resumed(kind);
  const Tensor paused = whole.train(pause);
  whole.state.save(folder / "run.safetensors");
  const Tensor expected = whole.train(6);
  CHECK_FALSE(expected.equal(paused));
  resumed.train(earlier);
  resumed.state.load(folder / "run.safetensors");
  CHECK(resumed.train(6).equal(expected));
}

TEST_CASE("a derived optimizer gets the closure, the checks and the state of the others") {
  const Tensor x = leaf({1, -2});
  Signum optimizer({x}, 0.25);
  const tw::NoGradGuard no_recording;
  const Tensor loss = optimizer.step([&] {
    Tensor value = x.square().sum();
    value.backward();
    return value;
  });
  CHECK(holds(loss, {5}));
  CHECK(holds(x, {0.5, -1.5}));
  tw::StateDict state = optimizer.state_dict();
  CHECK(holds(state.at("state.0.mean"), {2, -4}));
  state["state.0.mean"] = tw::ones({3}, tw::kFloat64);
  CHECK(FAILS(R"("state.0.mean" is float64 [3], not float64 [2])", optimizer.load_state_dict(state)));
  x.mutable_grad() = tw::ones({3});
  CHECK(FAILS("Signum: parameter 0", optimizer.step()));
}

TEST_CASE("all of a derived optimizer's state follows its parameters to another device") {
  tw::nn::Linear layer(2, 2);
  Signum optimizer(layer.parameters(), 0.1);
  for (const tw::Device device : {tw::Device(tw::kCPU), best_device()}) {
    layer.to(device);
    layer(tw::ones({2}, device)).sum().backward();
    optimizer.step();
    CHECK(optimizer.state_dict().at("state.0.largest").device() == device);
  }
}
