// What the factories share.
#pragma once

#include "autograd/op_call.h"
#include "core/tensor_impl.h"

namespace tapewatch::detail {

// Allocates as the options say, with `usual` if they name no dtype, and has `fill` write the values.
template <class Fill>
Tensor create(IntArrayRef sizes, TensorOptions options, ScalarType usual, const Fill& fill) {
  Tensor result = allocate(backend_for(options.device()), options.has_dtype() ? options.dtype() : usual, sizes);
  fill(result);
  return options.has_requires_grad() ? result.requires_grad_(options.requires_grad()) : result;
}

// The options of a tensor made after `like`.
inline TensorOptions options_like(const Tensor& like, TensorOptions options) {
  if (!options.has_dtype()) options = options.dtype(widened(checked(like).dtype));
  return options.has_device() ? options : options.device(checked(like).backend().device());
}

}  // namespace tapewatch::detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TW_FACTORY_LIKE(name)                                                    \
  Tensor name##_like(const Tensor& like, TensorOptions options, CallSite site) { \
    const OpCall call(#name "_like", site, like);                                \
    return name(like.sizes(), options_like(like, options));                      \
  }
// NOLINTEND(bugprone-macro-parentheses)
