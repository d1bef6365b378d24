// One backward pass: replays the nodes that gradients reach, latest first, on the calling thread.
#pragma once

#include <span>

#include "autograd/backward.h"
#include "autograd/leaf.h"
#include "autograd/node_map.h"
#include "autograd/pruning.h"

namespace tapewatch::detail {

class PassWatch;

struct PassOptions {
  bool retain_graph;
  bool create_graph;
  bool ends_step;  // backward() does; grad() does not
};

// While it lives, the thread is in backward: for errors, for recording and for the timer.
class Pass {
 public:
  Pass(const char* name, CallSite site, PassOptions options);
  ~Pass();
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  // The caller keeps the roots alive. Seeds have their roots' shapes and dtypes.
  // Adds to the grad() of every leaf reached.
  void run_into_leaves(std::span<const Edge> roots, std::span<Tensor> seeds);
  // Returns the targets' gradients, undefined where none arrived.
  std::vector<Tensor> run_for(std::span<const Edge> roots, std::span<Tensor> seeds, std::span<const Edge> targets,
                              const Pruning& pruning);

  // For a pass inside a node, whose targets end it and differ. Returns what has arrived, with the regions kept apart.
  std::vector<GradientSum> run_until(std::span<const Edge> roots, std::span<Tensor> seeds,
                                     std::span<const Edge> targets, const Pruning& pruning);

  // The caller's remaining work is summing gradients.
  void charge_sums();
  // For a pass inside a node: whether the outer one was started under gradcheck.
  void inherit_widening(bool widens) { context_.caller_widens_floats = widens; }
  void set_completed() { completed_ = true; }

 private:
  struct Pending;
  struct Ready {
    uint64_t sequence;
    Pending* pending;
    bool operator<(const Ready& other) const { return sequence < other.sequence; }
  };

  void run(std::span<const Edge> roots, std::span<Tensor> seeds);
  Pending& pending_for(const Edge& edge);
  Pending* enqueue(Node& node);
  void densify(Pending& pending);
  void capture(Pending& pending);
  void notify_listeners(Pending& pending);
  void check_for_anomalies(Node& node) const;
  void time_node(const Pending& pending);
  void run_node(Pending& pending);
  void deliver(Node& node);
  Counters& sums_row_for(const Pending& target);

  Frame frame_;
  PassOptions options_;
  Origin own_origin_;
  Origin node_origin_;
  Override<const Origin*> origin_;
  Override<bool> recording_;
  Override<bool> in_pass_;
  Override<bool> widen_floats_;

  Timer* timer_ = nullptr;
  Counters *interrupted_ = nullptr, *engine_row_ = nullptr, *sums_row_ = nullptr;
  PassWatch* watch_ = nullptr;  // in an outermost pass
  uint64_t loops_ = 0;          // of the latest node
  bool completed_ = false;

  NodeMap<Pending*> pending_;
  pool::Vector<Ready> ready_;  // a heap
  pool::Vector<Pending*> leaves_;
  pool::Vector<std::pair<Ref<LeafNode>, Tensor>> retained_;
  BackwardContext context_;

  const Pruning* pruning_ = nullptr;
  std::span<const Edge> targets_;
  NodeMap<size_t> first_target_;      // counted from 1
  pool::Vector<size_t> next_target_;  // with the same node
  std::vector<Tensor> captured_;
  std::vector<GradientSum> handed_on_;
};

}  // namespace tapewatch::detail
