#include "ops/positions.h"

#include "core/backend/raw.h"

namespace tapewatch::detail {

Tensor checked_index(const Tensor& index, const TensorImpl& table) {
  const TensorImpl& given = checked(index, "the index");
  if (given.dtype != kInt64 && given.dtype != kInt32) fail("the index must be int64 or int32, got {}", given.dtype);
  check_same_device(table, given);
  return index.to(kInt64);
}

void add_positions(const Tensor& positions, const Tensor& index, int64_t extent, int64_t stride, bool wraps) {
  if (positions.numel() == 0) return;
  const Tensor dense = raw::contiguous(index.numel() == positions.numel() ? index : index.expand_as(positions));
  launch(impl(positions).backend(),
         RavelIndexCall{positions.numel(), buffer_of(dense), extent, stride, wraps, buffer_of(positions)});
}

Tensor coordinates_of_true(const Tensor& mask) {
  Tensor coordinates = allocate(impl(mask).backend(), kInt64, {mask.sum().item<int64_t>(), mask.dim()});
  if (coordinates.numel() == 0) return coordinates;
  launch(impl(mask).backend(),
         NonzeroCall{buffer_of(raw::contiguous(mask)), mask.sizes(), coordinates.size(0), buffer_of(coordinates)});
  return coordinates;
}

}  // namespace tapewatch::detail
