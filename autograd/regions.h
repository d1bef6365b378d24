// Note [Regions]
// The gradient of a slice is zero nearly everywhere. Building it in full for each slice would make a loop over slices
// quadratic, so it travels as a region: a layout within the whole gradient, and the values there.
// The three operations below cost only as much as the regions, provided that the gradient is contiguous and has no
// other owner, which holds from the first of them on. They are one another's derivatives, so that stays true at every
// order under create_graph.
#pragma once

#include "autograd/indices.h"
#include "autograd/node.h"

namespace tapewatch::detail {

struct Region {
  Layout where;     // in a contiguous tensor; no element twice
  Tensor values;    // with the sizes of `where`
  Indices picks{};  // if they have positions, they take the place of `where`
};
using Regions = pool::Vector<Region>;

// The same values in a contiguous tensor that has no history and is ours to change.
Tensor owned(Tensor gradient);

// A copy of part of a contiguous gradient.
Tensor read_region(const Tensor& gradient, const Layout& where);
// The gradient with that part set to zero, and with regions added.
Tensor clear_region(Tensor gradient, const Layout& where);
Tensor add_regions(Tensor gradient, std::span<const Region> regions);

// The history of a tensor after `values`, which may be a constant, replaced one region of `before`.
Edge overwritten(const Origin& origin, Edge before, Edge values, const Layout& where, const TensorImpl& whole);

// The history of the region `where` of a tensor whose history is `whole`.
Edge viewed(const Origin& origin, Edge whole, const Layout& where, const TensorImpl& like);

// The dims of a node's result over which its backward only sums the gradient, as that of expand() does.
DimSet summed_dims(Node& node);

}  // namespace tapewatch::detail
