// What a Tensor handle points to.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "core/memory/pool.h"
#include "core/memory/ref.h"
#include "core/memory/storage.h"
#include "tapewatch/tensor.h"

namespace tapewatch::detail {

// The tape's node, as far as core has to know it.
class GradFn : public RefCounted {
 public:
  virtual void dispose() noexcept = 0;

 protected:
  ~GradFn() = default;
};

// The base of the object in which autograd keeps a tensor's grad().
class GradHolder : public pool::Allocated {
 public:
  virtual ~GradHolder() = default;
};

struct TensorImpl final : RefCounted, pool::Allocated {
  TensorImpl(Ref<Storage> memory, ScalarType type, const Layout& where, int64_t count, bool dense)
      : dtype(type),
        contiguous(dense),
        storage(std::move(memory)),
        numel(count),
        layout(where),
        first(storage->data() + (count > 0 ? where.offset * size_of(type) : 0)) {}
  void dispose() noexcept { delete this; }

  Backend& backend() const { return storage->backend(); }
  IntArrayRef sizes() const { return layout.sizes; }
  int rank() const { return layout.rank(); }
  int64_t bytes() const { return numel * size_of(dtype); }
  std::byte* data() const { return first; }
  Buffer<void> buffer() const { return {first, storage.get()}; }

  // These members are constant, unless a module's to(), set_data() or an in-place change of shape replaces them.
  ScalarType dtype;
  bool contiguous;
  Ref<Storage> storage;
  int64_t numel;
  Layout layout;
  std::byte* first;
  std::atomic<uint64_t> made_by{thread_state.op_id};

  // These belong to autograd. A tensor requires a gradient if it has a grad_fn. For the rest, see Note [Views].
  Ref<GradFn> grad_fn;
  uint32_t output = 0;  // which result of that node this is
  bool follows_base = false;
  bool retains_grad = false;
  bool is_frozen = false;  // the user has said that it needs no gradient
  std::atomic<bool> is_captured_by_hook{false};
  Ref<TensorImpl> base;
  std::atomic<uint64_t> base_sequence{0};
  std::unique_ptr<GradHolder> grad_holder;
};

struct TensorAccess {
  static TensorImpl* get(const Tensor& tensor) { return tensor.impl_; }
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
};

// The tensor must be defined.
inline TensorImpl& impl(const Tensor& tensor) { return *TensorAccess::get(tensor); }

// The tensor's memory as a kernel call takes it. An undefined tensor gives a null buffer.
inline Buffer<void> buffer_of(const Tensor& tensor) {
  return tensor.defined() ? impl(tensor).buffer() : Buffer<void>{};
}

// Like impl(), but throws if the tensor is undefined. Use it on arguments from the user.
inline TensorImpl& checked(const Tensor& tensor, const char* role = "the tensor") {
  if (!tensor.defined()) [[unlikely]]
    fail("{} is undefined", role);
  return impl(tensor);
}

// checked() for accessors such as dim(), which push a frame only if they fail, to stay cheap.
inline TensorImpl& checked(const Tensor& tensor, const char* op, CallSite site) {
  if (tensor.defined()) [[likely]]
    return impl(tensor);
  const Frame frame(op, site);
  return checked(tensor);
}

// Returns the handles that this thread copies during `copy`. Copying a lambda thus reveals its captured tensors.
std::vector<Tensor> tensors_copied_by(const std::function<void()>& copy);

// Drops a handle on a tensor that one of its own hooks has captured. See autograd/hooks.h.
void release_captured(TensorImpl* tensor) noexcept;

// Makes an uninitialised, contiguous tensor.
Tensor allocate(Backend& backend, ScalarType dtype, IntArrayRef sizes);
inline Tensor allocate_like(const TensorImpl& like, ScalarType dtype) {
  if (!like.contiguous || like.layout.offset != 0) return allocate(like.backend(), dtype, like.sizes());
  auto storage = Storage::allocate(like.backend(), static_cast<size_t>(like.numel * size_of(dtype)));
  return TensorAccess::adopt(new TensorImpl(std::move(storage), dtype, like.layout, like.numel, true));
}

// Note [Channels last]
// Tensor cores want the channels of an image side by side. Results are contiguous as a rule, but convolutions,
// elementwise ops, batch norm and pooling keep this layout for narrow tensors, so that a network need not transpose.
inline bool is_channels_last(const TensorImpl& tensor) {
  return !tensor.contiguous && tensor.layout.is_channels_last();
}
inline bool keeps_channels_last(const TensorImpl& tensor) {
  return is_narrow(tensor.dtype) && is_channels_last(tensor);
}
Tensor allocate_channels_last(Backend& backend, ScalarType dtype, IntArrayRef sizes);
// For a gradient, which may have any layout.
inline Tensor allocate_gradient_like(const TensorImpl& like) {
  return keeps_channels_last(like) ? allocate_channels_last(like.backend(), like.dtype, like.sizes())
                                   : allocate_like(like, like.dtype);
}

// Makes a tensor on existing memory. Unlike a view, it has no base and no grad_fn.
Tensor alias(Ref<Storage> storage, ScalarType dtype, const Layout& layout);
inline Tensor alias(const TensorImpl& tensor, const Layout& layout) {
  return alias(tensor.storage, tensor.dtype, layout);
}

// An alias of the first slice along those of `dims` that are repeated, as after expand().
inline Tensor distinct_part(const TensorImpl& tensor, DimSet dims = ~DimSet{0}) {
  return alias(tensor, first_slice(tensor.layout, tensor.layout.repeated_dims() & dims));
}

// Whether nobody else can see this tensor's memory, so that its holder may overwrite it.
inline bool is_sole_owner(const TensorImpl& tensor) {
  if (tensor.owners() != 1 || tensor.storage->is_borrowed()) return false;
  if (!tensor.base) return tensor.storage->owners() == 1;
  return tensor.base->owners() == 1 && tensor.storage->owners() == 2;
}

// A uint8 tensor that covers the whole storage.
inline Tensor bytes_of(const Ref<Storage>& storage) {
  return alias(storage, kUInt8, Layout::contiguous({static_cast<int64_t>(storage->bytes())}));
}

inline uintptr_t begin_of(const TensorImpl& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); }
inline uintptr_t end_of(const TensorImpl& tensor) {
  return begin_of(tensor) + static_cast<uintptr_t>(tensor.layout.span() * size_of(tensor.dtype));
}
// Whether the tensors' address ranges intersect.
bool may_overlap(const TensorImpl& a, const TensorImpl& b);

[[noreturn]] void fail_on_devices(const TensorImpl& a, const TensorImpl& b);
inline void check_same_device(const TensorImpl& a, const TensorImpl& b) {
  if (&a.backend() != &b.backend()) [[unlikely]]
    fail_on_devices(a, b);
}

}  // namespace tapewatch::detail
