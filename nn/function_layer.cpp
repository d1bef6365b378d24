// Finds the parameters of a lambda in a Sequential. Modules and tensors that it captures by value are detected while
// the lambda is copied. Other parameters are found in the graph of its first call, and must be listed elsewhere.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "autograd/leaf.h"
#include "autograd/subgraph.h"
#include "nn/module_tree.h"

namespace tapewatch {

using namespace detail;

namespace {

// While note_captures() copies a lambda, Module's copy constructor appends to this list.
constinit thread_local std::vector<nn::Module*>* copied_modules = nullptr;

void check_listed(const std::vector<Ref<LeafNode>>& leaves) {
  for (const Ref<LeafNode>& leaf : leaves) {
    if (leaf->is_listed || leaf->is_replaced) continue;
    fail(
        "a function in a Sequential uses a parameter (made at {}) that no module lists, so it would be neither trained "
        "nor saved; capture it or its module by value, or list it in the module that owns the Sequential",
        leaf->origin().site());
  }
}

}  // namespace

nn::Module::Module(const Module& other) : is_training_(other.is_training_), scope_(other.scope_) {
  if (copied_modules != nullptr) copied_modules->push_back(this);
}

nn::Module::~Module() {
  if (copied_modules != nullptr) std::erase(*copied_modules, this);
}

// The leaf tensors that the lambda's first recorded call used.
struct FunctionLayerBase::Uses {
  std::mutex mutex;
  std::vector<Ref<LeafNode>> leaves;
  std::atomic<bool> are_known{false};
  bool must_be_listed = false;
};

void FunctionLayerBase::note_captures(const std::function<void()>& copy) {
  std::vector<nn::Module*> modules;
  std::vector<Tensor> tensors;
  {
    const Override noting(copied_modules, &modules);
    tensors = tensors_copied_by(copy);
  }
  // Keep only the outermost modules and the tensors outside them. A module is copied before its members.
  modules_.clear();
  while (!modules.empty()) {
    const ModuleTree tree(*modules_.emplace_back(modules.front()));
    std::erase_if(modules, [&](const nn::Module* module) { return tree.contains(*module); });
    for (const ModuleTree::Entry& entry : tree.entries())
      std::erase_if(tensors, [&](const Tensor& tensor) { return tensor.is_same(*entry.tensor); });
  }
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.requires_grad() || !tensor.is_leaf(); });
  if (!tensors_) tensors_ = std::make_shared<std::vector<Tensor>>(std::move(tensors));
  uses_ = std::make_shared<Uses>();
}

void FunctionLayerBase::list(nn::Members& members) {
  size_t index = 0;
  for (nn::Module* module : modules_) members.module(std::to_string(index++), *module);
  for (Tensor& tensor : *tensors_) members.parameter(std::to_string(index++), tensor);
}

Tensor FunctionLayerBase::compute(const Tensor& x, CallSite site) const {
  if (uses_->are_known || !tape.recording) return call(x);
  const Ref<Node> input = x.defined() ? edge_of(impl(x)).node : Ref<Node>();
  // The input is not a parameter. If it is a view, a view made from it also has an edge to the input's own source.
  const auto is_input = [&](const Node* node) {
    if (!input || input->kind() != Node::Kind::View) return node == input.get();
    return std::ranges::any_of(input->inputs(), [&](const Edge& edge) { return edge.node.get() == node; });
  };
  const uint64_t start = Node::coming_sequence();
  Tensor result = call(x);
  std::vector<Ref<LeafNode>> leaves;
  for (const Edge& edge : Subgraph(result, start).inputs) {
    Node* node = edge.node.get();
    if (node->kind() == Node::Kind::Leaf && !is_input(node) && node->sequence() < start)
      leaves.push_back(Ref<LeafNode>::share(static_cast<LeafNode*>(node)));
  }
  const Frame frame("Sequential", site);
  const std::lock_guard lock(uses_->mutex);
  if (uses_->must_be_listed) check_listed(leaves);
  uses_->leaves = std::move(leaves);
  uses_->are_known = true;
  return result;
}

void FunctionLayerBase::check_uses() const {
  const std::lock_guard lock(uses_->mutex);
  check_listed(uses_->leaves);
  uses_->must_be_listed = true;
}

}  // namespace tapewatch
