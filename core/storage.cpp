#include "core/storage.h"

namespace tapewatch::detail {

struct Storage::Borrowed : Storage {
  Borrowed(Backend& backend, void* data, size_t bytes, std::function<void(void*)> on_release)
      : Storage(backend, data, bytes, Kind::Borrowed), deleter(std::move(on_release)) {}
  std::function<void(void*)> deleter;
};

Ref<Storage> Storage::borrow(Backend& backend, void* data, size_t bytes, std::function<void(void*)> deleter) {
  return Ref<Storage>::adopt(new Borrowed(backend, data, bytes, std::move(deleter)));
}

Ref<Storage> Storage::allocate_apart(Backend& backend, size_t bytes) {
  // The header first, so that it is freed if the allocation throws.
  auto storage =
      Ref<Storage>::adopt(new (pool::allocate(sizeof(Storage))) Storage(backend, nullptr, bytes, Kind::Apart));
  if (bytes > 0) storage->data_ = static_cast<std::byte*>(backend.allocate(bytes));
  return storage;
}

void Storage::dispose_apart() noexcept {
  if (is_borrowed()) {
    auto* borrowed = static_cast<Borrowed*>(this);
    if (borrowed->deleter) {
      backend_->wait_quietly();
      borrowed->deleter(data_);
    }
    delete borrowed;
    return;
  }
  if (data_ != nullptr) backend_->deallocate(data_, bytes());
  pool::deallocate(this, sizeof(Storage));
}

}  // namespace tapewatch::detail
