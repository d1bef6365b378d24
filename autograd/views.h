// Note [Views]
// A view shares its storage with a base, the first tensor in its chain of views, and records an ordinary node on the
// tensor that it was made from. A recorded write through any view replaces the grad_fn of the base, which outdates the
// nodes of all its views. So each view remembers the sequence number of the base's node and, when that has changed,
// rebuilds its own grad_fn as a region of the base.
// A view made without recording, of a base that needs a gradient, does not follow its base and must not be written to
// while recording. A view that is given requires_grad_() forgets its base and is a leaf.
#pragma once

#include "autograd/record.h"

namespace tapewatch::detail {

// `physical` is the view's layout in the storage. `logical` is the layout that it would have if `input` were
// contiguous, which is where its gradient goes; null if nothing is recorded.
Tensor make_view(const Tensor& input, const Layout& physical, const Layout* logical);

// `transform` maps a Layout to that of the view.
template <class Transform>
Tensor make_view(const Tensor& input, const Transform& transform) {
  const Layout physical = transform(checked(input).layout);
  if (!records(input)) return make_view(input, physical, nullptr);
  const Layout logical = transform(Layout::contiguous(impl(input).sizes()));
  return make_view(input, physical, &logical);
}

// Throws if `target` must not be written to. Otherwise says whether the write has to be recorded.
bool check_write(const Tensor& target, bool values_need_gradient);

// The contiguous base whose grad_fn a recorded write to `target` replaces, and where `target` lies in it.
std::pair<Tensor, Layout> place_in_base(const Tensor& target);

// Records that all of `target` has been overwritten. `values` is the edge of the new values, and empty for constants.
void record_write(const Tensor& target, Edge values);

// As record_write(), for an in-place op, whose node has the target's old grad_fn among its inputs.
void record_update(const Tensor& target, Edge result);

// Calls `write`, which puts constants into all of `target`.
template <class Write>
void overwrite(const Tensor& target, const Write& write) {
  const bool recorded = check_write(target, false);
  write();
  impl(target).storage->bump_version();
  if (recorded) record_write(target, {});
}

}  // namespace tapewatch::detail
