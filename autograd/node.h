// A node of the tape: one pooled block that holds its origin, its formula, and the arrays of its input edges, its
// results' shapes and its saved tensors. Results own their nodes and nodes own their inputs' nodes. A node never holds
// a Tensor, so there are no cycles; and it holds no state of a pass, so threads can share a graph.
#pragma once

#include <atomic>
#include <cstdint>
#include <new>
#include <span>

#include "autograd/op_call.h"
#include "autograd/packed_layout.h"
#include "core/tensor_impl.h"

namespace tapewatch::detail {

class BackwardContext;
class Node;

// Where a tensor's gradient goes. Empty if it needs none.
struct Edge {
  Ref<Node> node;
  uint32_t output = 0;
};

// The shape, dtype and device of a result, which its gradient must have too.
struct OutputSpec {
  void assign(const TensorImpl& result) { assign(result.backend(), result.dtype, result.layout); }
  void assign(Backend& device, ScalarType type, const Layout& layout) {
    backend = &device;
    dtype = type;
    shape.assign(layout, true);
  }
  IntArrayRef sizes() const { return shape.sizes(); }

  Backend* backend = nullptr;
  [[no_unique_address]] PackedLayout shape;
  ScalarType dtype;
};

// Says whether a saved tensor is an input or a result of its node, so that create_graph can restore its grad_fn.
struct SavedRole {
  enum class Kind : uint8_t { Constant, Input, Output };
  static SavedRole constant() { return {0, Kind::Constant}; }
  static SavedRole input(size_t index) { return {static_cast<uint32_t>(index), Kind::Input}; }
  static SavedRole output(size_t index = 0) { return {static_cast<uint32_t>(index), Kind::Output}; }

  uint32_t index;
  Kind kind;
};

struct SavedTensor {
  void assign(const TensorImpl& tensor) {
    layout.assign(tensor.layout, tensor.contiguous);
    storage = tensor.storage;
    dtype = tensor.dtype;
    stamp = tensor.storage->stamp();
    tensor.storage->set(Storage::kWasSaved);
  }
  // Saves a copy of a tensor that other code can write to. See Note [Shared memory].
  void assign_copy(const TensorImpl& tensor);

  Ref<Storage> storage;
  [[no_unique_address]] PackedLayout layout;
  ScalarType dtype;
  uint32_t stamp;  // the storage's stamp when it was saved
  SavedRole role;
};

class Node : public GradFn {
 public:
  enum class Kind : uint8_t { Op, View, Leaf };
  struct Counts {
    size_t inputs = 0, saved = 0, outputs = 1;
  };

  // The caller fills in the outputs, inputs and saved tensors.
  template <class Derived, class... Arguments>
  static Ref<Derived> make(const Origin& origin, Counts counts, Arguments&&... arguments) {
    static_assert(sizeof(Derived) <= UINT16_MAX);
    auto* node =
        new (pool::allocate(block_bytes(sizeof(Derived), counts))) Derived(std::forward<Arguments>(arguments)...);
    node->initialise(origin, sizeof(Derived), counts);
    return Ref<Derived>::adopt(node);
  }

  virtual void backward(BackwardContext& pass) = 0;

  Kind kind() const { return kind_; }
  const Origin& origin() const { return origin_; }
  // The order of recording, across all threads. It is larger than that of every input, and never 0.
  uint64_t sequence() const { return sequence_; }
  // A lower bound on the sequence numbers of all nodes recorded from now on.
  static uint64_t coming_sequence() { return next_sequence.load(std::memory_order_relaxed); }
  void renumber() { sequence_ = fetch_add<std::memory_order_relaxed>(next_sequence, 1); }
  std::span<Edge> inputs() {
    return {reinterpret_cast<Edge*>(reinterpret_cast<std::byte*>(this) + head_bytes_), input_count_};
  }
  std::span<OutputSpec> outputs() {
    return {reinterpret_cast<OutputSpec*>(inputs().data() + input_count_), output_count_};
  }
  std::span<SavedTensor> saved() {
    return {reinterpret_cast<SavedTensor*>(outputs().data() + output_count_), saved_count_};
  }

  void save(size_t slot, const TensorImpl& tensor, SavedRole role) {
    SavedTensor& entry = *std::launder(&saved()[slot]);  // or g++ takes it for a part of the Node, and warns
    entry.role = role;
    has_saved_ = true;
    if (tensor.storage->is_shared()) [[unlikely]]
      return entry.assign_copy(tensor);
    entry.assign(tensor);
  }

  // A pass brackets backward() with these, so that another thread cannot release the saved tensors meanwhile.
  // begin_run() returns false if they have been released already.
  bool begin_run() { return !has_saved_ || borrow_saved(); }
  void end_run(bool release) noexcept {
    if (has_saved_) return_saved(release);
  }

  // See autograd/hooks.h and autograd/anomaly.cpp.
  bool has_listeners() const { return has_listeners_; }
  void set_has_listeners() { has_listeners_ = true; }
  bool is_anomalous() const { return is_anomalous_; }
  void set_anomalous() { is_anomalous_ = true; }

  void dispose() noexcept final;

 protected:
  explicit Node(Kind kind = Kind::Op) : kind_(kind) {}
  virtual ~Node() = default;

 private:
  static size_t block_bytes(size_t head_bytes, Counts counts) {
    return head_bytes + counts.outputs * sizeof(OutputSpec) + counts.inputs * sizeof(Edge) +
           counts.saved * sizeof(SavedTensor);
  }
  void initialise(const Origin& origin, size_t head_bytes, Counts counts) noexcept {
    origin_ = origin;
    renumber();
    head_bytes_ = static_cast<uint16_t>(head_bytes);
    output_count_ = static_cast<uint32_t>(counts.outputs);
    input_count_ = static_cast<uint32_t>(counts.inputs);
    saved_count_ = static_cast<uint32_t>(counts.saved);
    auto* input = inputs().data();
    auto* output = reinterpret_cast<OutputSpec*>(input + counts.inputs);
    auto* slot = reinterpret_cast<SavedTensor*>(output + counts.outputs);
    for (size_t i = 0; i < counts.outputs; ++i) new (output + i) OutputSpec;
    for (size_t i = 0; i < counts.inputs; ++i) new (input + i) Edge;
    for (size_t i = 0; i < counts.saved; ++i) new (slot + i) SavedTensor;
  }
  bool borrow_saved();
  void return_saved(bool release) noexcept;
  void destroy() noexcept;

  static std::atomic<uint64_t> next_sequence;

  std::atomic<uint32_t> saved_state_{0};  // twice the passes that are running it, plus 1 once released
  Origin origin_;
  union {
    uint64_t sequence_;
    Node* next_dead_;
  };
  uint32_t output_count_, input_count_, saved_count_;
  uint16_t head_bytes_;
  Kind kind_;
  bool has_saved_ : 1 = false, has_listeners_ : 1 = false, is_anomalous_ : 1 = false;
};

// Rebuilds a view's grad_fn if its base has been written to. See Note [Views].
void follow_base(TensorImpl& view);

// The grad_fn as it is stored, which for a view may be out of date.
inline Node* node_of(const TensorImpl& tensor) { return static_cast<Node*>(tensor.grad_fn.get()); }

// Null if the tensor needs no gradient.
inline Node* grad_fn_of(TensorImpl& tensor) {
  if (tensor.follows_base) follow_base(tensor);
  return node_of(tensor);
}

inline Edge edge_of(TensorImpl& tensor) {
  Node* node = grad_fn_of(tensor);
  return {Ref<Node>::share(node), tensor.output};
}

inline void set_grad_fn(TensorImpl& tensor, Edge edge) {
  tensor.grad_fn = std::move(edge.node);
  tensor.output = edge.output;
}

// Anomaly mode; see autograd/anomaly.cpp.
void mark_if_not_finite(Node& node, const TensorImpl& result);

// Records the shape of a node's result. Call it after the kernel, because anomaly mode reads the values.
inline void set_result(Node& node, size_t output, const TensorImpl& result) {
  node.outputs()[output].assign(result);
  if (tape.detects_anomalies) [[unlikely]]
    mark_if_not_finite(node, result);
}

// These throw if the seed of `root`, or a gradient that `source` has computed, is not finite, or if `root` is marked.
void check_root(Node& root, const Tensor& seed);
void check_gradient(Node& source, const Tensor& gradient);

}  // namespace tapewatch::detail
