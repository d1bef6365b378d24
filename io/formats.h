// The readers and writers of the tensor file formats, and what they share.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "core/tensor_impl.h"
#include "io/file.h"
#include "tapewatch/io.h"

namespace tapewatch::detail {

// A `kind` for bfloat16, for which NumPy has no letter.
inline constexpr char kBrainFloat = '\x01';

// An element type as a file stores it.
struct StoredType {
  // `kind` is NumPy's b, i, u or f, or kBrainFloat for bfloat16.
  static std::optional<StoredType> find(char kind, int bytes, bool swapped);

  ScalarType loaded_as(const LoadOptions& options) const {
    return options.keep_16bit_floats ? dtype : compute_type(dtype);
  }

  char kind;
  int bytes;
  bool swapped;      // the byte order is not this machine's
  ScalarType dtype;  // the narrowest tensor dtype that holds every value
};

// Reads and widens the elements of `out`, a contiguous host tensor of a dtype from `type.loaded_as`.
void read_elements(Input& file, StoredType type, const TensorImpl& out);

// Limits the memory that one file may unpack to: the machine's RAM, or TAPEWATCH_LOAD_LIMIT bytes. Linux overcommits,
// so a larger allocation would succeed and the process would be killed while filling it.
class LoadBudget {
 public:
  LoadBudget();
  // Counts `count` elements against the limit, and throws if they exceed it.
  void take(const Input& input, int64_t count, int64_t bytes_each = 1);

 private:
  int64_t limit_, taken_ = 0;
};

using NamedTensors = std::map<std::string, Tensor>;

// The free-form strings that a safetensors header has under kMetadataKey.
using Metadata = std::map<std::string, std::string>;
inline constexpr const char* kMetadataKey = "__metadata__";
inline constexpr int64_t kLongestSafetensorsHeader = 100'000'000;  // the format's own limit

// Called with a safetensors file's metadata before its arrays are read. Other formats do not call it.
using MetadataCheck = std::function<void(const Metadata&)>;

inline constexpr const char* kFormats = "a known format (.npy, .npz, .safetensors, .ply, NIfTI, PNG, torch.save)";
// The name of a file's only array.
inline constexpr const char* kUnnamed = "arr_0";

struct Contents {
  NamedTensors tensors;
  std::optional<std::string> main{};  // the array that load_tensor gives although there are others
};

class ZipReader;

// Each reader expects its input at the first byte. read_any detects the format from the first bytes.
Contents read_any(SeekableInput& file, const LoadOptions& options, const MetadataCheck& check = nullptr);
Tensor read_npy(Input& input, const LoadOptions& options);
NamedTensors read_npz(const Input& file, ZipReader& archive, const LoadOptions& options);
NamedTensors read_safetensors(Input& input, const LoadOptions& options, const MetadataCheck& check);
Contents read_ply(Input& input);
Contents read_nifti(Input& input);
Tensor read_png(Input& input);
Tensor read_table(Input& input, const LoadOptions& options);

// Reads an array whose first dim changes fastest into a contiguous tensor.
Tensor read_column_major(Input& input, StoredType type, ScalarType dtype, IntArrayRef shape, LoadBudget& budget);

// Whether the bytes begin with the size of a NIfTI header, in either byte order.
bool starts_like_nifti(std::string_view start);

// For a build that lacks an optional library.
[[noreturn]] void fail_without(const char* format, const char* library, const char* package);

// Writers replace their file only once the new one is complete, and copy device tensors to the host one at a time.
void write_nifti(const std::string& path, const Tensor& data, const Tensor& affine, bool is_compressed);
void write_png(const std::string& path, const Tensor& image);
void write_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});
void write_safetensors(const std::function<void(std::string_view)>& append, const NamedTensors& tensors,
                       const Metadata& metadata);

// A tensor's elements on the host, in row-major order. Copies them only if necessary.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor);
  std::string_view view() const {
    return {reinterpret_cast<const char*>(impl(tensor_).data()), static_cast<size_t>(impl(tensor_).bytes())};
  }

 private:
  Tensor tensor_;
};

// The header of a .npy file of version 1.0, for a C-order array in this machine's byte order.
std::string npy_header_for(ScalarType dtype, IntArrayRef shape);

// The size of an array in the file. Throws if no tensor can have the shape. `what` names the array in the message.
int64_t stored_bytes(const Input& input, IntArrayRef shape, StoredType type, const std::string& what);

// Quotes, escapes and shortens an untrusted name for a message.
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
