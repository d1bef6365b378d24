// A random program. Each step adapts to the operands that it meets, so any list of steps is valid, and a failing one
// can be shrunk by leaving parts out.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace programs {

using Sizes = std::vector<int64_t>;
using Values = std::vector<double>;

enum class Strides : uint8_t { Contiguous, Transposed, Gapped };

struct Input {
  Sizes sizes;
  Strides strides = Strides::Contiguous;
  bool requires_grad = true;
};

// One op. The program's values are indexed with the inputs first, and each step appends one.
struct Step {
  size_t op = 0;
  size_t first = 0, second = 0;  // the indices of its operands
  int64_t extent = 1;            // the size of a dim that the op adds
  uint64_t choices = 0;          // the seed of its other arguments
  bool is_in_loss = false;       // the last step is in the loss regardless
};

struct Program {
  std::vector<Input> inputs;
  std::vector<Step> steps;
  bool is_large = false;     // large enough to reach the vector, tiled and threaded paths
  bool is_smooth = false;    // no op has a kink
  bool is_portable = false;  // libtorch must give the same results
};

// SplitMix64, which unlike the standard distributions gives the same numbers on every platform.
class Rng {
 public:
  explicit Rng(uint64_t seed) : state_(seed) {}
  uint64_t bits() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }
  template <class Integer>
  Integer below(Integer bound) {
    return bound > 0 ? static_cast<Integer>(bits() % static_cast<uint64_t>(bound)) : 0;
  }
  bool one_in(int count) { return below(count) == 0; }
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; }  // from -1 to 1

 private:
  uint64_t state_;
};

Program draw_program(uint64_t seed, bool is_portable);
// Greedily simplifies `program` for as long as `fails` holds.
Program shrink(Program program, const std::function<bool(const Program&)>& fails);

}  // namespace programs
