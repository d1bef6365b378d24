// A map that keeps its items in the order of insertion.
#pragma once

#include <map>

#include "torch/basics.h"

namespace torch {

template <class Key, class Value>
class OrderedDict {
 public:
  class Item {
   public:
    Item(Key key, Value value) : pair_(std::move(key), std::move(value)) {}
    const Key& key() const { return pair_.first; }
    Value& value() { return pair_.second; }
    const Value& value() const { return pair_.second; }
    Value& operator*() { return value(); }
    const Value& operator*() const { return value(); }
    Value* operator->() { return &value(); }
    const Value* operator->() const { return &value(); }
    const std::pair<Key, Value>& pair() const { return pair_; }

   private:
    std::pair<Key, Value> pair_;
  };
  using Iterator = typename std::vector<Item>::iterator;
  using ConstIterator = typename std::vector<Item>::const_iterator;

  // Errors call a key by `description`.
  explicit OrderedDict(std::string description = "Key") : description_(std::move(description)) {}
  OrderedDict(std::initializer_list<Item> items) : OrderedDict() {
    for (const Item& item : items) insert(item.key(), item.value());
  }

  Value& insert(const Key& key, Value value, TAPEWATCH_SITE) {
    if (!places_.emplace(key, items_.size()).second)
      detail::refuse(str(description_, " '", key, "' already defined"), site);
    return items_.emplace_back(key, std::move(value)).value();
  }
  void update(const OrderedDict& other) {
    for (const Item& item : other) insert(item.key(), item.value());
  }
  void erase(const Key& key, TAPEWATCH_SITE) {
    const size_t place = place_of(key, site);
    items_.erase(items_.begin() + static_cast<ptrdiff_t>(place));
    places_.erase(key);
    for (auto& other : places_) other.second -= other.second > place ? 1 : 0;
  }
  void clear() { items_.clear(), places_.clear(); }

  Value& operator[](const Key& key) { return items_[place_of(key)].value(); }
  const Value& operator[](const Key& key) const { return items_[place_of(key)].value(); }
  Item& operator[](size_t index) { return items_.at(index); }
  const Item& operator[](size_t index) const { return items_.at(index); }
  Value* find(const Key& key) { return contains(key) ? &(*this)[key] : nullptr; }
  const Value* find(const Key& key) const { return contains(key) ? &(*this)[key] : nullptr; }
  bool contains(const Key& key) const { return places_.contains(key); }

  Iterator begin() { return items_.begin(); }
  Iterator end() { return items_.end(); }
  ConstIterator begin() const { return items_.begin(); }
  ConstIterator end() const { return items_.end(); }
  Item& front() { return (*this)[size_t{0}]; }
  Item& back() { return (*this)[size() - 1]; }
  size_t size() const { return items_.size(); }
  bool is_empty() const { return items_.empty(); }

  const std::vector<Item>& items() const { return items_; }
  std::vector<Key> keys() const { return each<Key>(&Item::key); }
  std::vector<Value> values() const { return each<Value>(&Item::value); }
  std::vector<std::pair<Key, Value>> pairs() const { return each<std::pair<Key, Value>>(&Item::pair); }

 private:
  size_t place_of(const Key& key, TAPEWATCH_SITE) const {
    if (!contains(key)) detail::refuse(str(description_, " '", key, "' is not defined"), site);
    return places_.at(key);
  }
  template <class Part>
  std::vector<Part> each(const Part& (Item::*part_of)() const) const {
    std::vector<Part> parts;
    parts.reserve(size());
    for (const Item& item : items_) parts.push_back((item.*part_of)());
    return parts;
  }

  std::vector<Item> items_;
  std::map<Key, size_t> places_;
  std::string description_;
};

}  // namespace torch
