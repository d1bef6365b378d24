// Changes of a tensor's memory, shape or history that all its handles see.
#include <cctype>

#include "autograd/leaf.h"
#include "autograd/record.h"

namespace tapewatch {

using namespace detail;

void Tensor::set_data(const Tensor& values, CallSite site) const {
  const Frame frame("set_data", site);
  TensorImpl& tensor = checked(*this);
  const Tensor fresh = alias(checked(values, "the data"), impl(values).layout);
  if (fresh.sizes() == sizes() && fresh.dtype() == dtype() && fresh.device() == device()) {
    grad_fn_of(tensor);  // a view brings its node up to date before it forgets its base
    return swap_memory(tensor, impl(fresh));
  }
  if (!is_leaf()) fail("only a leaf can get another shape, dtype or device; use detach()");
  if (tensor.grad_holder) inherit_gradient(fresh, *this);
  convert_in_place(tensor, impl(fresh));
}

Tensor Tensor::detach_(CallSite site) const&& {
  const Frame frame("detach_", site);
  if (is_leaf()) requires_grad_(false);
  set_grad_fn(*impl_, {});
  impl_->retains_grad = false;
  return without_base(*this);
}

Tensor Tensor::resize_(IntArrayRef wanted, CallSite site) const&& {
  const OpCall call("resize_", site, *this);
  if (sizes() == wanted) return *this;
  if (requires_grad()) fail("cannot resize a tensor that requires a gradient");
  const Tensor kept = reshape(-1).slice(0, 0, checked_numel(wanted));
  const Tensor flat = kept.numel() < numel_of(wanted) ? new_zeros({numel_of(wanted)}) : kept;
  if (!flat.is_same(kept)) flat.slice(0, 0, kept.numel()).copy_(kept);
  set_data(flat.view(wanted));
  return *this;
}

// The tensor may be the base of other views. So its old state moves to a new base, which those reach through it.
Tensor Tensor::become(const Tensor& view, CallSite site) const {
  const Frame frame("an in-place change of shape", site);
  TensorImpl &tensor = *impl_, &changed = impl(view);
  note_change_of(tensor);
  if (is_leaf() && requires_grad()) {
    if (tape.recording) fail("a leaf that requires a gradient can only change under a NoGradGuard");
    return set_data(view), *this;
  }
  if (requires_grad() && !view.requires_grad()) fail("under a NoGradGuard it would cut the graph; use detach()");
  if (&changed == &tensor) return *this;
  if (!tensor.base) {
    const Tensor old = alias(tensor, tensor.layout);
    set_grad_fn(impl(old), edge_of(tensor));
    tensor.base = Ref<TensorImpl>::share(&impl(old));
  }
  if (!tensor.retains_grad) tensor.grad_holder.reset();
  tensor.layout = changed.layout;
  tensor.contiguous = changed.contiguous;
  tensor.follows_base = changed.follows_base;
  tensor.base_sequence = changed.base_sequence.load();
  set_grad_fn(tensor, {Ref<Node>::share(node_of(changed)), changed.output});
  return *this;
}

std::shared_ptr<autograd::GradFunction> Tensor::grad_fn(CallSite site) const {
  if (is_leaf(site)) return nullptr;
  const Origin& origin = grad_fn_of(*impl_)->origin();
  return std::make_shared<autograd::GradFunction>(origin.op, origin.site());
}

std::string autograd::GradFunction::name() const {
  std::string name;
  for (const char* next = op_; *next != 0; ++next) {
    if (*next != '_') name += next == op_ || next[-1] == '_' ? static_cast<char>(std::toupper(*next)) : *next;
  }
  return name + "Backward0";
}

}  // namespace tapewatch
