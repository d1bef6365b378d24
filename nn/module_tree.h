// All that a module and its inner modules list. Collecting it also tells each module its scope's name.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "tapewatch/module.h"

namespace tapewatch::detail {

class ModuleTree {
 public:
  struct Entry {
    std::string name;
    Tensor* tensor;
    bool is_parameter;
    bool is_captured;  // by a function in a Sequential
  };

  explicit ModuleTree(const nn::Module& root);

  // What a function has captured is left out if a module lists it too.
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<Entry>& entries_with_repeats() const { return all_entries_; }
  bool contains(const nn::Module& module) const { return std::ranges::count(modules_, &module) > 0; }
  // For a call whose result is trained or saved. Throws if a function uses a parameter that would be missing.
  void mark_listed() const;
  void set_training(bool on) const;
  // Names one module, without a walk.
  static void name(nn::Module& inner, const nn::Module& outer, const std::string& name);

  // For nn::Members.
  void add_tensor(const nn::Members& owner, const std::string& name, Tensor& tensor, bool is_parameter);
  // `index` is empty, or such as ".3".
  void add_module(const nn::Members& owner, const std::string& name, const std::string& index, nn::Module& inner);

 private:
  std::string claim(const nn::Members& owner, const std::string& name, const std::string& index);
  void enter(nn::Module& module, std::string prefix);

  std::vector<Entry> entries_, all_entries_;
  bool is_in_function_ = false;
  std::vector<nn::Module*> modules_;
  std::set<std::string> names_;
  std::set<const nn::Module*> seen_, open_;
};

}  // namespace tapewatch::detail
