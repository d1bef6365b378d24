// What a node's formula sees of the pass that runs it.
#pragma once

#include "autograd/gradient_sum.h"
#include "autograd/node.h"
#include "autograd/observer.h"

namespace tapewatch::detail {

class Pass;

class BackwardContext {
 public:
  // Of the node's result. It has the result's shape and dtype, and any strides. Only a node with several results can
  // find one undefined.
  const Tensor& grad(size_t output = 0) const { return incoming_[output].dense(); }
  // The same, handed over. Its sole owner may overwrite it.
  Tensor take_grad(size_t output = 0) { return incoming_[output].take_dense(); }
  // For view nodes, whose gradient arrives as it was summed, regions and all.
  GradientSum& incoming() { return incoming_[0]; }
  bool must_visit_views() const;

  // Formulas compute only the gradients that are needed.
  bool needs(size_t input) const {
    const Node* node = node_->inputs()[input].node.get();
    return node != nullptr && (pruning_ == nullptr || leads_to_target(node));
  }
  // Of an input that needs a gradient.
  const OutputSpec& input_spec(size_t input) const {
    const Edge& edge = node_->inputs()[input];
    return edge.node->outputs()[edge.output];
  }
  // Throws if it has been written to since. Undefined if the slot was left empty.
  Tensor saved(size_t slot) const;
  // The same tensor's first element, for a kernel. It costs less, and nothing can be recorded on it.
  const void* saved_data(size_t slot) const {
    const SavedTensor& entry = node_->saved()[slot];
    return unchanged(entry).data() + entry.layout.offset() * size_of(entry.dtype);
  }

  // Undoes broadcasting and conversions, so the gradient may have the shape, dtype and device of the result.
  void set(size_t input, Tensor gradient);
  // For a gradient that is known to match its input.
  void set_exact(size_t input, Tensor&& gradient) { dense_.emplace_back(input, std::move(gradient)); }
  void set_zero(size_t input) { set_exact(input, zeros_for(input_spec(input))); }
  // A gradient that is zero outside `where`, which indexes a contiguous tensor of the input's shape.
  void set_region(size_t input, Layout where, Tensor values);

  // A gradient that is zero outside the picks. See autograd/indices.h.
  void set_picked(size_t input, Indices indices, Tensor values);

  // Either of those two, as another pass has made it.
  void hand_on(size_t input, Region region) { regions_.emplace_back(input, std::move(region)); }

  // Bills what follows, which is for this input alone, to a row of its own, such as "weight".
  void part(size_t input, const char* name) {
    if (observer_ != nullptr) observer_->on_part(*node_, input, name);
  }
  // The same on the op's own row. It only matters if nobody reads some of the gradients.
  void work_for(size_t input) {
    if (observer_ != nullptr && observer_->wants_each_input) [[unlikely]]
      observer_->on_part(*node_, input, nullptr);
  }

  // Our formulas keep their nodes' dtypes even under gradcheck; the user's own run as their forward did.
  bool caller_widens_floats = false;

 private:
  friend class Pass;
  static Storage& unchanged(const SavedTensor& entry) {
    if (entry.storage->stamp() != entry.stamp) [[unlikely]]
      return snapshot_for(entry);
    return *entry.storage;
  }
  // Throws, unless the storage has only become shared. See Note [Shared memory].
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
