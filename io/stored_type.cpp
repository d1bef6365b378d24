// Reads the element types of files, and widens them to a tensor's dtype.
#include <algorithm>
#include <vector>

#include "core/backend/raw.h"
#include "io/formats.h"

namespace tapewatch::detail {
namespace {

constexpr int64_t kChunkElements = 1 << 16;

template <class Stored, class To = Stored>
void read_as(Input& file, bool swapped, const TensorImpl& out) {
  if (std::is_same_v<Stored, To> && !swapped) return file.read(out.data(), out.bytes(), "the data");
  std::vector<Stored> chunk(std::min(out.numel, kChunkElements));
  auto* next = reinterpret_cast<To*>(out.data());
  for (int64_t left = out.numel; left > 0; left -= std::ssize(chunk)) {
    chunk.resize(std::min(left, kChunkElements));
    file.read(chunk.data(), std::ssize(chunk) * static_cast<int64_t>(sizeof(Stored)), "the data");
    for (Stored& value : chunk) {
      auto* bytes = reinterpret_cast<unsigned char*>(&value);
      if (swapped) std::reverse(bytes, bytes + sizeof value);
      if constexpr (std::is_same_v<Stored, uint64_t>) {
        if (value > INT64_MAX) file.refuse("the uint64 value {} does not fit in int64", value);
      }
      *next++ = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is an integer here
    }
  }
}

template <class Narrow>
void read_narrow(Input& file, bool swapped, const TensorImpl& out) {
  out.dtype == kFloat32 ? read_as<Narrow, float>(file, swapped, out) : read_as<Narrow>(file, swapped, out);
}

struct Reader {
  char kind;
  int bytes;
  ScalarType dtype;
  void (*read)(Input&, bool swapped, const TensorImpl&);
};

constexpr Reader kReaders[] = {
    {'b', 1, kBool, read_as<uint8_t, bool>},
    {'i', 1, kInt32, read_as<int8_t, int32_t>},
    {'i', 2, kInt32, read_as<int16_t, int32_t>},
    {'i', 4, kInt32, read_as<int32_t>},
    {'i', 8, kInt64, read_as<int64_t>},
    {'u', 1, kUInt8, read_as<uint8_t>},
    {'u', 2, kInt32, read_as<uint16_t, int32_t>},
    {'u', 4, kInt64, read_as<uint32_t, int64_t>},
    {'u', 8, kInt64, read_as<uint64_t, int64_t>},
    {'f', 2, kFloat16, read_narrow<Half>},
    {'f', 4, kFloat32, read_as<float>},
    {'f', 8, kFloat64, read_as<double>},
    {kBrainFloat, 2, kBFloat16, read_narrow<BFloat16>},
};

const Reader* reader_for(char kind, int bytes) {
  return std::ranges::find_if(kReaders,
                              [&](const Reader& reader) { return reader.kind == kind && reader.bytes == bytes; });
}

}  // namespace

std::optional<StoredType> StoredType::find(char kind, int bytes, bool swapped) {
  const Reader* reader = reader_for(kind, bytes);
  if (reader == std::end(kReaders)) return std::nullopt;
  return StoredType{kind, bytes, swapped, reader->dtype};
}

void read_elements(Input& file, StoredType type, const TensorImpl& out) {
  reader_for(type.kind, type.bytes)->read(file, type.swapped, out);
}

Tensor read_column_major(Input& input, StoredType type, ScalarType dtype, IntArrayRef shape, LoadBudget& budget) {
  budget.take(input, checked_numel(shape), size_of(dtype));
  LoadBudget(budget).take(input, checked_numel(shape), size_of(dtype));  // until it has been transposed
  // The planes of the first two dims are put in row-major order as they are read. That leaves a transposition in 3D,
  // which uses the cache far better than one with a short last dim, such as a scan's few points in time.
  constexpr int64_t kLeastPlane = 1024;
  const int rank = rank_of(shape), inner = rank > 3 && shape[0] * shape[1] >= kLeastPlane ? 2 : rank;
  Layout layout{shape, shape, 0};
  int64_t stride = 1;
  for (int i = 0; i < rank; ++i) {
    const int dim = i < inner ? i : rank - 1 - (i - inner);
    layout.strides[dim] = std::exchange(stride, stride * shape[dim]);
  }
  const Tensor stored = allocate(host_backend(), dtype, {stride});
  const int64_t plane = numel_of(shape.slice(0, inner));
  for (int64_t index = 0; index * plane < stride; ++index) {
    int64_t offset = 0;
    for (int64_t dim = inner, rest = index; dim < rank; rest /= shape[dim++])
      offset += rest % shape[dim] * layout.strides[dim];
    read_elements(input, type, impl(alias(impl(stored), {{plane}, {1}, offset})));
  }
  return raw::clone(impl(alias(impl(stored), layout)));
}

}  // namespace tapewatch::detail
