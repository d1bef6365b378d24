// What a node's formula sees of the pass that runs it.
#pragma once

#include "autograd/gradient_sum.h"
#include "autograd/node.h"

namespace tapewatch::detail {

class Pass;

class Backward {
 public:
  // Of the node's result. It has the result's shape and dtype, and any strides. Only a node with several results can
  // find one undefined.
  const Tensor& grad(size_t output = 0) const { return incoming_[output].dense(); }
  // The same, handed over. Its sole owner may overwrite it.
  Tensor take_grad(size_t output = 0) { return incoming_[output].take_dense(); }
  // For view nodes, whose gradient arrives as it was summed, regions and all.
  GradientSum& incoming() { return incoming_[0]; }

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

  // Undoes broadcasting and conversions, so the gradient may have the shape, dtype and device of the result.
  void set(size_t input, Tensor gradient);
  void set_zero(size_t input);
  // A gradient that is zero outside `where`, which indexes a contiguous tensor of the input's shape.
  void set_region(size_t input, Layout where, Tensor values);

  // Bills what follows to a row of its own, such as "weight".
  void part(const char* name) {
    if (timer_ != nullptr) start_part(name);
  }

 private:
  friend class Pass;
  struct DenseGradient {
    size_t input;
    Tensor values;
  };
  struct RegionGradient {
    size_t input;
    Region region;
  };

  bool leads_to_target(const Node* node) const;
  void start_part(const char* name);

  Node* node_ = nullptr;
  GradientSum* incoming_ = nullptr;
  const class Pruning* pruning_ = nullptr;
  Timer* timer_ = nullptr;
  bool in_part_ = false;
  pool::Vector<DenseGradient> dense_;
  pool::Vector<RegionGradient> regions_;
};

}  // namespace tapewatch::detail
