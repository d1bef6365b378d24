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
  impl(positions).backend().locate(
      {positions.numel(), dense.data_ptr<int64_t>(), extent, stride, wraps, positions.data_ptr<int64_t>()});
  count_work(0, 3 * impl(positions).bytes());
}

Tensor coordinates_of_true(const Tensor& mask) {
  Tensor coordinates = allocate(impl(mask).backend(), kInt64, {mask.sum().item<int64_t>(), mask.dim()});
  if (coordinates.numel() == 0) return coordinates;
  impl(mask).backend().nonzero(raw::contiguous(mask).data_ptr<bool>(), mask.sizes(), coordinates.data_ptr<int64_t>());
  count_work(0, impl(mask).bytes() + impl(coordinates).bytes());
  return coordinates;
}

}  // namespace tapewatch::detail
