// Programs that print the same on libtorch and on tapewatch. They compute in float64, and draw no random numbers.
#pragma once

#include <torch/torch.h>

namespace programs {

using torch::Tensor;
namespace nn = torch::nn;
namespace F = torch::nn::functional;

// Values without a pattern.
Tensor wave(torch::IntArrayRef sizes, double phase = 0);
void fill_with_waves(nn::Module& module);
// Prints the shape, and a sum that depends on where each element is.
void show(std::ostream& out, const std::string& label, const Tensor& values);
// Also prints the gradient of that sum by each of the leaves.
void show(std::ostream& out, const std::string& label, const Tensor& values, const std::vector<Tensor>& leaves);

void run_layers(std::ostream& out);
void run_modules(std::ostream& out);
void run_ops(std::ostream& out);
void run_printing(std::ostream& out);
void run_training(std::ostream& out);
void run_all(std::ostream& out);

}  // namespace programs
