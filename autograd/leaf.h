// The ends of the graph: tensors that the user gave requires_grad_(), and their grad().
#pragma once

#include <atomic>
#include <mutex>

#include "autograd/node.h"

namespace tapewatch::detail {

// It holds the grad() itself, so a graph never has to point back at its leaves' tensors.
class LeafNode final : public Node {
 public:
  LeafNode() : Node(Kind::Leaf) {}
  void backward(BackwardContext& /*pass*/) override {}  // the pass calls commit() once it knows that it has succeeded

  // A gradient on its way into grad(). A pass prepares all of its own before it commits any, so that running out of
  // memory changes no grad(). Both are safe from several threads at once.
  struct GradUpdate {
    LeafNode* leaf;
    Tensor gradient;
    Tensor earlier, sum;   // unless it can be added in place: the grad() that was there, and the one to replace it
    uint32_t version = 0;  // of `earlier`
  };
  // Also throws if the user has put a tensor into grad() that no gradient can be added to.
  GradUpdate prepare(Tensor gradient);
  void commit(GradUpdate update);

  Tensor& grad() { return grad_; }

  // Whether anything has ever looked at its gradient, or is going to. The timer points out those of no use.
  bool is_used();
  void mark_used() { is_used_.store(true, std::memory_order_relaxed); }
  // mutable_grad() is a use, unless it only serves to drop the gradient.
  void mark_touched() { is_touched_.store(true, std::memory_order_relaxed); }
  bool has_had_gradient();
  void flag_gradient(Storage::Flag flag);

  void set_accepting(bool accepting);
  // When the tensor dies. After create_graph its gradient refers back to this node, and would keep it alive.
  void abandon() noexcept;

  // A module's to() has given the tensor another node, so a gradient that arrives here would be lost.
  std::atomic<bool> is_replaced{false};
  // Whether a module's parameters() or state_dict() has named it, or an optimizer has it.
  std::atomic<bool> is_listed{false};

 private:
  void check_grad();
  void sum_out_of_place_if_needed(GradUpdate& update) const;

  std::mutex mutex_;
  Tensor grad_;
  bool accepting_ = true, has_had_gradient_ = false;
  std::atomic<bool> is_used_{false}, is_touched_{false};
};

// The node that holds the tensor's grad(), made if need be. The tensor need not be a leaf.
LeafNode& grad_node_of(TensorImpl& tensor);

// For a parameter: makes it require a gradient, unless the user has said otherwise.
void train_unless_frozen(const Tensor& tensor);

// Gives a leaf the values, dtype, device and grad() of `converted`, which must have a grad node if the leaf has one.
// Every handle sees the change, and the hooks stay.
void convert_in_place(TensorImpl& tensor, TensorImpl& converted);

// Drops or zeroes its grad(), which does not count as reading it.
void clear_grad(const Tensor& tensor, bool set_to_none);

}  // namespace tapewatch::detail
