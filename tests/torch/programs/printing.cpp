// Printing tensors, in each notation and layout.
#include "programs.h"

namespace programs {

void run_printing(std::ostream& out) {
  for (const Tensor& x : {Tensor(),
                          torch::tensor(2.5),
                          torch::empty({0, 3}),
                          torch::tensor({1, -20, 300}),
                          torch::tensor({true, false}),
                          wave({3}),
                          wave({2}) * 1e-3,
                          wave({2, 3}).to(torch::kFloat),
                          wave({2, 2}) * 500,
                          wave({2, 2}) * 1e7,
                          wave({3, 2}) * 1e-3,
                          torch::tensor({1e-7, 1.0}),
                          torch::tensor({1e12, 1.0}),
                          torch::tensor({0.5, double{NAN}, -HUGE_VAL}),
                          torch::arange(6, torch::kInt).view({2, 3}).t(),
                          wave({2, 23}),
                          wave({2, 12}) * 1e-3,
                          torch::arange(8).view({2, 2, 2}),
                          wave({1, 2, 2, 2}),
                          wave({2, 2, 2}) * 1e-3,
                          wave({1, 2, 12})})
    out << x << '\n';
  const Tensor x = wave({2});
  out << x.options() << '\n' << torch::TensorOptions().requires_grad(true) << '\n';
  out << x.dtype() << ' ' << x.to(torch::kLong).dtype() << ' ' << x.scalar_type() << ' ' << x.device() << ' '
      << x[0].item() << ' ' << x.strides() << '\n';
}

}  // namespace programs
