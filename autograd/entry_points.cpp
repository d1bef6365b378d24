// backward() and grad(): they check their arguments, make the seed gradients and run a Pass.
#include "autograd/leaf.h"
#include "autograd/pass.h"
#include "autograd/record.h"
#include "core/backend/raw.h"
#include "tapewatch/autograd.h"

namespace tapewatch {
namespace {

using namespace detail;

pool::Vector<Edge> edges_of(TensorList tensors, const char* role) {
  if (tensors.empty()) fail("the list of {}s is empty", role);
  pool::Vector<Edge> edges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) fail("{} {} is undefined", role, i);
    edges.push_back(edge_of(impl(tensors[i])));
    if (!edges.back().node) {
      fail("{} {} does not require a gradient: it is no leaf with requires_grad_(), nor was it recorded from one", role,
           i);
    }
  }
  return edges;
}

pool::Vector<Tensor> seeds_for(TensorList outputs, TensorList given) {
  if (!given.empty() && given.size() != outputs.size()) {
    fail("got {} gradients for {} outputs", given.size(), outputs.size());
  }
  pool::Vector<Tensor> seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorImpl& output = impl(outputs[i]);
    if (given.empty() || !given[i].defined()) {
      if (output.numel != 1) {
        fail("output {} has shape {}; pass a gradient of that shape, or reduce it to one number first", i,
             output.sizes());
      }
      seeds.push_back(raw::full(output.backend(), output.dtype, output.sizes(), 1));
      continue;
    }
    const bool both_are_scalars = output.numel == 1 && given[i].numel() == 1;
    if (given[i].sizes() != output.sizes() && !both_are_scalars) {
      fail("the gradient for output {} has shape {}, but the output has shape {}", i, given[i].sizes(), output.sizes());
    }
    check_same_device(output, impl(given[i]));
    seeds.push_back((both_are_scalars ? given[i].reshape(output.sizes()) : given[i]).to(output.dtype));
  }
  return seeds;
}

void run_backward(TensorList outputs, TensorList grad_outputs, std::optional<bool> retain_graph, bool create_graph,
                  std::optional<TensorList> inputs, CallSite site) {
  pool::Vector<Edge> roots;  // outlives the pass, which points into their graph
  Pass pass("backward", site, {retain_graph.value_or(create_graph), create_graph, true});
  roots = edges_of(outputs, "output");
  pool::Vector<Tensor> seeds = seeds_for(outputs, grad_outputs);
  if (!inputs) {
    pass.run_into_leaves(roots, seeds);
    return pass.set_completed();
  }

  const pool::Vector<Edge> targets = edges_of(*inputs, "input");
  std::vector<Tensor> gradients = pass.run_for(roots, seeds, targets, Pruning(roots, targets));
  pass.begin_accumulating();
  PointerMap<Node, bool> served;
  pool::Vector<LeafNode::GradUpdate> updates;
  for (size_t i = 0; i < gradients.size(); ++i) {
    LeafNode& holder = grad_node_of(impl((*inputs)[i]));
    if (gradients[i].defined() && !std::exchange(served[&holder], true))
      updates.push_back(holder.prepare(std::move(gradients[i])));
  }
  for (LeafNode::GradUpdate& update : updates) {
    LeafNode& holder = *update.leaf;
    holder.commit(std::move(update));
  }
  pass.set_completed();
}

[[noreturn]] void fail_on_unused(size_t input) {
  fail("the outputs do not depend on input {}; pass allow_unused = true if that is intended", input);
}

}  // namespace

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                      std::optional<TensorList> inputs, CallSite site) const {
  run_backward(*this, gradient, retain_graph, create_graph, inputs, site);
}

void autograd::backward(const variable_list& outputs, const variable_list& grad_outputs,
                        std::optional<bool> retain_graph, bool create_graph, const variable_list& inputs,
                        CallSite site) {
  const auto restricted = inputs.empty() ? std::nullopt : std::optional<TensorList>(inputs);
  run_backward(outputs, grad_outputs, retain_graph, create_graph, restricted, site);
}

autograd::variable_list autograd::grad(const variable_list& outputs, const variable_list& inputs,
                                       const variable_list& grad_outputs, std::optional<bool> retain_graph,
                                       bool create_graph, bool allow_unused, CallSite site) {
  pool::Vector<Edge> roots;
  Pass pass("grad", site, {retain_graph.value_or(create_graph), create_graph, false});
  roots = edges_of(outputs, "output");
  const pool::Vector<Edge> targets = edges_of(inputs, "input");
  pool::Vector<Tensor> seeds = seeds_for(outputs, grad_outputs);
  const Pruning pruning(roots, targets);
  // Checked before the pass where possible, so that the graph is not freed by a call that fails.
  for (size_t i = 0; i < targets.size() && !allow_unused; ++i) {
    if (!pruning.reaches(targets[i].node.get())) fail_on_unused(i);
  }
  variable_list gradients = pass.run_for(roots, seeds, targets, pruning);
  for (size_t i = 0; i < gradients.size() && !allow_unused; ++i) {
    if (!gradients[i].defined()) fail_on_unused(i);
  }
  return gradients;
}

}  // namespace tapewatch
