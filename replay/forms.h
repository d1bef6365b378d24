// What the passes know about a call apart from its addresses: the bytes that it touches, and how it divides into tiles.
#pragma once

#include <array>
#include <deque>
#include <unordered_map>

#include "core/backend/fused_kernel.h"
#include "core/backend/launch.h"
#include "core/kernels/functor_list.h"

namespace tapewatch::detail::replay {

// No call has more buffers.
inline constexpr size_t kMaxOperands = 16;

// The bytes of an operand, as rows along the call's outermost dim.
struct Footprint {
  int64_t bytes = 0;     // from the first to the last; 0 if unknown
  int64_t row_step = 0;  // 0 if all rows share the operand. If it is written, they are summed into it.
  int64_t row_bytes = 0;
  bool is_dense = false;  // the call touches all of the bytes
};

struct Form : CallForm {
  const ElementwiseCall* elementwise() const { return is_transfer ? nullptr : std::get_if<ElementwiseCall>(&call); }
  bool is_update() const { return std::holds_alternative<OptimizerStepCall>(call); }
  // Whether this is the functor's value on contiguous arrays.
  template <class Functor>
  bool is_dense() const {
    const ElementwiseCall* own = elementwise();
    return own != nullptr && own->kernel == kElementwiseKernel<Functor> && own->is_dense() && own->scalar_inputs == 0;
  }

  uint32_t id;
  Backend* backend;
  bool is_transfer;  // a copy of bytes to `backend` from another device
  bool can_fail = false, can_fuse = false;
  Cost cost{};
  int64_t rows = 0;           // 0 if the call cannot be divided
  int64_t largest_bytes = 0;  // that it touches of one operand
  std::vector<Footprint> footprints{};
};

// Keeps one Form for each distinct call. A loop of 100,000 calls has few.
class Forms {
 public:
  // `buffers`, if given, gets the buffer of each operand.
  const Form& of(Backend& backend, Call call, Buffer<const void>* buffers = nullptr, bool is_transfer = false);
  // The same, but faster for a call like a recent one.
  const Form& of_recorded(Backend& backend, const Call& call, Buffer<const void>* buffers);
  // The same call on one of `tiles` equal parts of the rows.
  const Form& tile_of(const Form& whole, int64_t tiles);

  const Form& copy(Backend& backend, int64_t bytes, bool is_transfer = false);
  const Form& zeros(Backend& backend, ScalarType dtype, int64_t numel);
  const Form& add(Backend& backend, ScalarType dtype, int64_t numel);
  // Sums `count` arrays that start `stride` elements apart.
  const Form& sum(Backend& backend, ScalarType dtype, int64_t numel, int64_t count, int64_t stride);

  size_t size() const { return forms_.size(); }

 private:
  const Form* find_recent(Backend& backend, const Call& call, Buffer<const void>* buffers) const;

  std::array<const Form*, 256> recent_{};
  std::deque<Form> forms_;
  std::unordered_map<uint64_t, std::vector<const Form*>> by_hash_;
};

// Stands for any address in a form.
Buffer<void> placeholder();

// Sets the form's footprints and rows, if its kind of call has them.
void find_footprints(Form& form);
// Divides the number of the call's rows by `tiles`.
void shrink_to_tile(Call& call, int64_t tiles);

inline uint64_t hash_combine(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

}  // namespace tapewatch::detail::replay
