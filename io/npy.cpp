// NumPy's formats: .npy, and .npz, which is a zip archive of those.
#include <algorithm>

#include "core/backend/raw.h"
#include "io/npy_header.h"
#include "io/readers.h"
#include "io/zip.h"

namespace tapewatch {

using namespace detail;

Tensor detail::read_npy(Input& input, LoadBudget& budget) {
  NpyHeader header = read_npy_header(input);
  const int64_t bytes = stored_bytes(input, header.shape, header.type, "the array");
  input.expect(bytes, "the data");
  if (input.remaining() > bytes) {
    input.refuse(
        "{} bytes follow the array of shape {}: the header is damaged, or several arrays were saved in one file",
        input.remaining() - bytes, IntArrayRef(header.shape));
  }
  budget.take(input, checked_numel(header.shape), size_of(header.type.dtype));
  if (header.fortran_order) {
    LoadBudget(budget).take(input, checked_numel(header.shape), size_of(header.type.dtype));  // for a moment
    std::ranges::reverse(header.shape);
  }
  Tensor stored = allocate(host_backend(), header.type.dtype, header.shape);
  read_elements(input, header.type, impl(stored));
  if (!header.fortran_order) return stored;
  Layout layout = impl(stored).layout;
  std::ranges::reverse(layout.sizes);
  std::ranges::reverse(layout.strides);
  return raw::clone(impl(alias(impl(stored), layout)));
}

NamedTensors detail::read_npz(InputFile& file) {
  constexpr std::string_view kEnding = ".npy";
  std::vector<ZipEntry> entries = list_zip(file);
  // What tools add when people repack an archive.
  std::erase_if(entries, [](const ZipEntry& entry) {
    return entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/") || entry.name.ends_with(".DS_Store");
  });
  LoadBudget unpacked, widened;
  for (const ZipEntry& entry : entries) {
    unpacked.take(file, entry.bytes);
    if (entry.name.ends_with("data.pkl"))
      file.refuse(
          "it is a zip archive from torch.save, which holds a pickle; save it with safetensors.torch.save_file");
    if (!entry.name.ends_with(kEnding))
      file.refuse("it is a zip archive, but {} in it is not a .npy file", quoted_name(entry.name));
  }
  NamedTensors tensors;
  for (const ZipEntry& entry : entries) {
    Tensor& tensor = tensors[entry.name.substr(0, entry.name.size() - kEnding.size())];
    if (tensor.defined()) file.refuse("it holds {} twice", quoted_name(entry.name));
    tensor = read_npy(*open_member(file, entry), widened);
  }
  return tensors;
}

}  // namespace tapewatch
