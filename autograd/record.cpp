#include "autograd/record.h"

#include "autograd/anomaly.h"

namespace tapewatch::detail {
namespace {

SavedRole role_of(const Tensor& tensor, const Tensor& result, TensorRefs inputs) {
  if (tensor.is_same(result)) return SavedRole::output();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->is_same(tensor)) return SavedRole::input(i);
  }
  return SavedRole::constant();
}

}  // namespace

void attach(Ref<Node> node, const Tensor& result, TensorRefs inputs, TensorRefs saved) {
  set_result(*node, 0, impl(result));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->defined()) node->inputs()[i] = edge_of(impl(*inputs[i]));
  }
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved[i] != nullptr && saved[i]->defined()) node->save(i, impl(*saved[i]), role_of(*saved[i], result, inputs));
  }
  node->renumber();  // a view among the inputs may just have rebuilt its history
  set_grad_fn(impl(result), {std::move(node)});
}

}  // namespace tapewatch::detail
