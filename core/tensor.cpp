// Tensor's accessors.
#include "core/tensor_impl.h"

namespace tapewatch {

using detail::checked;
using detail::fail;
using detail::Frame;

namespace {

int existing_dim(const detail::TensorImpl& tensor, int64_t dim) {
  if (tensor.rank() == 0) fail("the tensor has no dims, got dim {}", dim);
  return detail::wrap_dim(dim, tensor.rank());
}

}  // namespace

int64_t Tensor::dim(CallSite site) const { return checked(*this, "dim", site).rank(); }
int64_t Tensor::numel(CallSite site) const { return checked(*this, "numel", site).numel; }
IntArrayRef Tensor::sizes(CallSite site) const { return checked(*this, "sizes", site).sizes(); }
IntArrayRef Tensor::strides(CallSite site) const { return checked(*this, "strides", site).layout.strides; }
int64_t Tensor::storage_offset(CallSite site) const { return checked(*this, "storage_offset", site).layout.offset; }
int64_t Tensor::element_size(CallSite site) const { return detail::size_of(scalar_type(site)); }
bool Tensor::is_contiguous(CallSite site) const { return checked(*this, "is_contiguous", site).contiguous; }
bool Tensor::is_floating_point(CallSite site) const { return detail::is_floating(scalar_type(site)); }
ScalarType Tensor::scalar_type(CallSite site) const { return checked(*this, "scalar_type", site).dtype; }
Device Tensor::device(CallSite site) const { return checked(*this, "device", site).backend().device(); }

int64_t Tensor::size(int64_t dim, CallSite site) const {
  const Frame frame("size", site);
  return checked(*this).layout.sizes[existing_dim(*impl_, dim)];
}

int64_t Tensor::stride(int64_t dim, CallSite site) const {
  const Frame frame("stride", site);
  return checked(*this).layout.strides[existing_dim(*impl_, dim)];
}

void Tensor::check_access(ScalarType expected, size_t rank, CallSite site) const {
  const Frame frame("accessor", site);
  if (checked(*this).dtype != expected) fail("the tensor holds {}, not {}", impl_->dtype, expected);
  if (sizes().size() != rank) fail("the tensor has shape {}, not {} dims", sizes(), rank);
  if (!is_cpu()) fail("the tensor is on {}; call cpu() first", device());
}

int64_t Tensor::integer_item(int bytes, bool is_signed, CallSite site) const {
  const Frame frame("item", site);
  return item().to_integer(bytes, is_signed);
}

}  // namespace tapewatch
