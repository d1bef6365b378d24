// Running the three passes of a convolution on the device, and seeing what ran.
#pragma once

#include "tests/cuda/cuda_test.h"
#include "tests/ops/records/record.h"

namespace testing {

struct Problem {
  Index input, filter;
  ConvOptions options{};
  tw::ScalarType dtype = tw::kFloat32;
};

// Small, but with enough channels for cuDNN.
Problem wide(tw::ScalarType dtype = tw::kFloat32);
// At an edge of 128, cuDNN ranks its catch-all engine high for these, or wants over 1 GiB for its others.
std::vector<Problem> unet_first_layers(int64_t edge);

// The gradients and the result. Each operand starts `shift` elements into its memory.
Tensors all_passes(const Problem& problem, const Tensors& operands, tw::Device device, int64_t shift = 0,
                   const Tensor& seed = {});

// Checks the three passes against the CPU's, and returns what ran.
Names check_passes(const Problem& problem, int64_t shift = 0);

bool all_start_with(const Names& names, const std::string& prefix);

using Forced = std::string tw::cuda::Settings::*;
inline constexpr Forced kForced[] = {&tw::cuda::Settings::conv_forward, &tw::cuda::Settings::conv_input_gradient,
                                     &tw::cuda::Settings::conv_weight_gradient};

// From the error that a wrong name gives.
Names candidates_for(const Problem& problem, Forced pass, const tw::cuda::Settings& given);

}  // namespace testing
