// Modules and optimizers, against results saved by PyTorch. See tests/data/make_pytorch_reference.py.
#include "tests/support/catch.h"
#include "tests/support/checks.h"

using namespace testing;
namespace nn = tw::nn;
namespace optim = tw::optim;

namespace {

struct TorchNet : nn::Module {
  void list(nn::Members& members) override {
    members.module("volume", volume).module("image", image).module("signal", signal).module("words", words);
    members.module("graph", graph).modules("heads", heads);
  }
  Tensor operator()(const tw::StateDict& file) const {
    const tw::Device device = words.weight.device();
    const tw::ScalarType dtype = words.weight.dtype();
    const tw::WeightedGraph edges = tw::gcn_norm(file.at("edges").to(device), 3, tw::ones({4}, words.weight.options()));
    Tensor h = signal(image(volume(file.at("x").to(device, dtype)).flatten(1, 2)).flatten(2));
    h = graph(h + words(file.at("words").to(device)).sum(1), edges.graph, edges.edge_weight);
    return heads[0](h) * heads[1](h).tanh();
  }

  nn::Sequential volume{nn::Conv3d(2, 4, {1, 2, 3}, {.padding = {0, 1, 1}, .bias = false}), nn::BatchNorm3d(4),
                        nn::ReLU(),
                        nn::ConvTranspose3d(4, 2, 2, {.stride = 2, .output_padding = {1, 0, 0}, .groups = 2})};
  nn::Sequential image{nn::Conv2d(10, 4, 3, {.stride = 2}), nn::GroupNorm(2, 4), nn::SiLU()};
  nn::Sequential signal{nn::Conv1d(4, 3, 2, {.dilation = 2, .bias = false}),
                        nn::BatchNorm1d(3, {.momentum = std::nullopt}), nn::GELU(), nn::Flatten()};
  nn::Embedding words{5, 12, {.padding_idx = 1}};
  nn::GraphConv graph{12, 6};
  std::vector<nn::Sequential> heads = {{nn::LayerNorm({6}), nn::Linear(6, 2)}, {nn::LayerNorm({6}), nn::Linear(6, 2)}};
};

struct SequenceNet : nn::Module {
  void list(nn::Members& members) override {
    members.module("volume", volume).module("lstm", lstm).module("gru", gru).module("own", own).module("cross", cross);
  }
  Tensor operator()(const tw::StateDict& file) const {
    const Tensor x = file.at("x").to(own.in_proj_weight.options()), positions = tw::arange(4, x.device());
    const auto [outputs, state] = lstm(volume(x).flatten(2).mT());
    const Tensor h = own(outputs, outputs, outputs, {.is_causal = true}).transpose(0, 1);
    const Tensor memory = std::get<0>(gru(h, std::get<1>(state).slice(0, 0, 3).slice(2, 0, 1).permute({2, 1, 0})));
    return cross(h, memory, memory, {.key_padding_mask = positions > positions.slice(0, 0, 3).unsqueeze(1)});
  }

  nn::Sequential volume{nn::Upsample({.scale_factor = {1, 1.5, 2}, .mode = tw::Interpolation::Linear}),
                        nn::InstanceNorm3d(2, {.affine = true, .track_running_stats = true}),
                        nn::Upsample({.size = {1, 2, 2}}), nn::RMSNorm({2, 2})};
  nn::LSTM lstm{2, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true}};
  nn::GRU gru{4, 3};
  nn::MultiheadAttention own{4, 2, {.batch_first = true}}, cross{4, 1, {.bias = false, .kdim = 3, .vdim = 3}};
};

const tw::StateDict& reference() {
  static const tw::StateDict kFile = tw::load_tensors(TEST_DATA "/pytorch_reference.safetensors");
  return kFile;
}

template <class Net>
Net started(const tw::StateDict& saved, tw::ScalarType dtype, tw::Device device = tw::kCPU) {
  Net net;
  net.to(dtype);
  net.to(device);
  net.load_state_dict(tw::with_prefix_removed(saved, "start."));
  return net;
}

template <class Net>
void check_output_and_gradients(const tw::StateDict& saved, tw::ScalarType dtype, tw::Device device) {
  const double tolerance = dtype == tw::kFloat32 ? 1e-4 : 1e-11;
  Net net = started<Net>(saved, dtype, device);
  const Tensor output = net(reference());
  CHECK(matches(output, saved.at("output"), tolerance));
  output.square().sum().backward();
  CHECK(net.parameters().size() == tw::with_prefix_removed(saved, "grad.").size());
  for (const auto& [name, parameter] : net.named_parameters()) {
    INFO(name);
    CHECK(matches(parameter.grad(), saved.at("grad." + name), tolerance));
  }
  net.eval();
  CHECK(matches(net(reference()), saved.at("eval_output"), tolerance));
}

void check_ten_steps(const std::string& name, TorchNet& net, optim::Optimizer&& optimizer) {
  for (int step = 0; step < 10; ++step) {
    optim::OptimizerOptions& options = optimizer.param_groups()[0].options();
    if (step == 5) options.set_lr(options.get_lr() / 2);
    optimizer.zero_grad();
    (net(reference()) - 1).square().mean().backward();
    nn::utils::clip_grad_norm_(net.parameters(), 2);
    optimizer.step();
  }
  const tw::StateDict expected = tw::with_prefix_removed(reference(), name + ".");
  for (const auto& [key, tensor] : net.state_dict()) {
    INFO(name << " " << key);
    CHECK(matches(tensor, expected.at(key), 1e-9));
  }
  net.load_state_dict(tw::with_prefix_removed(reference(), "start."));
}

}  // namespace

TEST_CASE("PyTorch's weights load by name, and give its output and gradients") {
  const tw::ScalarType dtype = GENERATE(tw::kFloat32, tw::kFloat64);
  const tw::Device device = GENERATE(false, true) && tw::cuda::is_available() ? tw::kCUDA : tw::kCPU;
  check_output_and_gradients<TorchNet>(reference(), dtype, device);
  check_output_and_gradients<SequenceNet>(tw::with_prefix_removed(reference(), "sequence."), dtype, device);
}

TEST_CASE("ten steps of each optimizer match PyTorch, with groups, clipping and a change of learning rate") {
  using optim::AdamOptions, optim::RMSpropOptions, optim::SGDOptions;
  auto net = started<TorchNet>(reference(), tw::kFloat64);
  const Tensors all = net.parameters();
  check_ten_steps("sgd", net, optim::SGD(all, 0.05));
  check_ten_steps("momentum", net, optim::SGD(all, SGDOptions(0.05).momentum(0.9).dampening(0.1).weight_decay(0.01)));
  check_ten_steps("nesterov", net, optim::SGD(all, SGDOptions(0.05).momentum(0.8).nesterov(true)));
  check_ten_steps("adam", net, optim::Adam(all, AdamOptions(0.01).weight_decay(0.01)));
  check_ten_steps("amsgrad", net, optim::Adam(all, AdamOptions(0.01).betas({0.5, 0.6}).amsgrad(true)));
  check_ten_steps("rmsprop", net, optim::RMSprop(all, RMSpropOptions().weight_decay(0.01)));
  check_ten_steps("centered", net,
                  optim::RMSprop(all, RMSpropOptions().alpha(0.9).eps(0.01).momentum(0.5).centered(true)));
  check_ten_steps(
      "adagrad", net,
      optim::Adagrad(all, optim::AdagradOptions(0.05).lr_decay(0.1).weight_decay(0.01).initial_accumulator_value(0.1)));
  const optim::OptimizerParamGroup first(Tensors(all.begin(), all.begin() + 5)),
      rest(Tensors(all.begin() + 5, all.end()), optim::AdamWOptions(0.02).weight_decay(0.3));
  check_ten_steps("adamw", net, optim::AdamW({first, rest}, 0.01));
}
