// The inputs on which the records' cases are run.
#pragma once

#include "tests/ops/records/record.h"

namespace testing {

enum class Storing : uint8_t { Contiguous, Gapped, Reversed };
inline constexpr Storing kStorings[] = {Storing::Contiguous, Storing::Gapped, Storing::Reversed};

Records all_records();
inline bool has(const Record& record, Traits traits) { return (record.traits & traits) == traits; }
// Calls `test` for each case of each record. A failure names the record and the case.
void for_each_case(const std::function<void(const Record&, const Case&)>& test);

// Random inputs that are exact in float32. To avoid ties, each input draws from its own grid of values, and a small
// input draws no value twice.
Arrays sample(const Case& entry, bool integers = false);
Tensor stored(const Tensor& values, Storing storing);
Tensors tensors_for(const Case& entry, const Arrays& arrays, tw::TensorOptions options, Storing storing);

}  // namespace testing
