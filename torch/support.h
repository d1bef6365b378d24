// What the sources of torch/ share.
#pragma once

#include <string>
#include <typeinfo>

#include "autograd/record.h"
#include "torch/ops.h"

namespace torch::detail {

// NOLINTBEGIN(misc-unused-using-decls)
using tapewatch::detail::checked, tapewatch::detail::Dims, tapewatch::detail::fail, tapewatch::detail::Frame,
    tapewatch::detail::OpCall, tapewatch::detail::printable, tapewatch::detail::without_base;
// NOLINTEND(misc-unused-using-decls)

std::string name_of_type(const std::type_info& type);

// The position of `tag` among those that an option allows. Throws if it is not one of them.
int64_t position_of(OptionTag tag, std::initializer_list<OptionTag> allowed, const char* option, CallSite site);

inline Tensor reduced_loss(const Tensor& terms, int64_t reduction) {
  if (reduction < 0 || reduction > 2) fail("the reduction must be 0 (none), 1 (mean) or 2 (sum), got {}", reduction);
  return reduction == Reduction::None ? terms : reduction == Reduction::Sum ? terms.sum() : terms.mean();
}

}  // namespace torch::detail
