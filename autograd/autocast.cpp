// The Autocast guard and its casts. See Note [Autocast].
#include "autograd/autocast.h"

#include "autograd/record.h"
#include "core/backend/raw.h"

namespace tapewatch {

using namespace detail;

Tensor AutocastState::values_of(const TensorImpl& x, bool is_recorded) {
  constexpr size_t kMaxRecent = 64;
  std::erase_if(recent_, [](const Cast& cast) {
    const Storage& storage = *impl(cast.source).storage;
    return storage.owners() == 1 || impl(cast.values).storage->owners() == 1 || storage.stamp() != cast.stamp;
  });
  for (const Cast& cast : recent_) {
    const TensorImpl& source = impl(cast.source);
    if (is_recorded && source.storage.get() == x.storage.get() && source.layout == x.layout) return cast.values;
  }
  // A dense tensor keeps its strides, which spares w.t() a transpose and keeps the channels last.
  const bool is_dense = x.layout.span() == x.numel && !x.layout.may_overlap_itself();
  Tensor values = allocate(x.backend(), dtype_, x.sizes());
  if (is_dense && !x.contiguous) values = alias(impl(values), {x.sizes(), x.layout.strides, 0});
  raw::copy(impl(values), x);
  if (!is_recorded || x.storage->is_shared()) return values;
  if (recent_.size() == kMaxRecent) recent_.erase(recent_.begin());
  recent_.push_back({alias(x, x.layout), values, x.storage->stamp()});
  return values;
}

// Each use has a node of its own, so that a parameter's gradients are added in float32.
Tensor AutocastState::cast(const Tensor& x) {
  if (!x.defined() || compute_type(x.dtype()) != kFloat32 || x.dtype() == dtype_) return x;
  Tensor result = values_of(impl(x), records(x)).detach();
  if (!records(x)) return result;
  record(result, {&x}, {}, [](BackwardContext& pass) {
    pass.part(0, "cast");
    pass.set(0, pass.take_grad());
  });
  return result;
}

Autocast::Autocast(ScalarType dtype, bool enabled, CallSite site) : previous_(tape.autocast) {
  const Frame frame("Autocast", site);
  if (enabled && !is_narrow(dtype)) fail("the dtype must be float16 or bfloat16, got {}", dtype);
  if (enabled && !thread_state.widen_floats) state_ = std::make_unique<AutocastState>(dtype);
  tape.autocast = state_.get();
}

Autocast::~Autocast() { tape.autocast = previous_; }

std::optional<ScalarType> Autocast::dtype() {
  return tape.autocast != nullptr ? std::optional(tape.autocast->dtype()) : std::nullopt;
}

}  // namespace tapewatch
