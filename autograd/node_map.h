// A hash map from nodes to the data that one pass keeps about them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/memory/pool.h"

namespace tapewatch::detail {

class Node;

// Open addressing with linear probing, because std::unordered_map would allocate for each node.
template <class Value>
class NodeMap {
 public:
  // A new value is zero. The reference is valid until the next insertion or erasure.
  Value& operator[](const Node* node) {
    size_t slot = slot_of(node);
    if (entries_[slot].node == nullptr) {
      if (++size_ > mask_ / 2) [[unlikely]] {
        grow();
        slot = slot_of(node);
      }
      entries_[slot] = {node, Value{}};
    }
    return entries_[slot].value;
  }

  const Value* find(const Node* node) const {
    const Entry& entry = entries_[slot_of(node)];
    return entry.node != nullptr ? &entry.value : nullptr;
  }

  // The node must be present. Backward-shift deletion: later entries move up, so searches still reach them.
  void erase(const Node* node) {
    size_t hole = slot_of(node);
    for (size_t next = (hole + 1) & mask_; entries_[next].node != nullptr; next = (next + 1) & mask_) {
      if (((next - home(entries_[next].node)) & mask_) >= ((next - hole) & mask_)) {
        entries_[hole] = entries_[next];
        hole = next;
      }
    }
    entries_[hole].node = nullptr;
    --size_;
  }

 private:
  struct Entry {
    const Node* node;
    Value value;
  };
  static constexpr size_t kFirstCapacity = 32;

  size_t home(const Node* node) const { return (reinterpret_cast<uintptr_t>(node) * 0x9E3779B97F4A7C15 >> 32) & mask_; }

  size_t slot_of(const Node* node) const {
    size_t slot = home(node);
    while (entries_[slot].node != nullptr && entries_[slot].node != node) slot = (slot + 1) & mask_;
    return slot;
  }

  [[gnu::noinline]] void grow() {
    pool::Vector<Entry> old(2 * entries_.size());
    old.swap(entries_);
    mask_ = entries_.size() - 1;
    for (const Entry& entry : old) {
      if (entry.node != nullptr) entries_[slot_of(entry.node)] = entry;
    }
  }

  pool::Vector<Entry> entries_ = pool::Vector<Entry>(kFirstCapacity);
  size_t mask_ = kFirstCapacity - 1;
  size_t size_ = 0;
};

}  // namespace tapewatch::detail
