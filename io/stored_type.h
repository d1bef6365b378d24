// Element types as files have them, and their widening into a tensor's.
#pragma once

#include <optional>

#include "core/tensor_impl.h"
#include "io/file.h"

namespace tapewatch::detail {

inline constexpr char kBrainFloat = '\x01';

struct StoredType {
  // `kind` is NumPy's b, i, u or f, or kBrainFloat for bfloat16.
  static std::optional<StoredType> find(char kind, int bytes, bool swapped);

  char kind;
  int bytes;
  bool swapped;      // the byte order is not this machine's
  ScalarType dtype;  // the narrowest that holds every value
};

// Fills a contiguous host tensor of `type.dtype`.
void read_elements(Input& file, StoredType type, const TensorImpl& out);

}  // namespace tapewatch::detail
