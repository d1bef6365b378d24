// The items of Tensor::index: x.index({Slice(1, None), 0, Ellipsis, None}) is NumPy's x[1:, 0, ..., None].
// The result is a view, or a copy if an item is a tensor of indices or a mask.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "tapewatch/tensor.h"

namespace tapewatch::detail {
class Selection;
}

namespace tapewatch::indexing {

inline constexpr std::nullopt_t None = std::nullopt;

struct EllipsisType {};
inline constexpr EllipsisType Ellipsis;

class Slice {
 public:
  Slice(std::optional<int64_t> start = None, std::optional<int64_t> stop = None, std::optional<int64_t> step = None)
      : start_(start), stop_(stop), step_(step.value_or(1)) {}

 private:
  friend class detail::Selection;
  std::optional<int64_t> start_, stop_;
  int64_t step_;
};

class TensorIndex {
 public:
  // A template, because an int64_t overload beside the others makes a literal 0 ambiguous.
  template <class Integer>
  requires(std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>) TensorIndex(Integer position)
      : kind_(Kind::Position), position_(static_cast<int64_t>(position)) {}
  TensorIndex(Slice slice) : kind_(Kind::Range), slice_(slice) {}
  TensorIndex(std::nullopt_t /*unused*/) : kind_(Kind::NewDim) {}
  TensorIndex(EllipsisType /*unused*/) : kind_(Kind::Rest) {}
  TensorIndex(Tensor index) : kind_(Kind::Advanced), tensor_(std::move(index)) {}
  template <class Bool>
  requires std::is_same_v<Bool, bool> TensorIndex(Bool truth) : TensorIndex(as_mask(truth)) {}
  // "...", the same as Ellipsis.
  TensorIndex(const char (&dots)[4], TAPEWATCH_SITE);

 private:
  friend class detail::Selection;
  enum class Kind : uint8_t { Position, Range, NewDim, Rest, Advanced };
  static Tensor as_mask(bool truth);

  Kind kind_;
  int64_t position_ = 0;
  Slice slice_;
  Tensor tensor_;
};

}  // namespace tapewatch::indexing
