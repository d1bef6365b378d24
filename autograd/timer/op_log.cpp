// Writes the op log. See Note [Op log].
#include "autograd/timer/op_log.h"

#include "autograd/timer/timer.h"

namespace tapewatch::detail {
namespace {

constinit std::atomic<uint64_t> timers_made{0};

}  // namespace

OpIds::OpIds() : timer_(1 + timers_made++ % UINT16_MAX) {}

void OpLog::add_operand(TensorImpl& tensor, OpIds& ids) {
  // Without an id of its own, a tensor could be taken for an earlier one at the same address.
  uint64_t made_by = tensor.made_by.load(std::memory_order_relaxed);
  if (made_by == 0) tensor.made_by.store(made_by = ids.next(UINT32_MAX), std::memory_order_relaxed);
  const auto first_dim = static_cast<uint32_t>(dims.size());
  for (const Dims* values : {&tensor.layout.sizes, &tensor.layout.strides})
    dims.insert(dims.end(), values->begin(), values->end());
  const Node* node = grad_fn_of(tensor);
  const Storage& storage = *tensor.storage;
  operands.push_back({made_by, &storage, tensor.layout.offset, storage.version(), ids.counters_of(made_by), first_dim,
                      static_cast<uint8_t>(tensor.rank()), tensor.dtype, node != nullptr,
                      node != nullptr && node->kind() == Node::Kind::Leaf,
                      storage.is_shared() || storage.has(Storage::kWasHandedOut)});
}

// A pass runs nodes by falling sequence number, so most join the last range. Recording a node may use up two numbers.
void OpLog::add_visit(uint64_t op_id, uint64_t sequence) {
  if (!visits.empty() && visits.back().op_id == op_id && visits.back().first - sequence <= 2) {
    visits.back().first = sequence;
  } else if (visits.size() >= kMostOps || !if_memory_allows([&] { visits.push_back({op_id, sequence, sequence}); })) {
    lacks_visits = true;
  }
}

bool Timer::add_to_log(const Counters& counters) noexcept {
  const OpLog::Op op{op_ids_.next(counters.index),
                     Node::coming_sequence(),
                     0,
                     thread_state.flops,
                     thread_state.bytes,
                     counters.index,
                     static_cast<uint32_t>(log_.operands.size()),
                     static_cast<uint32_t>(log_.numbers.size()),
                     tape.recording,
                     thread_state.host_accesses != last_host_accesses_};
  if (log_.size() >= log_room_ || !if_memory_allows([&] { log_.ops.push_back(op); })) {
    log_room_ = 0;
    return false;
  }
  thread_state.op_id = op.id;
  return true;
}

OpLog::Op* Timer::logged_op() { return thread_state.op_id != 0 && !log_.ops.empty() ? &log_.ops.back() : nullptr; }

void Timer::end_logged_op() noexcept {
  if (OpLog::Op* op = logged_op()) {
    op->end_node = Node::coming_sequence();
    op->flops = thread_state.flops - op->flops;
    op->bytes = thread_state.bytes - op->bytes;
    last_host_accesses_ = thread_state.host_accesses;
  }
  thread_state.op_id = 0;
}

// An op that lacks an argument could be taken for another, so it is dropped, and the log ends before it.
template <class Add>
void Timer::log(const Add& add) noexcept {
  if (logged_op() == nullptr || if_memory_allows([&] { add(log_); })) return;
  log_.operands.resize(log_.ops.back().first_operand);
  log_.numbers.resize(log_.ops.back().first_number);
  log_.ops.pop_back();
  thread_state.op_id = log_room_ = 0;
}

void Timer::log_operands(TensorList operands) noexcept {
  log([&](OpLog& ops) {
    for (const Tensor& operand : operands) {
      if (operand.defined()) ops.add_operand(impl(operand), op_ids_);
    }
  });
}

void Timer::log_number(double number) noexcept {
  log([&](OpLog& ops) {
    OpLog::Op& op = ops.ops.back();
    if (ops.numbers.size() == op.first_number)
      op.leading_operands = static_cast<uint8_t>(ops.operands.size() - op.first_operand);
    ops.numbers.push_back(number);
  });
}

void OpCall::log_argument(TensorList operands) noexcept { timer_->log_operands(operands); }
void OpCall::log_argument(const Tensor& operand) noexcept { timer_->log_operands(operand); }
void OpCall::log_argument(Scalar number) noexcept { timer_->log_number(number.toDouble()); }
void OpCall::log_argument(int64_t number) noexcept { timer_->log_number(static_cast<double>(number)); }

void OpCall::log_argument(const std::optional<Tensor>& operand) noexcept {
  if (operand) log_argument(*operand);
}

void OpCall::log_argument(IntArrayRef numbers) noexcept {
  for (const int64_t number : numbers) log_argument(number);
}

}  // namespace tapewatch::detail
