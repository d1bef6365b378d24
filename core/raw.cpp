#include "core/raw.h"

namespace tapewatch::detail::raw {
namespace {

void copy_on_one_device(const TensorImpl& out, const TensorImpl& in) {
  if (out.dtype == in.dtype) {
    const Input input(in);
    return map(kMapKernel<functors::Identity>, 0, out.dtype, out, &input, 1);
  }
  const Dims strides = broadcast_strides(in.layout, out.sizes());
  out.backend().convert(out.sizes(), {out.data(), out.dtype, out.layout.strides.data()},
                        {in.data(), in.dtype, strides.data()});
  count_work(0, out.bytes() + in.bytes());
}

// Both are contiguous and alike.
void transfer(const TensorImpl& out, const TensorImpl& in) {
  const auto bytes = static_cast<size_t>(in.bytes());
  if (in.backend().device().is_cpu()) {
    out.backend().copy_from_host(out.data(), in.data(), bytes);
  } else if (out.backend().device().is_cpu()) {
    in.backend().copy_to_host(out.data(), in.data(), bytes);
  } else {
    return transfer(out, impl(converted(in, host_backend(), in.dtype)));
  }
  count_work(0, in.bytes());
}

}  // namespace

void map(MapKernel kernel, int flops, ScalarType dtype, const TensorImpl& out, const Input* inputs, int count) {
  if (out.numel == 0) return;
  MapCall call;
  call.kernel = kernel;
  call.dtype = dtype;
  call.sizes = out.sizes();
  call.numel = out.numel;
  call.out = out.data();
  call.out_strides = out.contiguous ? nullptr : out.layout.strides.data();
  call.input_count = count;
  int64_t strides[kMaxMapInputs][kMaxRank];
  int64_t bytes = out.bytes();
  for (int i = 0; i < count; ++i) {
    MapInput& input = call.inputs[i];
    const TensorImpl* tensor = inputs[i].tensor;
    input.strides = nullptr;
    if (tensor == nullptr) {
      input.data = nullptr;
      input.constant = to_element(inputs[i].number, dtype);
      continue;
    }
    input.data = tensor->data();
    if (tensor->contiguous && tensor->numel == out.numel) [[likely]] {
      bytes += tensor->bytes();
      continue;
    }
    const Dims broadcast = broadcast_strides(tensor->layout, out.sizes());
    std::copy(broadcast.begin(), broadcast.end(), strides[i]);
    input.strides = strides[i];
    bytes += std::min(tensor->numel, tensor->layout.span()) * size_of(tensor->dtype);
  }
  count_work(flops * out.numel, bytes);
  out.backend().map(call);
}

void copy(const TensorImpl& out, const TensorImpl& in) {
  if (out.numel == 0) return;
  if (&out.backend() == &in.backend()) return copy_on_one_device(out, in);
  const Tensor packed = in.contiguous ? Tensor() : clone(in);
  const TensorImpl& source = in.contiguous ? in : impl(packed);
  if (out.contiguous && out.dtype == in.dtype && out.numel == in.numel) return transfer(out, source);
  const Tensor arrived = allocate(out.backend(), in.dtype, in.sizes());
  transfer(impl(arrived), source);
  copy_on_one_device(out, impl(arrived));
}

Tensor converted(const TensorImpl& in, Backend& backend, ScalarType dtype) {
  Tensor out = allocate(backend, dtype, in.sizes());
  copy(impl(out), in);
  return out;
}

Tensor full(Backend& backend, ScalarType dtype, IntArrayRef sizes, Scalar value) {
  Tensor out = allocate(backend, dtype, sizes);
  fill(out, value);
  return out;
}

}  // namespace tapewatch::detail::raw
