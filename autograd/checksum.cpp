// A multiply-and-rotate hash on the CPU, and a weighted sum on a device.
#include <array>
#include <bit>
#include <cstring>

#include "autograd/shared_memory.h"
#include "core/backend/raw.h"
#include "tapewatch/factories.h"

namespace tapewatch::detail {
namespace {

uint64_t mixed(uint64_t state, uint64_t word) { return std::rotl((state ^ word) * 0x9E3779B97F4A7C15, 29); }

// Hashes in eight independent lanes, so that the multiplications overlap.
uint64_t hash_of(const std::byte* data, size_t bytes) {
  using Block = std::array<uint64_t, 8>;
  Block lanes{}, words{};
  size_t done = 0;
  for (; done + sizeof(Block) <= bytes; done += sizeof(Block)) {
    std::memcpy(words.data(), data + done, sizeof(Block));
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = mixed(lanes[i], words[i]);
  }
  if (done < bytes) std::memcpy(words.data(), data + done, bytes - done);
  uint64_t hash = bytes;
  for (size_t i = 0; i < lanes.size(); ++i) hash = mixed(mixed(hash, lanes[i]), words[i]);
  return hash;
}

}  // namespace

Tensor checksum(const TensorImpl& tensor) {
  const Tensor dense = raw::contiguous(alias(tensor, tensor.layout));
  if (dense.is_cpu()) {
    const uint64_t hash = hash_of(impl(dense).data(), static_cast<size_t>(tensor.bytes()));
    return raw::full(tensor.backend(), kInt64, {}, static_cast<int64_t>(hash));
  }
  // A device has no kernel for this, so ordinary ops sum each word times an odd weight for its position.
  const ScalarType word = size_of(tensor.dtype) >= size_of(kInt32) ? kInt32 : kUInt8;
  const int64_t per_element = size_of(tensor.dtype) / size_of(word), count = tensor.numel * per_element;
  const Tensor words =
      alias(impl(dense).storage, word, Layout::contiguous({count}, dense.storage_offset() * per_element));
  return arange(1, 2 * count + 1, 2, dense.device()).mul_(words).sum();
}

}  // namespace tapewatch::detail
