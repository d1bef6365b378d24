// Running a program on an engine. ops.cpp and run.cpp are compiled once for each.
#pragma once

#include "tests/programs/program.h"

namespace programs {

enum OpTraits : unsigned {
  kPlain = 0,
  kKinked = 1,      // its derivative jumps somewhere
  kOursOnly = 2,    // libtorch lacks it, or differs as docs/porting.md says
  kNonEmpty = 4,    // it needs an operand with elements
  kAnyRank = 8,     // it also takes one without dims
  kView = 16,       // its result shares the operand's memory
  kMaybeView = 32,  // or does so for some strides, and those differ between the engines
  kReadOnly = 64,   // one of the engines refuses writes to its result
  kWrites = 128,    // into the operand, which it returns
};

struct Settings {
  int orders = 2;    // of derivatives
  double shift = 0;  // of the inputs, along a fixed direction
  bool is_float32 = false;
  bool is_on_device = false;
  bool uses_backward = false;  // in place of grad(), for the last order
  bool is_checkpointed = false;
};

// Order 0 has the values that make up the loss, and the loss. Each later one has the gradient of the previous scalar,
// and its product with the direction of the shift.
struct Order {
  Values values;
  double scalar = 0;
};

struct Outcome {
  std::vector<Order> orders;  // fewer than asked for if backward found a saved tensor overwritten
  double largest = 0;         // of all intermediate values
  int64_t max_elements = 0;
  std::string error;  // any other
  std::string listing;
};

namespace ours {
std::vector<unsigned> op_traits();
Outcome run(const Program& program, const Settings& settings);
}  // namespace ours

namespace libtorch {
std::vector<unsigned> op_traits();
Outcome run(const Program& program, const Settings& settings);
}  // namespace libtorch

}  // namespace programs
