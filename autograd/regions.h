// Note [Regions]
// The gradient of a slice is zero nearly everywhere. Building it in full for each slice would make a loop over slices
// quadratic, so it travels as a region: a layout within the whole gradient, and the values there.
// read_region, clear_region and add_regions cost only as much as the regions if the gradient is contiguous and has no
// other owner, as their results are. They are one another's derivatives, so this holds at every order.
#pragma once

#include "autograd/indices.h"
#include "autograd/node.h"

namespace tapewatch::detail {

struct Region {
  Layout where;       // in a contiguous tensor; no element twice
  Tensor values;      // with the sizes of `where`
  Indices indices{};  // used instead of `where` if its positions are defined
};
using Regions = pool::Vector<Region>;

// Returns the same values in a contiguous tensor that has no grad_fn and may be overwritten. Copies only if it must.
Tensor owned(Tensor gradient);

// A copy of part of a contiguous gradient.
Tensor read_region(const Tensor& gradient, const Layout& where);
// Returns the gradient with zeros at `where`.
Tensor clear_region(Tensor gradient, const Layout& where);
Tensor add_regions(Tensor gradient, std::span<const Region> regions);

// Makes the grad_fn of `whole` after `values` replaced its region `where`. `values` is empty for a constant.
Edge overwritten(const Origin& origin, Edge before, Edge values, const Layout& where, const TensorImpl& whole);

// Makes the grad_fn of a view at `where` in the tensor whose grad_fn is `whole`. `like` gives the dtype and device.
Edge viewed(const Origin& origin, Edge whole, const Layout& where, const TensorImpl& like);

// The dims of a node's result over which its backward only sums the gradient, as that of expand() does.
DimSet summed_dims(Node& node);

}  // namespace tapewatch::detail
