// Hands a tensor's memory to the user, and protects saved tensors from writes to it. See Note [Shared memory].
#include "autograd/shared_memory.h"

#include <array>
#include <cstring>

#include "autograd/op_call.h"
#include "core/backend/raw.h"

namespace tapewatch {
namespace detail {
namespace {

bool may_be_saved(const TensorImpl& tensor) {
  const bool has_base = tensor.base && tensor.base->storage.get() == tensor.storage.get();
  return tensor.storage->has(Storage::kWasSaved) && tensor.storage->owners() > (has_base ? 2U : 1U);
}

// Copies a tensor without gaps, or reuses a recent copy with the same bytes. Otherwise a loop that saves the same
// weights in each iteration would keep a copy for each.
Ref<Storage> reused_copy(const TensorImpl& dense) {
  struct Recent {
    const void* original = nullptr;
    std::weak_ptr<Tensor> copy;
  };
  thread_local std::array<Recent, 61> recent;
  Recent& slot = recent[reinterpret_cast<uintptr_t>(dense.data()) % recent.size()];
  std::shared_ptr<Tensor> copy = slot.original == dense.data() ? slot.copy.lock() : nullptr;
  const auto bytes = static_cast<size_t>(dense.bytes());
  if (!copy || impl(*copy).bytes() != dense.bytes() || std::memcmp(impl(*copy).data(), dense.data(), bytes) != 0) {
    copy = std::make_shared<Tensor>(raw::clone(dense));
    slot = {dense.data(), copy};
  }
  return Storage::borrow(dense.backend(), impl(*copy).data(), bytes, [copy](void* /*data*/) {});
}

}  // namespace

void hand_out(const TensorImpl& tensor, Access access) {
  note_host_access();
  if (!tensor.storage->has(Storage::kWasHandedOut)) tensor.storage->set(Storage::kWasHandedOut);
  if (note_address_in_function(tensor, access != Access::Read) || access == Access::Read) return;
  if (!tensor.storage->is_shared()) {
    const bool is_saved = may_be_saved(tensor);
    if (is_saved) tensor.storage->keep_snapshot(impl(raw::clone(impl(bytes_of(tensor.storage)))).storage);
    if (is_saved || access == Access::LastingWrite) tensor.storage->set_shared(true);
  }
  if (tape.written != nullptr) tape.written->push_back(alias(tensor, tensor.layout));
}

Tensor private_copy(const TensorImpl& tensor) {
  constexpr int64_t kMinReusedBytes = 4096;
  if (!may_be_saved(tensor)) tensor.storage->drop_snapshot();
  Layout layout = tensor.layout;
  if (layout.span() > tensor.numel) {
    // The copy leaves out the gaps between elements. Expanded dims stay expanded.
    const Tensor packed = raw::clone(impl(distinct_part(tensor)));
    return alias(impl(packed), {tensor.sizes(), broadcast_strides(impl(packed).layout, tensor.sizes()), 0});
  }
  const Tensor flat = alias(tensor, Layout::contiguous({layout.span()}, layout.offset));
  const bool is_reused = flat.is_cpu() && impl(flat).bytes() >= kMinReusedBytes && !will_be_replayed();
  layout.offset = 0;
  return alias(is_reused ? reused_copy(impl(flat)) : impl(raw::clone(impl(flat))).storage, tensor.dtype, layout);
}

}  // namespace detail

using namespace detail;

void* Tensor::data_ptr(CallSite site) const { return typed_data(checked(*this, "data_ptr", site).dtype, true, site); }

void* Tensor::typed_data(ScalarType expected, bool may_write, CallSite site) const {
  const bool is_for_user = is_called_by_user();
  const Frame frame("data_ptr", site);
  if (checked(*this).dtype != expected) fail("the tensor holds {}, not {}", impl_->dtype, expected);
  if (is_for_user) hand_out(*impl_, may_write ? Access::Write : Access::Read);
  note_host_access();
  return impl_->data();
}

Scalar Tensor::item(CallSite site) const {
  const bool is_for_user = is_called_by_user();
  const Frame frame("item", site);
  if (checked(*this).numel != 1) fail("needs a tensor of one element, got shape {}", impl_->sizes());
  if (is_for_user) note_item_in_function(*impl_);
  note_host_access();
  Element element{};
  impl_->backend().copy_to_host(element.bytes, impl_->data(), static_cast<size_t>(impl_->bytes()));
  return to_scalar(element.bytes, impl_->dtype);
}

}  // namespace tapewatch
