// IValue and GenericDict: the values in a Function's saved_data, and those that pickle_load returns.
#include <algorithm>

#include "autograd/function.h"
#include "core/frame.h"

namespace tapewatch {

using namespace detail;

namespace {

template <class T, class Variant>
const T& value_as(const Variant& value, const char* wanted, CallSite site) {
  const Frame frame("saved_data", site);
  if (value.index() == 0) fail("nothing was stored under this key");
  if (!std::holds_alternative<T>(value)) fail("the value is not {}", wanted);
  return std::get<T>(value);
}

}  // namespace

IValue::IValue(Scalar value) : value_(value) {}
IValue::IValue(Tensor value) : value_(std::move(value)) {}
IValue::IValue(std::string value) : value_(std::move(value)) {}
IValue::IValue(std::vector<int64_t> values) : value_(std::move(values)) {}
IValue::IValue(std::vector<double> values) : value_(std::move(values)) {}
IValue::IValue(std::vector<Tensor> values) : value_(std::move(values)) {}
IValue::IValue(GenericDict entries) : value_(std::make_shared<const GenericDict>(std::move(entries))) {}
IValue::IValue(GenericList elements) : value_(std::make_shared<const GenericList>(std::move(elements))) {}

GenericDict IValue::toGenericDict(CallSite site) const {
  return *value_as<std::shared_ptr<const GenericDict>>(value_, "a dict", site);
}
GenericList IValue::toList(CallSite site) const { return *toTuple(site); }
std::shared_ptr<const GenericList> IValue::toTuple(CallSite site) const {
  return value_as<std::shared_ptr<const GenericList>>(value_, "a list or a tuple", site);
}

GenericDict::Iterator GenericDict::find(const IValue& key) const {
  return std::ranges::find_if(entries_, [&](const Entry& entry) {
    return key.isString() ? entry.key().isString() && entry.key().toStringRef() == key.toStringRef()
                          : key.isInt() && entry.key().isInt() && entry.key().toInt() == key.toInt();
  });
}

IValue GenericDict::at(const IValue& key, CallSite site) const {
  const Frame frame("at", site);
  const auto found = find(key);
  if (found == end())
    fail("the dict has no key {}", key.isString() ? '"' + printable(key.toStringRef()) + '"' : to_text(key.toScalar()));
  return found->value();
}

Scalar IValue::toScalar(CallSite site) const { return value_as<Scalar>(value_, "a number", site); }
const std::string& IValue::toStringRef(CallSite site) const { return value_as<std::string>(value_, "a string", site); }

const Tensor& IValue::toTensor(CallSite site) const {
  const SavedSlot* slot = std::get_if<SavedSlot>(&value_);
  if (slot == nullptr || slot->list_size) return value_as<Tensor>(value_, "a tensor", site);
  const Frame frame("saved_data", site);
  return unpack_saved(slot->context, slot->index);
}

std::vector<Tensor> IValue::toTensorVector(CallSite site) const {
  if (isList()) {
    std::vector<Tensor> tensors;
    for (const IValue& element : toList()) tensors.push_back(element.toTensor(site));
    return tensors;
  }
  const SavedSlot* slot = std::get_if<SavedSlot>(&value_);
  if (slot == nullptr || !slot->list_size) return value_as<std::vector<Tensor>>(value_, "a list of tensors", site);
  const Frame frame("saved_data", site);
  std::vector<Tensor> tensors(*slot->list_size);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = unpack_saved(slot->context, slot->index + i);
  return tensors;
}

bool IValue::isTensor() const {
  const SavedSlot* slot = std::get_if<SavedSlot>(&value_);
  return slot != nullptr ? !slot->list_size : std::holds_alternative<Tensor>(value_);
}

bool IValue::isTensorList() const {
  if (isList()) return std::ranges::all_of(toList(), &IValue::isTensor);
  return std::holds_alternative<std::vector<Tensor>>(value_) ||
         (std::holds_alternative<SavedSlot>(value_) && !isTensor());
}

const std::vector<double>& IValue::toDoubleVector(CallSite site) const {
  return value_as<std::vector<double>>(value_, "a list of reals", site);
}

const std::vector<int64_t>& IValue::toIntVector(CallSite site) const {
  return value_as<std::vector<int64_t>>(value_, "a list of integers", site);
}

int64_t IValue::toInt(CallSite site) const {
  const Frame frame("saved_data", site);
  const Scalar scalar = toScalar();
  if (scalar.isFloatingPoint()) fail("the value {} is not an integer", scalar);
  return scalar.toLong();
}

}  // namespace tapewatch
