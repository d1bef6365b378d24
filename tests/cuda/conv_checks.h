// Runs the three passes of a convolution on the device, and reports which algorithms ran.
#pragma once

#include "tests/cuda/cuda_test.h"
#include "tests/ops/records/record.h"

namespace testing {

struct Problem {
  Index input, filter;
  ConvOptions options{};
  tw::ScalarType dtype = tw::kFloat32;
};

// A small problem with enough channels to go to cuDNN.
Problem wide(tw::ScalarType dtype = tw::kFloat32);
// At an edge of 128, cuDNN ranks its catch-all engine high for these layers, or needs over 1 GiB for its other engines.
std::vector<Problem> unet_first_layers(int64_t edge);

// Returns the three gradients and then the output. Each operand starts `shift` elements into its allocation.
Tensors all_passes(const Problem& problem, const Tensors& operands, tw::Device device, int64_t shift = 0,
                   const Tensor& seed = {});

// Checks the three passes against the CPU's, and returns the names of their algorithms.
Names check_passes(const Problem& problem, int64_t shift = 0);

bool all_start_with(const Names& names, const std::string& prefix);

using Forced = std::string tw::cuda::Settings::*;
inline constexpr Forced kForced[] = {&tw::cuda::Settings::conv_forward, &tw::cuda::Settings::conv_input_gradient,
                                     &tw::cuda::Settings::conv_weight_gradient};

// The candidates for a pass, parsed from the error that forcing an unknown one gives.
Names candidates_for(const Problem& problem, Forced pass, const tw::cuda::Settings& given);

}  // namespace testing
