// The table of hooks and retained gradients, and the collector of the reference cycles that hooks create.
#include "autograd/hooks.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>

#include "autograd/leaf.h"
#include "autograd/record.h"
#include "core/locks.h"

namespace tapewatch {
namespace detail {
namespace {

// What leaves the table is destroyed after the lock is released, since that can free other nodes.
struct Table {
  std::unordered_map<const Node*, Listeners> listeners;
  // The nodes whose hooks capture their tensor, by sequence number. Later nodes come first, as they own earlier ones.
  std::map<uint64_t, const Node*, std::greater<>> cycles;
  std::atomic<int64_t> views{0};
  unsigned hooks_made = 0;

  Listeners& of(Node& node) {
    Listeners& found = listeners[&node];  // first, because it can throw
    if (!node.has_listeners() && node.kind() == Node::Kind::View) ++views;
    node.set_has_listeners();
    found.sequence = node.sequence();
    return found;
  }

  void forget_cycle(uint64_t sequence) {
    cycles.erase(sequence);
    hook_cycles = cycles.size();
  }

  // Removes and returns the node's hooks if the node and the captured tensors are owned only by each other.
  std::vector<Hook> take_hooks_if_unreachable(const Node& node) {
    std::vector<Hook>& hooks = listeners.at(&node).hooks;
    uint32_t references = 0;
    for (const Hook& hook : hooks) {
      if (hook.handles == 0) continue;
      const auto is_alike = [&](const Hook& other) { return other.handles > 0 && other.tensor == hook.tensor; };
      uint32_t handles = 0;
      for (const Hook& other : hooks) handles += is_alike(other) ? other.handles : 0;
      if (hook.tensor->owners() != handles) return {};
      if (&*std::ranges::find_if(hooks, is_alike) != &hook) continue;
      references += (hook.tensor->grad_fn.get() == &node ? 1 : 0) + (node.kind() == Node::Kind::Leaf ? 1 : 0);
    }
    if (references == 0 || node.owners() != references) return {};
    forget_cycle(node.sequence());
    return std::exchange(hooks, {});
  }
};

// Never destroyed, because static tensors are freed after any destructor of ours.
Table& table() {
  static auto* const only = new Table;
  return *only;
}
[[maybe_unused]] const Table& table_at_load = table();  // see core/locks.cpp

Node& grad_fn_to_watch(TensorImpl& tensor) {
  Node* node = grad_fn_of(tensor);
  if (node == nullptr) fail("the tensor does not require a gradient");
  return *node;
}

void start_retaining(TensorImpl& tensor) {
  Retainer retainer{tensor.output, Ref<LeafNode>::share(&grad_node_of(tensor))};
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  table().of(*node_of(tensor)).retainers.push_back(std::move(retainer));
}

}  // namespace

constinit std::atomic<size_t> hook_cycles{0};

bool break_an_unreachable_cycle() noexcept {
  std::vector<Hook> gone;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  for (const auto& [sequence, node] : table().cycles) {
    gone = table().take_hooks_if_unreachable(*node);
    if (!gone.empty()) return true;
  }
  return false;
}

void release_captured(TensorImpl* tensor) noexcept {
  const Node* node = tensor->grad_fn || !tensor->grad_holder ? node_of(*tensor) : &grad_node_of(*tensor);
  const uint64_t sequence = node != nullptr ? node->sequence() : 0;
  if (tensor->drop_owner()) return tensor->dispose();
  std::vector<Hook> gone;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  if (const auto found = table().cycles.find(sequence); found != table().cycles.end())
    gone = table().take_hooks_if_unreachable(*found->second);
}

void move_listeners(Node& from, Node& to) {
  if (!from.has_listeners()) return;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  Listeners& target = table().of(to);
  std::swap(target.hooks, table().of(from).hooks);
  if (auto cycle = table().cycles.extract(from.sequence())) {
    cycle.key() = to.sequence();
    cycle.mapped() = &to;
    table().cycles.insert(std::move(cycle));
  }
}

Listeners listeners_of(const Node& node) {
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  return table().listeners.at(&node);
}

void forget_listeners(const Node& node) noexcept {
  Listeners gone;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  gone = std::move(table().listeners.extract(&node).mapped());
  table().forget_cycle(gone.sequence);
  if (node.kind() == Node::Kind::View) --table().views;
}

bool any_view_has_listeners() { return table().views.load(std::memory_order_relaxed) > 0; }

Tensor call_hook(const Hook& hook, Tensor gradient) {
  const Override origin(tape.origin, &hook.origin);
  const Override keep_mode(tape.recording, tape.recording);
  const Frame frame(hook.origin.op, hook.origin.site(), Frame::Kind::Backward);
  // The hook may change the gradient in place, or read it through data_ptr().
  if (!impl(gradient).contiguous || !is_sole_owner(impl(gradient))) gradient = gradient.clone();
  Tensor replacement;
  {
    const UserCodeFrame boundary;
    replacement = (*hook.function)(gradient);
  }
  if (!replacement.defined()) return gradient;
  if (replacement.sizes() != gradient.sizes() || replacement.dtype() != gradient.dtype() ||
      replacement.device() != gradient.device()) {
    fail("it returned {} {} on {} for a gradient of {} {} on {}", replacement.dtype(), replacement.sizes(),
         replacement.device(), gradient.dtype(), gradient.sizes(), gradient.device());
  }
  return tape.recording ? replacement : replacement.detach();
}

void replace_grad_fn(TensorImpl& tensor, Edge edge) {
  if (!tensor.retains_grad) [[likely]]
    return set_grad_fn(tensor, std::move(edge));
  {
    const LeafNode* holder = &grad_node_of(tensor);
    const std::lock_guard lock(mutex_of(Lock::Hooks));
    std::erase_if(table().of(*node_of(tensor)).retainers,
                  [&](const Retainer& retainer) { return retainer.holder.get() == holder; });
  }
  set_grad_fn(tensor, std::move(edge));
  start_retaining(tensor);
}

}  // namespace detail

using namespace detail;

unsigned Tensor::add_hook(std::function<Tensor(const Tensor&)> hook, CallSite site) const {
  const Frame frame("register_hook", site);
  Node& node = grad_fn_to_watch(checked(*this));
  note_change_of(*impl_);
  Hook entry{0, impl_->output, Origin("hook", site, tape.scope), nullptr, impl_, 0};
  for (const Tensor& captured : tensors_copied_by([&] { entry.function = std::make_shared<decltype(hook)>(hook); }))
    entry.handles += captured.is_same(*this) ? 1 : 0;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  entry.number = table().hooks_made++;
  if (node.sequence() < tape.repeats_since) return entry.number;  // the node got this hook in a checkpoint's first run
  std::vector<Hook>& hooks = table().of(node).hooks;
  if (entry.handles > 0) {
    table().cycles[node.sequence()] = &node;
    hook_cycles = table().cycles.size();
    impl_->is_captured_by_hook = true;
  }
  return hooks.emplace_back(std::move(entry)).number;
}

void Tensor::remove_hook(unsigned number, CallSite site) const {
  const Frame frame("remove_hook", site);
  Node& node = grad_fn_to_watch(checked(*this));
  if (node.sequence() < tape.repeats_since) return;
  note_change_of(*impl_);
  Hook gone;
  const std::lock_guard lock(mutex_of(Lock::Hooks));
  std::vector<Hook>& hooks = table().of(node).hooks;
  const auto found = std::ranges::find(hooks, number, &Hook::number);
  if (found == hooks.end()) fail("the tensor has no hook {}, or has been written to since it got it", number);
  gone = std::move(*found);
  hooks.erase(found);
  if (std::ranges::none_of(hooks, [](const Hook& other) { return other.handles > 0; }))
    table().forget_cycle(node.sequence());
}

void Tensor::retain_grad(CallSite site) const {
  const Frame frame("retain_grad", site);
  if (grad_fn_to_watch(checked(*this)).kind() == Node::Kind::Leaf) return;
  if (!impl_->retains_grad) start_retaining(*impl_);
  impl_->retains_grad = true;
}

bool Tensor::retains_grad(CallSite site) const { return checked(*this, "retains_grad", site).retains_grad; }

}  // namespace tapewatch
