// Note [Op log]
// Counters say what each line costs, but not how the lines feed each other. So for a few steps the timer also logs each
// op with its arguments, and which nodes each pass runs. The report builds a dataflow graph from that.
// Results are not logged. Each logged op has an id, and the tensors made during the op carry it in `made_by`, so a
// later op that takes one of them names its producer.
#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor_impl.h"

namespace tapewatch::detail {

// One timer's ids. An id holds the timer's number and the index of the op's counters, so that a tensor from before the
// log still names its line. The rest counts the ids, and would repeat after 2^24 logged ops.
class OpIds {
 public:
  OpIds();
  uint64_t next(uint32_t counters) {
    return timer_ << 48 | uint64_t{std::min(counters, kMask)} << 24 | (++count_ & kMask);
  }
  uint32_t counters_of(uint64_t id) const {
    const auto counters = static_cast<uint32_t>(id >> 24 & kMask);
    return id >> 48 == timer_ && counters != kMask ? counters : UINT32_MAX;
  }

 private:
  static constexpr uint32_t kMask = (1U << 24) - 1;
  uint64_t timer_;
  uint32_t count_ = 0;
};

// The ops of one step, or of a part of it.
struct OpLog {
  static constexpr size_t kMostOps = 1 << 15;

  // An outermost op or backward pass. Its operands and numbers end where those of the next one begin. A pass
  // has its seeds as operands, and the sequence numbers of its roots and then of its targets as numbers.
  struct Op {
    uint64_t id;
    uint64_t first_node, end_node;  // the sequence numbers that were given out meanwhile
    uint64_t flops, bytes;
    uint32_t counters, first_operand, first_number;
    bool is_recording;
    bool follows_host_access;      // the program has read a tensor since the last op
    uint8_t leading_operands = 0;  // those before the first number, which tells 1 / x from x / 1
    bool is_custom = false;        // a Function, whose name may be that of one of our ops
    bool runs_hooks = false;
    bool adds_to_gradients = false;  // a pass that found a grad() from an earlier one
  };
  struct Operand {
    uint64_t made_by;
    const Storage* storage;  // only compared, since it may be gone
    int64_t offset;
    uint32_t version;
    uint32_t makers_counters;  // UINT32_MAX if unknown
    uint32_t first_dim;        // in `dims`, the sizes and then the strides
    uint8_t rank;
    ScalarType dtype;
    bool needs_gradient, is_leaf;
    bool is_shared;  // other code may read it, or write to it without changing its version
  };
  // The nodes with these sequence numbers ran, during the op `op_id`.
  struct Visit {
    uint64_t op_id, first, last;
  };

  // The room that it takes, in ops. A cat of a growing list has quadratically many operands, so those count too.
  size_t size() const { return std::max({ops.size(), operands.size() / 4, visits.size() / 4}); }

  void add_operand(TensorImpl& tensor, OpIds& ids);
  void add_visit(uint64_t op_id, uint64_t sequence);

  std::vector<Op> ops;
  std::vector<Operand> operands;
  std::vector<int64_t> dims;
  std::vector<double> numbers;
  std::vector<Visit> visits;
  bool lacks_visits = false;
};

}  // namespace tapewatch::detail
