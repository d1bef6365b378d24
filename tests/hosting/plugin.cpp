// The plug-in that plugin_host loads.
#include <tapewatch/tapewatch.h>

namespace tw = tapewatch;

// Returns the second derivative of x sin(x) at 0, which is 2. Uses worker threads, and a hook defined in this plug-in.
extern "C" double curvature() {
  tw::set_num_threads(2);
  const tw::Tensor x = tw::zeros({1 << 17}, tw::requires_grad());
  x.register_hook([](const tw::Tensor& gradient) { return gradient; });
  tw::autograd::grad({(x.sin() * x).sum()}, {x}, {}, true, true)[0].sum().backward();
  return x.grad().mean().item<double>();
}

// Returns a graph that outlives this plug-in. Its backward fails, because a saved tensor was changed in place.
extern "C" void* record_spoilt_graph() {
  const tw::Tensor y = tw::ones({1}, tw::requires_grad()).exp();
  return new tw::Tensor(y.add_(1));
}

// Runs backward on `graph` and frees it. Returns the error message, which stays valid until the next call.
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
