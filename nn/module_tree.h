// Collects the tensors that a module and its submodules list. The walk also sets each submodule's profiler scope.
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
    bool is_captured;  // by a lambda in a Sequential
  };

  explicit ModuleTree(const nn::Module& root);

  // entries() leaves out a tensor that a lambda has captured if a module lists it too. entries_with_repeats() keeps it.
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<Entry>& entries_with_repeats() const { return all_entries_; }
  bool contains(const nn::Module& module) const { return std::ranges::count(modules_, &module) > 0; }
  // Flags the parameters as listed, for parameters() and state_dict(). Throws if a lambda uses one that is not listed.
  void mark_listed() const;
  void set_training(bool on) const;
  // Sets the scope names of `inner` and its submodules, without walking the rest of `outer`.
  static void name(nn::Module& inner, const nn::Module& outer, const std::string& name);

  // nn::Members forwards to add_tensor and add_module.
  void add_tensor(const nn::Members& owner, const std::string& name, Tensor& tensor, bool is_parameter);
  // `index` is empty, or a suffix such as ".3" for an element of a container.
  void add_module(const nn::Members& owner, const std::string& name, const std::string& index, nn::Module& inner);

 private:
  // Returns a member's full name. Throws if it is invalid or already taken.
  std::string claim(const nn::Members& owner, const std::string& name, const std::string& index);
  void enter(nn::Module& module, std::string prefix);

  std::vector<Entry> entries_, all_entries_;
  bool is_in_function_ = false;
  std::vector<nn::Module*> modules_;
  std::set<std::string> names_;
  std::set<const nn::Module*> seen_, open_;  // `open_` has those on the current path, to detect cycles
};

}  // namespace tapewatch::detail
