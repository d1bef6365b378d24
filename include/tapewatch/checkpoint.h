// Gradient checkpointing: a function's intermediate results are freed, and recomputed in backward.
#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "tapewatch/autograd.h"

namespace tapewatch {

namespace detail {
autograd::variable_list run_checkpointed(
    std::function<autograd::variable_list(const autograd::variable_list&)> function,
    const autograd::variable_list& arguments, CallSite site);
}

// Returns function(arguments), which is a Tensor or a list of them. Backward calls the function again with the same
// random numbers, and throws if the results differ. Tensors that the function captures also get their gradients.
template <class Function>
auto checkpoint(Function function, const autograd::variable_list& arguments, TAPEWATCH_SITE) {
  if constexpr (std::is_convertible_v<decltype(function(arguments)), Tensor>) {
    auto as_list = [one = std::move(function)](const autograd::variable_list& given) mutable {
      return autograd::variable_list{one(given)};
    };
    return Tensor(detail::run_checkpointed(std::move(as_list), arguments, site)[0]);
  } else {
    return detail::run_checkpointed(std::move(function), arguments, site);
  }
}

}  // namespace tapewatch
