// Archives of named tensors. Their files are tapewatch checkpoints, with dots between the names of nested archives.
#pragma once

#include <iosfwd>

#include "tapewatch/io.h"
#include "torch/basics.h"

namespace torch::serialize {

class OutputArchive {
 public:
  void write(const std::string& key, const Tensor& tensor, bool is_buffer = false);
  // Takes a tensor, a number, a string, or a list of numbers.
  void write(const std::string& key, const IValue& value, TAPEWATCH_SITE);
  void write(const std::string& key, const OutputArchive& nested);

  // An existing file is replaced only once the new one is complete.
  void save_to(const tapewatch::Path& path, TAPEWATCH_SITE) const;
  void save_to(std::ostream& stream, TAPEWATCH_SITE) const;

 private:
  tapewatch::StateDict tensors_;
};

class InputArchive {
 public:
  // These also read a plain safetensors file. Errors of later reads name this line.
  void load_from(const tapewatch::Path& path, optional<Device> device = nullopt, TAPEWATCH_SITE);
  void load_from(std::istream& stream, optional<Device> device = nullopt, TAPEWATCH_SITE);

  // A defined tensor keeps its identity. It also keeps its floating-point dtype, and unless a device was given its
  // device.
  bool try_read(const std::string& key, Tensor& tensor, bool is_buffer = false) const;
  bool try_read(const std::string& key, IValue& value) const;
  bool try_read(const std::string& key, InputArchive& nested) const;
  template <class Value, class... Flags>
  void read(const std::string& key, Value& value, Flags... flags) const {
    if (!try_read(key, value, flags...)) refuse_key(key);
  }
  std::vector<std::string> keys() const;

  // The archive nested under `key`, which is empty if there is none.
  InputArchive under(const std::string& key) const;
  const tapewatch::StateDict& tensors() const { return tensors_; }
  detail::CallSite site() const { return site_; }

 private:
  [[noreturn]] void refuse_key(const std::string& key) const;

  tapewatch::StateDict tensors_;
  std::string source_ = "the archive", prefix_;
  optional<Device> device_;
  detail::CallSite site_ = detail::CallSite::here();
};

}  // namespace torch::serialize
