// BackwardContext: what a node's formula sees of the pass that runs it.
#pragma once

#include "autograd/gradient_sum.h"
#include "autograd/node.h"
#include "autograd/observer.h"

namespace tapewatch::detail {

class Pass;

class BackwardContext {
 public:
  // The gradient of the node's result. It has the result's shape and dtype, and any strides. It can be undefined only
  // in a node with several results.
  const Tensor& grad(size_t output = 0) const { return incoming_[output].dense(); }
  // Moves that gradient out of the pass, so that the formula may overwrite it if it is the sole owner.
  Tensor take_grad(size_t output = 0) { return incoming_[output].take_dense(); }
  // The gradient with its regions still separate, for view nodes. See Note [Regions].
  GradientSum& incoming() { return incoming_[0]; }
  // Whether a view may have a hook or be a target, so that gradients must not skip the nodes of views.
  bool must_visit_views() const;
  const Origin& origin() const { return node_->origin(); }

  // Formulas compute only the gradients that are needed.
  bool needs(size_t input) const {
    const Node* node = node_->inputs()[input].node.get();
    return node != nullptr && (pruning_ == nullptr || leads_to_target(node));
  }
  // The shape, dtype and device of an input that needs a gradient.
  const OutputSpec& input_spec(size_t input) const {
    const Edge& edge = node_->inputs()[input];
    return edge.node->outputs()[edge.output];
  }
  // The tensor saved in `slot`, or an undefined one if the slot is empty. Throws if it has been written to since.
  Tensor saved(size_t slot) const;

  // The data of a saved tensor, for a kernel. Cheaper than saved(), but nothing can be recorded on it.
  Buffer<const void> saved_buffer(size_t slot) const {
    const SavedTensor& entry = node_->saved()[slot];
    Storage& storage = unchanged(entry);
    return {storage.data() + entry.layout.offset() * size_of(entry.dtype), &storage};
  }

  // Sets the gradient of an input. It undoes broadcasting and conversions, so `gradient` may be shaped like the result.
  void set(size_t input, Tensor gradient);
  // As set(), for a gradient that already has its input's shape, dtype and device.
  void set_exact(size_t input, Tensor&& gradient) { dense_.emplace_back(input, std::move(gradient)); }
  void set_zero(size_t input) { set_exact(input, zeros_for(input_spec(input))); }
  // A gradient that is zero outside `where`, which indexes a contiguous tensor of the input's shape.
  void set_region(size_t input, Layout where, Tensor values);

  // A gradient that is zero except at `indices`. See autograd/indices.h.
  void set_indexed(size_t input, Indices indices, Tensor values);

  // Sets a region or an indexed gradient that a nested pass has computed.
  void hand_on(size_t input, Region region) { regions_.emplace_back(input, std::move(region)); }

  // Tells the timer that the work from here on is for `input` alone, and belongs in a row of its own, such as "weight".
  void part(size_t input, const char* name) {
    if (observer_ != nullptr) observer_->on_part(*node_, input, name);
  }
  // As part(), but without a separate row. It lets the timer tell how much time goes to gradients that nobody reads.
  void work_for(size_t input) {
    if (observer_ != nullptr && observer_->wants_each_input) [[unlikely]]
      observer_->on_part(*node_, input, nullptr);
  }

  // Whether the pass was started under gradcheck. The user's formulas then compute in float64, as their forward did.
  bool caller_widens_floats = false;

 private:
  friend class Pass;
  static Storage& unchanged(const SavedTensor& entry) {
    if (entry.storage->stamp() != entry.stamp) [[unlikely]]
      return snapshot_for(entry);
    return *entry.storage;
  }
  // For a storage whose stamp has changed. Returns its snapshot if it has only become shared, and otherwise throws. See
  // Note [Shared memory].
  [[gnu::cold]] static Storage& snapshot_for(const SavedTensor& entry);
  bool leads_to_target(const Node* node) const;

  Node* node_ = nullptr;
  GradientSum* incoming_ = nullptr;
  const class Pruning* pruning_ = nullptr;
  BackwardObserver* observer_ = nullptr;
  pool::Vector<std::pair<size_t, Tensor>> dense_;
  pool::Vector<std::pair<size_t, Region>> regions_;
};

}  // namespace tapewatch::detail
