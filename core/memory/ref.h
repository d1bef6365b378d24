// Intrusive reference counting: one pointer wide, and no control block to allocate.
#pragma once

#include <atomic>
#include <cstdint>
#include <type_traits>
#include <utility>

#ifdef __GLIBCXX__
#include <ext/atomicity.h>
#endif

namespace tapewatch::detail {

// As in std::shared_ptr, a process that has only one thread is spared the locked instruction.
template <std::memory_order kOrder, class T>
[[gnu::always_inline]] inline T fetch_add(std::atomic<T>& counter, std::type_identity_t<T> step) noexcept {
#ifdef __GLIBCXX__
  if (__gnu_cxx::__is_single_threaded()) {
    const T before = counter.load(std::memory_order_relaxed);
    counter.store(before + step, std::memory_order_relaxed);
    return before;
  }
#endif
  return counter.fetch_add(step, kOrder);
}

class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;

  uint32_t owners() const { return owners_.load(std::memory_order_acquire); }
  void add_owner() noexcept { fetch_add<std::memory_order_relaxed>(owners_, 1); }
  // Returns true if that was the last owner. A sole owner has nobody to race with, and skips the locked instruction.
  bool drop_owner() noexcept { return owners() == 1 || fetch_add<std::memory_order_acq_rel>(owners_, ~0U) == 1; }

 private:
  std::atomic<uint32_t> owners_{1};
};

// T derives from RefCounted and has dispose(), which destroys and frees it.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : Ref(share(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <class Derived>
  Ref(Ref<Derived>&& other) noexcept : object_(other.leak()) {}
  ~Ref() {
    if (object_ != nullptr && object_->drop_owner()) object_->dispose();
  }
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  // Takes over the count that a new object starts with.
  static Ref adopt(T* object) noexcept {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref share(T* object) noexcept {
    if (object != nullptr) object->add_owner();
    return adopt(object);
  }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  T* leak() noexcept { return std::exchange(object_, nullptr); }

 private:
  T* object_ = nullptr;
};

}  // namespace tapewatch::detail
