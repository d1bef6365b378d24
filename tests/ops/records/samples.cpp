#include "tests/ops/records/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/catch.h"

namespace testing {

Records all_records() {
  Records all;
  for (const auto family :
       {unary_records,        binary_records,       shape_records,      creation_records,    reduction_records,
        matmul_records,       indexing_records,     statistics_records, linalg_records,      conv_pool_records,
        training_records,     graph_records,        point_records,      rearranging_records, scan_records,
        distance_records,     distribution_records, sampling_records,   attention_records,   einsum_records,
        factorisation_records}) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  return all;
}

Arrays sample(const Case& entry, bool integers) {
  std::mt19937 random(7);
  Arrays arrays;
  for (const Sample& input : entry.inputs) {
    std::set<double> drawn;
    const auto draw = [&] {
      return input.low + (input.high - input.low) * static_cast<double>(random() % 1000) / 1000;
    };
    arrays.push_back(Array::generate(input.sizes, [&](const Index& /*unused*/) -> double {
      if (input.is_mask) return static_cast<double>(random() % 2);
      if (integers) return std::round(2 * draw());
      double step = std::floor(draw() * 64);
      while (static_cast<double>(drawn.size()) < 32 * (input.high - input.low) && !drawn.insert(step).second)
        step = std::floor(draw() * 64);
      return (step * 8 + 1 + 2 * static_cast<double>(arrays.size())) / 512;
    }));
  }
  return arrays;
}

Tensor stored(const Tensor& values, Storing storing) {
  if (storing == Storing::Contiguous) return values;
  Index sizes = values.sizes().vec(), order(sizes.size());
  if (storing == Storing::Gapped) {
    sizes.push_back(2);
    return tw::full(sizes, 1, values.options()).select(-1, 1).copy_(values).detach();
  }
  std::iota(order.rbegin(), order.rend(), 0);
  return values.permute(order).contiguous().permute(order).detach();
}

Tensors tensors_for(const Case& entry, const Arrays& arrays, tw::TensorOptions options, Storing storing) {
  Tensors tensors;
  for (size_t i = 0; i < arrays.size(); ++i) {
    tensors.push_back(
        stored(to_tensor(arrays[i], entry.inputs[i].is_mask ? options.dtype(tw::kBool) : options), storing));
  }
  return tensors;
}

void for_each_case(const std::function<void(const Record&, const Case&)>& test) {
  for (const Record& record : all_records()) {
    for (size_t i = 0; i < record.cases.size(); ++i) {
      INFO("record " << record.name << ", case " << i);
      test(record, record.cases[i]);
    }
  }
}

}  // namespace testing
