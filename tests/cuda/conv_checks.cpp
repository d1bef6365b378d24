// Helpers that compare convolutions on the device with the CPU.
#include "tests/cuda/conv_checks.h"

#include <regex>

namespace testing {

Tensors all_passes(const Problem& problem, const Tensors& operands, tw::Device device, int64_t shift,
                   const Tensor& seed) {
  Tensors leaves;
  for (const Tensor& operand : operands) {
    const Tensor room = tw::empty({shift + operand.numel()}, tw::dtype(problem.dtype).device(device));
    leaves.push_back(room.slice(0, shift).view(operand.sizes()).copy_(operand).detach().requires_grad_());
  }
  const ConvOptions& options = problem.options;
  const Tensor y =
      tw::conv3d(leaves[0], leaves[1], leaves[2], options.stride, options.padding, options.dilation, options.groups);
  tw::manual_seed(9);
  Tensors results = tw::autograd::grad({y}, leaves, {(seed.defined() ? seed : whole_numbers(y.sizes().vec())).to(y)});
  results.push_back(y);
  return results;
}

Names check_passes(const Problem& problem, int64_t shift) {
  INFO(problem.dtype << ", " << (ConvGeometry{problem.input, problem.filter, problem.options}));
  const Tensors operands = {whole_numbers(problem.input), whole_numbers(problem.filter),
                            whole_numbers({problem.filter[0]})};
  const Tensors expected = all_passes(problem, operands, tw::kCPU);
  Tensors actual;
  Names ran = conv_algorithms_in([&] { actual = all_passes(problem, operands, kDevice, shift); });
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("result " << i << " of " << ran[0] << ", " << ran[1] << ", " << ran[2]);
    // The results are exact, except that allow_tf32 also permits FFT and Winograd plans.
    REQUIRE(matches(actual[i], expected[i], tw::cuda::settings().allow_tf32 ? 1e-2 : 0));
  }
  return ran;
}

bool all_start_with(const Names& names, const std::string& prefix) {
  return std::ranges::all_of(names, [&](const std::string& name) { return name.starts_with(prefix); });
}

Problem wide(tw::ScalarType dtype) { return {{2, 16, 3, 4, 4}, {16, 16, 3, 3, 3}, {.padding = {1, 1, 1}}, dtype}; }

Names candidates_for(const Problem& problem, Forced pass, const tw::cuda::Settings& given) {
  tw::cuda::Settings settings = given;
  settings.*pass = "cudnn:none";
  const WithSettings forced(settings);
  std::string message;
  try {
    all_passes(problem, {tw::ones(problem.input, kDevice), tw::ones(problem.filter), tw::ones({problem.filter[0]})},
               kDevice);
  } catch (const tw::Error& error) {
    message = error.what();
  }
  REQUIRE(mentions(message, "\"cudnn:none\" cannot do this convolution"));
  const std::regex name(R"(direct|cudnn:[0-9]+([./][0-9]+)*)");
  return {std::sregex_token_iterator(message.begin(), message.end(), name), std::sregex_token_iterator()};
}

std::vector<Problem> unet_first_layers(int64_t edge) {
  return {{{2, 32, edge, edge, edge}, {32, 32, 3, 3, 3}, {.padding = {1, 1, 1}}},
          {{1, 16, 2 * edge, 2 * edge, 2 * edge}, {16, 16, 3, 3, 3}, {.padding = {1, 1, 1}}},
          {{2, 32, edge, edge, edge}, {64, 32, 3, 3, 3}, {.stride = {2, 2, 2}, .padding = {1, 1, 1}}},
          {{2, 4, edge, edge, edge}, {32, 4, 3, 3, 3}, {.padding = {1, 1, 1}}}};
}

}  // namespace testing
