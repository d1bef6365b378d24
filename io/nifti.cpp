// NIfTI-1 and NIfTI-2 in one file. nifti_clib interprets and makes the headers. Its functions for whole files are not
// used, because they replace NaN and missing voxels with zeros, and go by the file's name.
#include "io/formats.h"

#ifdef TAPEWATCH_WITH_NIFTI
#include <nifti2_io.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>

#include "core/backend/raw.h"
#include "io/gzip.h"

namespace tapewatch::detail {
namespace {

using Image = std::unique_ptr<nifti_image, void (*)(nifti_image*)>;

// The bytes after the header that say whether extensions follow.
constexpr int64_t kExtenderBytes = 4;

struct VoxelType {
  int code;
  char kind;
  int bytes, channels = 1;
};
constexpr VoxelType kVoxelTypes[] = {{DT_UINT8, 'u', 1},   {DT_INT8, 'i', 1},     {DT_UINT16, 'u', 2},
                                     {DT_INT16, 'i', 2},   {DT_UINT32, 'u', 4},   {DT_INT32, 'i', 4},
                                     {DT_UINT64, 'u', 8},  {DT_INT64, 'i', 8},    {DT_FLOAT32, 'f', 4},
                                     {DT_FLOAT64, 'f', 8}, {DT_RGB24, 'u', 1, 3}, {DT_RGBA32, 'u', 1, 4}};

// Reads the header after its first field, and stops at the first voxel. nifti_clib would print its own complaints, so
// they are checked first.
template <class Header>
Image read_header(Input& input, bool swapped, LoadBudget& budget) {
  constexpr bool kIsFirst = std::is_same_v<Header, nifti_1_header>;
  constexpr int64_t kBytes = sizeof(Header);
  Header header{};
  input.read(reinterpret_cast<char*>(&header) + sizeof header.sizeof_hdr, kBytes - sizeof header.sizeof_hdr,
             "the NIfTI header");
  if (swapped) swap_nifti_header(&header, kIsFirst ? 1 : 2);
  header.sizeof_hdr = kBytes;
  if (std::string_view(header.magic, 3) != (kIsFirst ? "n+1" : "n+2") || header.magic[3] != '\0')
    input.refuse("it is the header of a .hdr and .img pair, or is damaged; convert a pair to one .nii file");
  const auto rank = header.dim[0];
  if (rank < 1 || rank > 7 || std::any_of(header.dim + 1, header.dim + 1 + rank, [](int64_t size) { return size < 1; }))
    input.refuse("the NIfTI header is damaged: its dim is {}",
                 IntArrayRef(std::vector<int64_t>(header.dim, header.dim + 8)));
  stored_bytes(input, std::vector<int64_t>(header.dim + 1, header.dim + 1 + rank), *StoredType::find('u', 8, false),
               "the volume");
  if (std::ranges::count(kVoxelTypes, header.datatype, &VoxelType::code) == 0)
    input.refuse("its voxels have the type {} ({}), which is not supported", header.datatype,
                 nifti_datatype_string(header.datatype));
  if (std::isfinite(header.scl_slope) && header.scl_slope != 0 && !std::isfinite(header.scl_inter))
    input.refuse("the NIfTI header is damaged: it has a slope, and its intercept is {}", header.scl_inter);
  // An offset of 0 is wrong, but some programs write it.
  const auto offset = static_cast<double>(header.vox_offset == 0 ? kBytes + kExtenderBytes : header.vox_offset);
  if (!(offset >= kBytes && offset < 0x1p53)) input.refuse("the NIfTI header is damaged: its vox_offset is {}", offset);
  LoadBudget(budget).take(input, static_cast<int64_t>(offset));
  input.expect(static_cast<int64_t>(offset) - kBytes, "the header's extensions");
  for (auto left = static_cast<int64_t>(offset) - kBytes; left > 0;)
    left -= std::ssize(input.read_text(std::min<int64_t>(left, 1 << 16), "the header's extensions"));

  // These faults are mended as nibabel mends them.
  for (int axis = 1; axis <= 3; ++axis)
    header.pixdim[axis] = header.pixdim[axis] == 0 ? 1 : std::abs(header.pixdim[axis]);
  if (header.pixdim[0] != -1) header.pixdim[0] = 1;
  for (auto* const code : {&header.qform_code, &header.sform_code}) *code = *code > 0 && *code <= 5 ? *code : 0;
  nifti_image* image = nullptr;
  if constexpr (kIsFirst) {
    image = nifti_convert_n1hdr2nim(header, nullptr);
  } else {
    image = nifti_convert_n2hdr2nim(header, nullptr);
  }
  if (image == nullptr) input.refuse("the NIfTI header is damaged");
  return {image, nifti_image_free};
}

// The matrix from voxel indices to millimetres. Without one in the file, the volume is centred, and x is mirrored.
Tensor affine_of(const nifti_image& image) {
  nifti_dmat44 matrix = image.sform_code > 0 ? image.sto_xyz : image.qto_xyz;
  for (int axis = 0; axis < 3 && image.sform_code == 0 && image.qform_code == 0; ++axis) {
    const bool is_used = axis < image.ndim;
    matrix.m[axis][axis] = (axis == 0 ? -1 : 1) * (is_used ? image.pixdim[axis + 1] : 1);
    matrix.m[axis][3] = is_used ? -matrix.m[axis][axis] * static_cast<double>(image.dim[axis + 1] - 1) / 2 : 0;
  }
  Tensor affine = allocate(host_backend(), kFloat64, {4, 4});
  std::memcpy(impl(affine).data(), matrix.m, sizeof matrix.m);
  return affine;
}

Tensor scaled(const Input& input, const Tensor& voxels, StoredType type, const nifti_image& image, LoadBudget& budget) {
  const ScalarType dtype = type.bytes <= 2 || type.dtype == kFloat32 ? kFloat32 : kFloat64;
  if (dtype != voxels.dtype()) budget.take(input, voxels.numel(), size_of(dtype));
  Tensor result = dtype == voxels.dtype() ? voxels : raw::converted(impl(voxels), host_backend(), dtype);
  dispatch<Floats>(dtype, [&]<class T>(T) {
    for (T& value : std::span(reinterpret_cast<T*>(impl(result).data()), result.numel()))
      value = static_cast<T>(value * image.scl_slope + image.scl_inter);
  });
  return result;
}

Tensor with_dims_reversed(const Tensor& tensor) {
  Layout layout = impl(tensor).layout;
  std::ranges::reverse(layout.sizes);
  std::ranges::reverse(layout.strides);
  return alias(impl(tensor), layout);
}

// Some viewers read only the sform, and others only the qform, which cannot shear.
void set_affine(nifti_image& image, const Tensor& affine) {
  nifti_dmat44& matrix = image.sto_xyz;
  for (int i = 0; i < 4; ++i) matrix.m[i][i] = 1;
  if (affine.defined()) {
    if (affine.sizes() != IntArrayRef{4, 4}) fail("the affine must have shape [4, 4], got {}", affine.sizes());
    std::memcpy(matrix.m, impl(raw::converted(impl(affine), host_backend(), kFloat64)).data(), sizeof matrix.m);
  }
  nifti_dmat44_to_quatern(matrix, &image.quatern_b, &image.quatern_c, &image.quatern_d, &image.qoffset_x,
                          &image.qoffset_y, &image.qoffset_z, &image.dx, &image.dy, &image.dz, &image.qfac);
  const nifti_dmat44 rigid =
      nifti_quatern_to_dmat44(image.quatern_b, image.quatern_c, image.quatern_d, image.qoffset_x, image.qoffset_y,
                              image.qoffset_z, image.dx, image.dy, image.dz, image.qfac);
  image.sform_code = image.qform_code = NIFTI_XFORM_ALIGNED_ANAT;
  image.xyz_units = NIFTI_UNITS_MM;
  for (int i = 0; i < 16; ++i) {
    const double value = matrix.m[i / 4][i % 4];
    if (!std::isfinite(static_cast<float>(value)) || (i >= 12 && value != (i == 15 ? 1 : 0)))
      fail("the affine must be finite in float32, with a last row of 0, 0, 0, 1");
    if (!(std::abs(value - rigid.m[i / 4][i % 4]) <= 1e-4 * std::max({image.dx, image.dy, image.dz})))
      image.qform_code = NIFTI_XFORM_UNKNOWN;
  }
}

template <class Header>
std::string header_bytes(nifti_image& image, int (*convert)(const nifti_image*, Header*)) {
  image.nifti_type = std::is_same_v<Header, nifti_1_header> ? NIFTI_FTYPE_NIFTI1_1 : NIFTI_FTYPE_NIFTI2_1;
  image.iname_offset = sizeof(Header) + kExtenderBytes;
  Header header{};
  if (convert(&image, &header) != 0) fail("nifti_clib cannot make the header");
  // nifti_clib sets the first only with a qform, and leaves out the end of the magic string.
  header.pixdim[0] = image.qfac < 0 ? -1 : 1;
  if constexpr (std::is_same_v<Header, nifti_2_header>)
    std::memcpy(header.magic, "n+2\0\r\n\032\n", sizeof header.magic);
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + std::string(kExtenderBytes, '\0');
}

}  // namespace

Contents read_nifti(Input& input) {
  int32_t size = 0;
  input.read(&size, sizeof size, "the NIfTI header");
  const bool swapped = size > 0xFFFF;
  if (swapped) nifti_swap_4bytes(1, &size);
  LoadBudget budget;
  const Image image = size == sizeof(nifti_1_header) ? read_header<nifti_1_header>(input, swapped, budget)
                                                     : read_header<nifti_2_header>(input, swapped, budget);
  const VoxelType& voxel = *std::ranges::find(kVoxelTypes, image->datatype, &VoxelType::code);
  const StoredType type = *StoredType::find(voxel.kind, voxel.bytes, swapped);
  std::vector<int64_t> shape(image->dim + 1, image->dim + 1 + image->ndim);
  if (voxel.channels > 1) shape.insert(shape.begin(), voxel.channels);
  input.expect(stored_bytes(input, shape, type, "the volume"), "the volume");
  Tensor data = read_column_major(input, type, type.dtype, shape, budget);
  if (voxel.channels > 1) {
    Layout layout = impl(data).layout;
    for (Dims* dims : {&layout.sizes, &layout.strides}) std::rotate(dims->begin(), dims->begin() + 1, dims->end());
    data = raw::clone(impl(alias(impl(data), layout)));
  } else if (image->scl_slope != 0 && (image->scl_slope != 1 || image->scl_inter != 0)) {
    data = scaled(input, data, type, *image, budget);
  }
  return {{{"data", data}, {"affine", affine_of(*image)}}, "data"};
}

void write_nifti(const std::string& path, const Tensor& data, const Tensor& affine, bool is_compressed) {
  if (data.dim() < 1 || data.dim() > 7 || data.numel() == 0)
    fail("a NIfTI volume has 1 to 7 dims and is not empty, got shape {}", data.sizes());
  const ScalarType dtype = data.dtype() == kBool ? kUInt8 : compute_type(data.dtype());
  const VoxelType& voxel = *std::ranges::find_if(kVoxelTypes, [&](const VoxelType& type) {
    return type.bytes == size_of(dtype) && StoredType::find(type.kind, type.bytes, false)->dtype == dtype &&
           (type.kind != 'u' || dtype == kUInt8);
  });
  int64_t dims[8] = {data.dim(), 1, 1, 1, 1, 1, 1, 1};
  std::ranges::copy(data.sizes(), dims + 1);
  const Image image(nifti_make_new_nim(dims, voxel.code, 0), nifti_image_free);
  if (image == nullptr) fail("nifti_clib cannot make the header");
  set_affine(*image, affine);
  // More programs read the first version, whose sizes have 16 bits.
  const std::string header = std::ranges::max(dims) <= INT16_MAX ? header_bytes(*image, nifti_convert_nim2n1hdr)
                                                                 : header_bytes(*image, nifti_convert_nim2n2hdr);
  const HostBytes voxels(raw::converted(impl(with_dims_reversed(data)), host_backend(), dtype));
  (is_compressed ? write_gzip_file : write_file)(path, {header, voxels.view()});
}

}  // namespace tapewatch::detail
#else
namespace tapewatch::detail {

Contents read_nifti(Input& /*input*/) { fail_without("NIfTI", "nifti_clib", "libnifti2-dev"); }
void write_nifti(const std::string& /*path*/, const Tensor& /*data*/, const Tensor& /*affine*/,
                 bool /*is_compressed*/) {
  fail_without("NIfTI", "nifti_clib", "libnifti2-dev");
}

}  // namespace tapewatch::detail
#endif
