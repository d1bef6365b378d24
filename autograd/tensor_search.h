// Searches in a list of tensors that may be very long, as the arguments of a Function can be.
#pragma once

#include <algorithm>
#include <map>

#include "core/tensor_impl.h"

namespace tapewatch::detail {

inline constexpr size_t kNotFound = SIZE_MAX;

// Finds a tensor by identity or by storage. The list must outlive the finder, and may grow.
class TensorFinder {
 public:
  explicit TensorFinder(const std::vector<Tensor>& tensors) : tensors_(tensors) {}

  size_t find(const Tensor& tensor) { return first_with(TensorAccess::get(tensor)); }
  bool contains(const Tensor& tensor) { return find(tensor) != kNotFound; }
  bool shares_storage(const Tensor& tensor) { return first_with(impl(tensor).storage.get()) != kNotFound; }

 private:
  size_t first_with(const void* key) {
    for (; known_ < tensors_.size(); ++known_) {
      positions_.emplace(TensorAccess::get(tensors_[known_]), known_);
      if (tensors_[known_].defined()) positions_.emplace(impl(tensors_[known_]).storage.get(), known_);
    }
    const auto found = positions_.find(key);
    return found != positions_.end() ? found->second : kNotFound;
  }

  const std::vector<Tensor>& tensors_;
  size_t known_ = 0;
  std::map<const void*, size_t, std::less<>, pool::Allocator<std::pair<const void* const, size_t>>> positions_;
};

// Finds the tensors whose address ranges overlap a given one.
class OverlapFinder {
 public:
  explicit OverlapFinder(const std::vector<Tensor>& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) entries_.push_back({begin_of(impl(tensors[i])), end_of(impl(tensors[i])), i});
    }
    std::ranges::sort(entries_, {}, &Entry::begin);
    for (size_t i = 1; i < entries_.size(); ++i) entries_[i].reach = std::max(entries_[i].reach, entries_[i - 1].reach);
  }

  // Calls `visit(position)` for every listed tensor that overlaps `tensor`, and possibly for some that do not.
  template <class Visitor>
  void for_each_candidate(const TensorImpl& tensor, const Visitor& visit) const {
    auto entry = std::ranges::upper_bound(entries_, begin_of(tensor), {}, &Entry::reach);
    for (const uintptr_t end = end_of(tensor); entry != entries_.end() && entry->begin < end; ++entry)
      visit(entry->position);
  }

 private:
  struct Entry {
    uintptr_t begin, reach;  // `reach` is the largest end address of this and all earlier entries
    size_t position;
  };
  pool::Vector<Entry> entries_;
};

}  // namespace tapewatch::detail
