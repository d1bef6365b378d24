#include <tapewatch/tapewatch.h>

namespace tw = tapewatch;

// The second derivative of sin(x) x at 0, which is 2. It is large enough for threads, and has a hook of this plug-in's.
extern "C" double curvature() {
  tw::set_num_threads(2);
  const tw::Tensor x = tw::zeros({1 << 17}, tw::requires_grad());
  x.register_hook([](const tw::Tensor& gradient) { return gradient; });
  tw::autograd::grad({(x.sin() * x).sum()}, {x}, {}, true, true)[0].sum().backward();
  return x.grad().mean().item<double>();
}

// A graph that outlives the plug-in that recorded it. Its backward fails.
extern "C" void* record_spoilt_graph() {
  const tw::Tensor y = tw::ones({1}, tw::requires_grad()).exp();
  return new tw::Tensor(y.add_(1));
}

// Returns the error, which stays valid until the next call.
extern "C" const char* run_and_free(void* graph) {
  static std::string message;
  const std::unique_ptr<tw::Tensor> root(static_cast<tw::Tensor*>(graph));
  try {
    root->backward();
  } catch (const tw::Error& error) {
    message = error.what();
  }
  return message.c_str();
}
