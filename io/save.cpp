// save_tensor and save_tensors, which choose the format, and the writers of .npy, .npz and safetensors files.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/backend/raw.h"
#include "io/formats.h"
#include "io/json_outline.h"
#include "io/zip.h"
#include "tapewatch/io.h"

namespace tapewatch {
namespace detail {
namespace {

// NumPy has no bfloat16, and float32 holds all of its values.
Tensor for_numpy(const Tensor& tensor) {
  return tensor.dtype() == kBFloat16 ? raw::converted(impl(tensor), host_backend(), kFloat32) : tensor;
}

// .npz and safetensors store names as UTF-8, and NumPy cuts a name at a NUL.
void check_entries(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("the tensor {} is undefined", quoted_name(name));
    const nlohmann::json text = name;
    using Handler = nlohmann::json::error_handler_t;
    const bool is_valid = text.dump(-1, ' ', false, Handler::ignore) == text.dump(-1, ' ', false, Handler::replace);
    if (!is_valid || name.find('\0') != std::string::npos)
      fail("the name {} is not valid UTF-8 text", quoted_name(name));
  }
}

void write_npy(const std::string& path, const Tensor& given) {
  const Tensor tensor = for_numpy(given);
  write_file(path, {npy_header_for(tensor.dtype(), tensor.sizes()), HostBytes(tensor).view()});
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  check_entries(tensors);
  ZipWriter archive(path);
  for (const auto& [name, given] : tensors) {
    const Tensor tensor = for_numpy(given);
    if (name.starts_with("__MACOSX/")) fail("the name {} would be skipped when the file is read", quoted_name(name));
    archive.add(name + ".npy", {npy_header_for(tensor.dtype(), tensor.sizes()), HostBytes(tensor).view()});
  }
  archive.commit();
}

bool has_ending(const Path& path, std::string_view ending) {
  std::string lower = path.string();
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
  return lower.ends_with(ending);
}

bool names_nifti(const Path& path) { return has_ending(path, ".nii") || has_ending(path, ".nii.gz"); }

}  // namespace

HostBytes::HostBytes(const Tensor& tensor)
    : tensor_(impl(tensor).contiguous && tensor.is_cpu()
                  ? tensor
                  : raw::converted(impl(tensor), host_backend(), tensor.dtype())) {}

void write_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  OutputFile file(path);
  write_safetensors([&](std::string_view bytes) { file.append(bytes); }, tensors, metadata);
  file.commit();
}

void write_safetensors(const std::function<void(std::string_view)>& append, const NamedTensors& tensors,
                       const Metadata& metadata) {
  static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

  check_entries(tensors);
  if (tensors.contains(kMetadataKey)) fail("the format keeps the name \"{}\" for itself", kMetadataKey);
  // The widest elements first, so that each array is aligned for a reader that maps the file.
  std::vector<const NamedTensors::value_type*> entries;
  for (const auto& entry : tensors) entries.push_back(&entry);
  std::ranges::stable_sort(entries, std::greater(), [](const auto* entry) { return entry->second.element_size(); });

  nlohmann::json table = nlohmann::json::object();
  if (!metadata.empty()) table[kMetadataKey] = metadata;
  int64_t end = 0;
  for (const auto* entry : entries) {
    const TensorImpl& tensor = impl(entry->second);
    const int64_t begin = std::exchange(end, end + tensor.bytes());
    table[entry->first] = {{"dtype", traits_of(tensor.dtype).safetensors_name},
                           {"shape", std::vector<int64_t>(tensor.sizes().begin(), tensor.sizes().end())},
                           {"data_offsets", {begin, end}}};
  }
  std::string header = table.dump();
  header.append(-header.size() % 8, ' ');
  if (std::ssize(header) > kLongestSafetensorsHeader)
    fail("the names take {} bytes, and the format's limit is {}", header.size(), kLongestSafetensorsHeader);
  if (outline_of_json(header).values > JsonOutline::kMostValues)
    fail("{} tensors are too many for one file", tensors.size());

  append(little_endian_bytes(header.size(), 8) + header);
  for (const auto* entry : entries) append(HostBytes(entry->second).view());
}

}  // namespace detail

using namespace detail;

void qualified::save_tensor(const Tensor& tensor, const Path& path, CallSite site) {
  const Frame frame("save_tensor", site);
  checked(tensor);
  if (has_ending(path, ".png")) return write_png(path.string(), tensor);
  if (names_nifti(path)) return write_nifti(path.string(), tensor, {}, has_ending(path, ".gz"));
  for (const char* ending : {".npz", ".safetensors", ".ply", ".pt", ".pth", ".csv", ".tsv", ".txt", ".xyz"}) {
    if (has_ending(path, ending))
      fail("it writes .npy, PNG and NIfTI, but the name \"{}\" promises another; see save_tensors()",
           printable(path.string()));
  }
  write_npy(path.string(), tensor);
}

void qualified::save_tensors(const StateDict& tensors, const Path& path, CallSite site) {
  const Frame frame("save_tensors", site);
  if (has_ending(path, ".npz")) return write_npz(path.string(), tensors);
  if (has_ending(path, ".safetensors")) return write_safetensors(path.string(), tensors);
  if (!names_nifti(path))
    fail("the name \"{}\" must end in .safetensors or .npz, or in .nii or .nii.gz", printable(path.string()));
  if (tensors.size() != 2 || !tensors.contains("data") || !tensors.contains("affine"))
    fail(R"(a NIfTI file holds exactly two tensors, named "data" and "affine")");
  check_entries(tensors);
  write_nifti(path.string(), tensors.at("data"), tensors.at("affine"), has_ending(path, ".gz"));
}

}  // namespace tapewatch
