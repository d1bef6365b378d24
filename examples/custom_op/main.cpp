// Wraps user-written kernels as an op, checks its gradient, and shows it in the report.
#include <tapewatch/tapewatch.h>

#include <iostream>

#include "soft_clip.h"

namespace tw = tapewatch;
using tw::Tensor;
using tw::autograd::AutogradContext;
using tw::autograd::variable_list;

namespace {

#ifdef WITH_NVCC
constexpr bool kHasCudaKernel = true;
#else
constexpr bool kHasCudaKernel = false;
#endif

template <class T>
Tensor run_kernel(const Tensor& x, const Tensor& gradient) {
  Tensor out = tw::empty_like(x);
  const T* weights = gradient.defined() ? gradient.data_ptr<T>() : nullptr;
  if (x.is_cpu()) {
    soft_clip_on_cpu(x.data_ptr<T>(), weights, out.data_ptr<T>(), x.numel());
  } else if constexpr (kHasCudaKernel) {
    const int device = x.device().index();
    soft_clip_on_cuda(x.data_ptr<T>(), weights, out.data_ptr<T>(), x.numel(), device, tw::cuda::stream(device));
  } else {
    throw std::runtime_error("soft_clip was built without its CUDA kernel");
  }
  return out;
}

// Dispatches on the dtype, because gradcheck runs the op in float64.
Tensor run_kernel(const Tensor& x, const Tensor& gradient = {}) {
  return x.dtype() == tw::kFloat64 ? run_kernel<double>(x, gradient) : run_kernel<float>(x, gradient);
}

struct SoftClip : tw::autograd::Function<SoftClip> {
  static Tensor forward(AutogradContext* context, const Tensor& x) {
    context->save_for_backward({x});
    return run_kernel(x.contiguous());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Tensor x = context->get_saved_variables()[0];
    context->add_cost(7 * x.numel(), 3 * x.numel() * x.element_size());
    return {run_kernel(x.contiguous(), gradients[0].contiguous())};
  }
};

// Forwarding `site` makes errors and the report name the caller's line instead of this one.
Tensor soft_clip(const Tensor& x, TAPEWATCH_SITE) { return SoftClip::apply(x, site); }

}  // namespace

int main() try {
  const tw::Device device = kHasCudaKernel && tw::cuda::is_available() ? tw::kCUDA : tw::kCPU;
  const tw::GradcheckResult check =
      tw::gradcheck([](const variable_list& x) { return soft_clip(x[0]); }, {tw::randn({3, 4}, device).t()});
  std::cout << check << "\n\n";

  const Tensor x = tw::randn({1 << 20}, device).requires_grad_();
  const tw::Profiler profiler;
  for (int step = 0; step < 5; ++step) soft_clip(3 * x).sum().backward();
  std::cout << profiler.report();
  return check ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "custom_op: " << error.what() << '\n';
  return 1;
}
