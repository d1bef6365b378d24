// The readers and writers of the tensor file formats, and what they share.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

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

// The memory that one file may unpack to: the machine's, or TAPEWATCH_LOAD_LIMIT bytes. The system would grant more,
// and kill the process when it is filled.
class LoadBudget {
 public:
  LoadBudget();
  // Throws if they do not fit.
  void take(const Input& input, int64_t count, int64_t bytes_each = 1);

 private:
  int64_t limit_, taken_ = 0;
};

using NamedTensors = std::map<std::string, Tensor>;

// A safetensors file's own notes.
using Metadata = std::map<std::string, std::string>;
inline constexpr const char* kMetadataKey = "__metadata__";
inline constexpr int64_t kLongestSafetensorsHeader = 100'000'000;  // the format's own limit

// Called before the arrays are looked at, and only for a safetensors file.
using MetadataCheck = std::function<void(const Metadata&)>;

// Tells the format from the first bytes.
NamedTensors read_any(InputFile& file, const MetadataCheck& check = nullptr);
Tensor read_npy(Input& input, LoadBudget& budget);
NamedTensors read_npz(InputFile& file);
NamedTensors read_safetensors(Input& input, const MetadataCheck& check);
NamedTensors read_ply(Input& input);

// Writers replace their file only once the new one is complete, and copy device tensors to the host one at a time.
void write_npy(const std::string& path, const Tensor& tensor);
void write_npz(const std::string& path, const NamedTensors& tensors);
void write_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});

// The header of a .npy file of version 1.0, for a C-order array in this machine's byte order.
std::string npy_header_for(ScalarType dtype, IntArrayRef shape);

// The bytes that an array takes, if a tensor can have its shape. `what` names it.
int64_t stored_bytes(const Input& input, IntArrayRef shape, StoredType type, const std::string& what);

// A name from a file, as a message shows it.
std::string quoted_name(std::string_view name);

inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) value |= uint64_t{static_cast<unsigned char>(bytes[i])} << 8 * i;
  return value;
}

inline std::string little_endian_bytes(uint64_t value, int count) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(value >> 8 * i & 0xFF);
  return bytes;
}

}  // namespace tapewatch::detail
