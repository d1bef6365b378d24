// Errors, tags and call sites.
#include "torch/support.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

namespace torch {

std::ostream& operator<<(std::ostream& out, OptionTag tag) {
#define TW_NAME(name) #name,
  constexpr const char* kNames[] = {TAPEWATCH_TAGS(TW_NAME)};
#undef TW_NAME
  return out << kNames[static_cast<size_t>(tag)];
}

namespace detail {

void refuse(const std::string& message, CallSite site) {
  throw Error(message, " (at " + tapewatch::detail::to_text(site) + ")",
              CallSite::here(tapewatch::detail::lasting_name(site.file()), site.line()));
}

std::string name_of_type(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> name(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                         &std::free);
  return name ? name.get() : type.name();
}

int64_t position_of(OptionTag tag, std::initializer_list<OptionTag> allowed, const char* option, CallSite site) {
  const OptionTag* const found = std::ranges::find(allowed, tag);
  if (found != allowed.end()) return found - allowed.begin();
  std::string names;
  for (const OptionTag each : allowed) names += str(names.empty() ? "" : ", ", each);
  refuse(str("the ", option, " must be one of ", names, ", got ", tag), site);
}

CallSite site_of(Input x) {
  // A call through std::invoke shows where the standard library's headers are.
  static const std::string_view kLibraryFolder = [] {
    const std::string_view file = std::invoke([](Input probe) { return probe.where.file(); }, Tensor());
    return file.substr(0, file.rfind('/') + 1);
  }();
  if (!std::string_view(x.where.file()).starts_with(kLibraryFolder) || !x.tensor.defined() || x.tensor.is_leaf())
    return x.where;
  return x.tensor.grad_fn()->site();
}

}  // namespace detail
}  // namespace torch
