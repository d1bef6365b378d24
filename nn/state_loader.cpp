// Checks a state dict against its targets, and then copies it into them.
#include "nn/state_loader.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "autograd/shared_memory.h"
#include "autograd/views.h"
#include "core/backend/raw.h"
#include "io/formats.h"
#include "nn/module_tree.h"

namespace tapewatch::detail {
namespace {

std::string describe_list(const char* title, const std::vector<std::string>& items, bool are_names) {
  std::string text;
  for (const std::string& item : items)
    text += (text.empty() ? fmt::format(" {}: ", title) : ", ") + (are_names ? quoted_name(item) : item);
  return text.empty() ? text : text + ".";
}

}  // namespace

void StateLoader::add(const nn::Module& module) {
  const std::vector<ModuleTree::Entry> entries = ModuleTree(module).entries();
  // A file may have tied weights under only one of their names.
  std::unordered_set<const TensorImpl*> supplied;
  for (const ModuleTree::Entry& entry : entries) {
    if (state_.contains(prefix_ + entry.name)) supplied.insert(&impl(*entry.tensor));
  }
  for (const ModuleTree::Entry& entry : entries)
    add(entry.name, *entry.tensor, !supplied.contains(&impl(*entry.tensor)));
}

void StateLoader::add(const std::string& name, const Tensor& target, bool is_needed) {
  const Override no_recording(tape.recording, false);
  check_write(target, false);
  const Tensor values = take(name, target.dtype(), target.sizes(), is_needed);
  if (!values.defined()) return;
  check_tied(name, target, values);
  by_address_.insert({impl(target).data(), {prefix_ + name, copies_.size()}});
  copies_.emplace_back(target, values);
}

// Throws if tied tensors are given different values, since only the last write would remain.
void StateLoader::check_tied(const std::string& name, const Tensor& target, const Tensor& values) {
  for (auto [entry, end] = by_address_.equal_range(impl(target).data()); entry != end; ++entry) {
    const auto& [other_name, index] = entry->second;
    const auto& [other, other_values] = copies_[index];
    if (other.numel() != target.numel() || other.dtype() != target.dtype()) continue;
    // Compare in the targets' memory order, since one target may be the other's transpose.
    const auto checksum_for = [](const Tensor& to, const Tensor& from) {
      const Tensor ordered = alias(impl(from), permuted(impl(from).layout, dims_by_stride(impl(to).layout)));
      return checksum(impl(raw::converted(impl(ordered), host_backend(), from.dtype()))).item<int64_t>();
    };
    if (checksum_for(target, values) == checksum_for(other, other_values)) return;
    fail(
        "{} and {} are one tensor here, but have different values there, so nothing was changed. Copies of a module "
        "share their tensors; make each layer anew, or with nn::clone",
        quoted_name(other_name), quoted_name(prefix_ + name));
  }
}

Tensor StateLoader::take(const std::string& name, ScalarType dtype, IntArrayRef sizes, bool is_needed) {
  const auto found = state_.find(prefix_ + name);
  if (found == state_.end()) {
    if (is_needed) missing_.push_back(prefix_ + name);
    return {};
  }
  taken_.insert(found->first);
  if (!found->second.defined()) {
    add_mismatch(name, "is undefined");
    return {};
  }
  const TensorImpl& values = impl(found->second);
  const bool converts =
      category_of(values.dtype) == category_of(dtype) && (is_floating(dtype) || values.dtype <= dtype);
  if (!converts || values.sizes() != sizes) {
    add_mismatch(name, fmt::format("is {} {}, not {} {}", to_text(values.dtype), to_text(values.sizes()),
                                   to_text(dtype), to_text(sizes)));
    return {};
  }
  return values.dtype == dtype ? found->second : raw::converted(values, values.backend(), dtype);
}

std::optional<Scalar> StateLoader::take_scalar(const std::string& name, ScalarType dtype) {
  const Tensor value = take(name, dtype, {});
  return value.defined() ? std::optional(value.item()) : std::nullopt;
}

StateDict StateLoader::starting_with(const std::string& start) const {
  const std::string whole = prefix_ + start;
  StateDict found;
  for (auto entry = state_.lower_bound(whole); entry != state_.end() && entry->first.starts_with(whole); ++entry)
    found[entry->first.substr(whole.size())] = entry->second;
  return found;
}

void StateLoader::add_mismatch(const std::string& name, const std::string& problem) {
  mismatches_.push_back(quoted_name(prefix_ + name) + " " + problem);
}

nn::LoadResult StateLoader::commit(const std::string& summary, bool strict) {
  nn::LoadResult result{missing_, {}};
  for (const auto& [name, tensor] : state_) {
    if (!taken_.contains(name)) result.unexpected_keys.push_back(name);
  }
  const std::string names =
      describe_list("Missing", missing_, true) + describe_list("Extra", result.unexpected_keys, true);
  const char* hint = state_.contains(".random.seed") && !result.unexpected_keys.empty()
                         ? " To load one part of a checkpoint, use with_prefix_removed(load_tensors(path), \"NAME.\")."
                         : "";
  if (!mismatches_.empty() || (strict && !names.empty()))
    fail("{}, so nothing was changed.{}{}{}", summary, strict ? names : "",
         describe_list("Misshapen", mismatches_, false), hint);

  // A source may be the module's own tensor under another name, so copy it before anything is overwritten.
  std::unordered_set<const Storage*> written;
  for (const auto& [to, from] : copies_) written.insert(impl(to).storage.get());
  for (auto& [to, from] : copies_) {
    if (written.contains(impl(from).storage.get()) || may_overlap(impl(to), impl(from))) from = raw::clone(impl(from));
  }
  const Override no_recording(tape.recording, false);
  for (const auto& copy : copies_) overwrite(copy.first, [&] { raw::copy(impl(copy.first), impl(copy.second)); });
  for (const std::function<void()>& action : actions_) action();
  return result;
}

}  // namespace tapewatch::detail
