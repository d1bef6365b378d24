#include <algorithm>

#include "core/raw.h"
#include "io/npy_header.h"
#include "tapewatch/error.h"
#include "tapewatch/io.h"

namespace tapewatch {

using namespace detail;

namespace {

// Before anything is allocated for it.
void check_size(const InputFile& file, const NpyHeader& header) {
  const IntArrayRef shape = header.shape;
  if (shape.size() > kMaxRank)
    file.refuse("the array has {} dims, and a tensor has at most {}", shape.size(), kMaxRank);
  int64_t numel = 0;
  try {
    numel = checked_numel(shape);
  } catch (const Error&) {
    file.refuse("the .npy header is damaged: the size of shape {} overflows", shape);
  }
  const int64_t bytes = numel * header.type.bytes;
  file.expect(bytes, "the data");
  if (file.remaining() > bytes) {
    file.refuse(
        "{} bytes follow the array of shape {}: the header is damaged, or several arrays were saved in one file",
        file.remaining() - bytes, shape);
  }
}

}  // namespace

Tensor load_tensor(const Path& path, CallSite site) {
  const Frame frame("load_tensor", site);
  InputFile file(path.string());
  NpyHeader header = read_npy_header(file);
  check_size(file, header);
  if (header.fortran_order) std::ranges::reverse(header.shape);
  Tensor stored = allocate(host_backend(), header.type.dtype, header.shape);
  read_elements(file, header.type, impl(stored));
  if (!header.fortran_order) return stored;
  Layout layout = impl(stored).layout;
  std::ranges::reverse(layout.sizes);
  std::ranges::reverse(layout.strides);
  return raw::clone(impl(alias(impl(stored), layout)));
}

void save_tensor(const Tensor& tensor, const Path& path, CallSite site) {
  const Frame frame("save_tensor", site);
  const TensorImpl& given = checked(tensor);
  for (const char* ending : {".npz", ".safetensors", ".ply", ".pt", ".pth"}) {
    if (path.string().ends_with(ending))
      fail("it writes the .npy format, but the name \"{}\" promises another", printable(path.string()));
  }
  const Tensor host = given.contiguous && tensor.is_cpu() ? tensor : raw::converted(given, host_backend(), given.dtype);
  const std::string_view data(reinterpret_cast<const char*>(impl(host).data()), static_cast<size_t>(given.bytes()));
  write_file(path.string(), {npy_header_for(given.dtype, given.sizes()), data});
}

}  // namespace tapewatch
