// torch::save and torch::load.
#pragma once

#include "torch/archives.h"

namespace torch {
namespace detail {

// A value is a tensor, a vector of tensors, something with save() and load(), or a pointer or a holder of that.
template <class Value>
void write_value(serialize::OutputArchive& archive, const Value& value) {
  if constexpr (std::is_same_v<Value, Tensor>) {
    archive.write("0", value);
  } else if constexpr (std::is_same_v<Value, std::vector<Tensor>>) {
    for (size_t i = 0; i < value.size(); ++i) archive.write(std::to_string(i), value[i]);
  } else if constexpr (requires { value.save(archive); }) {
    value.save(archive);
  } else {
    if (!value) refuse("cannot save an empty module");
    value->save(archive);
  }
}

template <class Value>
void read_value(serialize::InputArchive& archive, Value& value) {
  if constexpr (std::is_same_v<Value, Tensor>) {
    archive.read("0", value);
  } else if constexpr (std::is_same_v<Value, std::vector<Tensor>>) {
    for (size_t i = 0; i < archive.tensors().size(); ++i) {
      Tensor next;
      archive.read(std::to_string(i), next);
      value.push_back(next);
    }
  } else if constexpr (requires { value.load(archive); }) {
    value.load(archive);
  } else {
    if (!value) refuse("cannot load into an empty module", archive.site());
    value->load(archive);
  }
}

}  // namespace detail

// `target` and `source` are paths or streams.
template <class Value, class Target>
void save(const Value& value, Target&& target, TAPEWATCH_SITE) {
  serialize::OutputArchive archive;
  detail::write_value(archive, value);
  archive.save_to(std::forward<Target>(target), site);
}

template <class Value, class Source>
void load(Value& value, Source&& source, optional<Device> device = nullopt, TAPEWATCH_SITE) {
  serialize::InputArchive archive;
  archive.load_from(std::forward<Source>(source), device, site);
  detail::read_value(archive, value);
}

namespace serialize {

template <class Value>
OutputArchive& operator<<(OutputArchive& archive, const Value& value) {
  return detail::write_value(archive, value), archive;
}

template <class Value>
InputArchive& operator>>(InputArchive& archive, Value& value) {
  return detail::read_value(archive, value), archive;
}

}  // namespace serialize
}  // namespace torch
