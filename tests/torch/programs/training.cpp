// Optimizers of one's own, edited optimizer states, and data loaders.
#include "programs.h"

namespace programs {
namespace {

namespace optim = torch::optim;
namespace data = torch::data;

struct HeavyBallOptions : optim::OptimizerCloneableOptions<HeavyBallOptions> {
  double get_lr() const override { return rate(); }
  void set_lr(double lr) override { rate(lr); }
  TORCH_ARG(double, rate) = 0.1;
};

struct HeavyBallState : optim::OptimizerCloneableParamState<HeavyBallState> {
  TORCH_ARG(Tensor, velocity);
};

struct HeavyBall : optim::Optimizer {
  explicit HeavyBall(const std::vector<Tensor>& parameters)
      : Optimizer({optim::OptimizerParamGroup(parameters)}, std::make_unique<HeavyBallOptions>()) {}

  Tensor step(LossClosure /*closure*/ = nullptr) override {
    const torch::NoGradGuard no_recording;
    for (optim::OptimizerParamGroup& group : param_groups_) {
      for (Tensor& parameter : group.params()) {
        auto& slot = state_[parameter.unsafeGetTensorImpl()];
        if (!slot) slot = std::make_unique<HeavyBallState>();
        auto& own = static_cast<HeavyBallState&>(*slot);
        own.velocity(own.velocity().defined() ? 0.5 * own.velocity() + parameter.grad() : parameter.grad().clone());
        parameter.sub_(own.velocity(), static_cast<HeavyBallOptions&>(group.options()).rate());
      }
    }
    return {};
  }
};

void descend(std::ostream& out, const std::string& label, optim::Optimizer& optimizer) {
  const Tensor x = optimizer.param_groups()[0].params()[0];
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    (x - 1).pow(4).sum().backward();
    optimizer.step();
  }
  show(out, label, x);
}

void run_optimizers(std::ostream& out) {
  HeavyBall ball({wave({3}).requires_grad_()});
  optim::StepLR schedule(ball, 1, 0.5);
  schedule.step(), schedule.step();
  descend(out, "heavy ball", ball);

  // A splat renderer adds points, and gives them an empty state.
  const Tensor points = wave({2, 3}).requires_grad_(), more = wave({3, 3}, 1).requires_grad_();
  optim::Adam adam({points}, 0.1);
  descend(out, "before", adam);
  auto state = std::make_unique<optim::AdamParamState>(
      static_cast<optim::AdamParamState&>(*adam.state()[points.unsafeGetTensorImpl()]));
  state->exp_avg(torch::constant_pad_nd(state->exp_avg(), {0, 0, 0, 1}));
  state->exp_avg_sq() = torch::constant_pad_nd(state->exp_avg_sq(), {0, 0, 0, 1});
  out << state->step() << '\n';
  adam.state().erase(points.unsafeGetTensorImpl());
  adam.state()[more.unsafeGetTensorImpl()] = std::move(state);
  adam.param_groups()[0].params()[0] = more;
  static_cast<optim::AdamOptions&>(adam.param_groups()[0].options()).lr() =
      static_cast<optim::AdamOptions&>(adam.defaults()).lr() / 2;
  descend(out, "after", adam);
  nn::utils::vector_to_parameters(2 * nn::utils::parameters_to_vector({points, more}).detach(), {more, points});
  show(out, "exchanged", torch::cat({points, more}));
}

struct Squares : data::Dataset<Squares, data::Example<Tensor, int>> {
  data::Example<Tensor, int> get(size_t index) override {
    return {wave({2, 1, 2}, static_cast<double>(index)), static_cast<int>(index * index)};
  }
  torch::optional<size_t> size() const override { return 5; }
};

void run_loaders(std::ostream& out) {
  using Item = data::Example<Tensor, int>;
  namespace transforms = data::transforms;
  auto squares = Squares()
                     .map(transforms::Normalize<int>({0.5, 1}, {2, 4}))
                     .map(transforms::TensorLambda<int>(torch::exp))
                     .map(transforms::Lambda<Item, data::Example<>>(
                         [](const Item& item) { return data::Example<>(item.data, torch::tensor(item.target)); }))
                     .map(transforms::Stack<>());
  const auto loader = data::make_data_loader(std::move(squares), data::samplers::SequentialSampler(5),
                                             data::DataLoaderOptions(2).workers(3));
  for (const data::Example<>& batch : *loader) show(out, "batch", batch.data.flatten(1) + batch.target.unsqueeze(1));
  const auto rows = data::make_data_loader<data::samplers::SequentialSampler>(
      data::datasets::TensorDataset(wave({5, 2})).map(transforms::Stack<data::TensorExample>()),
      data::DataLoaderOptions(2).drop_last(true));
  for (auto batch = rows->begin(); batch != rows->end(); ++batch) show(out, "rows", batch->data);
}

}  // namespace

void run_training(std::ostream& out) {
  run_optimizers(out);
  run_loaders(out);
}

}  // namespace programs
