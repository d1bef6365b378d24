#include "programs.h"

namespace programs {

Tensor wave(torch::IntArrayRef sizes, double phase) {
  const Tensor i = torch::arange(torch::empty(sizes).numel(), torch::kFloat64);
  return (0.37 * i * i + phase + 0.1).sin().reshape(sizes);
}

void fill_with_waves(nn::Module& module) {
  module.to(torch::kFloat64);
  double phase = 0;
  for (const Tensor& parameter : module.parameters()) parameter.set_data(0.5 * wave(parameter.sizes(), ++phase));
}

void show(std::ostream& out, const std::string& label, const Tensor& values) { show(out, label, values, {}); }

void show(std::ostream& out, const std::string& label, const Tensor& values, const std::vector<Tensor>& leaves) {
  const auto digest = [](const Tensor& x) { return (x * wave(x.sizes(), 9)).sum(); };
  // The offset hides rounding errors around 0.
  const auto print = [&](const Tensor& x) { out << ' ' << digest(x).item<double>() + 10; };
  out << label << ' ' << values.sizes();
  print(values);
  if (!leaves.empty()) {
    for (const Tensor& gradient : torch::autograd::grad({digest(values)}, leaves, {}, true)) print(gradient);
  }
  out << '\n';
}

void run_all(std::ostream& out) {
  for (const auto run : {run_layers, run_modules, run_ops, run_printing, run_training}) run(out);
}

}  // namespace programs

#ifdef RECORDS_OUTPUT
int main() { programs::run_all(std::cout); }
#endif
