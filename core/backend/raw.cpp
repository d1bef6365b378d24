#include "core/backend/raw.h"

#include "core/backend/accelerator.h"

namespace tapewatch::detail::raw {
namespace {

void copy_on_one_device(const TensorImpl& out, const TensorImpl& in) {
  if (out.dtype == in.dtype) {
    const Input input(in);
    return elementwise(kElementwiseKernel<functors::Identity>, out.dtype, out, &input);
  }
  const Dims strides = broadcast_strides(in.layout, out.sizes());
  out.backend().convert(out.sizes(), {out.data(), out.dtype, out.layout.strides.data()},
                        {in.data(), in.dtype, strides.data()});
  count_work(0, out.bytes() + in.distinct_bytes());
}

// Both are contiguous and alike.
void transfer(const TensorImpl& out, const TensorImpl& in) {
  const auto bytes = static_cast<size_t>(in.bytes());
  if (in.backend().device().is_cpu()) {
    out.backend().copy_from_host(out.data(), in.data(), bytes);
  } else if (out.backend().device().is_cpu()) {
    in.backend().copy_to_host(out.data(), in.data(), bytes);
  } else {
    as_accelerator(out.backend())->copy_from_peer(out.data(), *as_accelerator(in.backend()), in.data(), bytes);
  }
  count_work(0, in.bytes());
}

}  // namespace

void elementwise(ElementwiseKernel kernel, ScalarType dtype, const TensorImpl& out, const Input* inputs) {
  if (out.numel == 0) return;
  ElementwiseLayout layout{out.sizes(), out.contiguous ? nullptr : out.layout.strides.data(), {}};
  ElementwiseCall call{kernel, dtype, out.numel, out.data(), {}, 0, out.contiguous ? nullptr : &layout};
  Element numbers[kMaxElementwiseInputs];
  Dims strides[kMaxElementwiseInputs];
  int64_t bytes = out.bytes();
  for (int i = 0; i < kernel.arity; ++i) {
    const TensorImpl* tensor = inputs[i].tensor;
    if (tensor == nullptr) {
      numbers[i] = to_element(inputs[i].number, dtype);
      call.inputs[i] = numbers[i].bytes;
      call.numbers |= 1U << i;
      continue;
    }
    call.inputs[i] = tensor->data();
    if (tensor->contiguous && tensor->numel == out.numel) {
      bytes += tensor->bytes();
      continue;
    }
    strides[i] = broadcast_strides(tensor->layout, out.sizes());
    layout.input_strides[i] = strides[i].data();
    call.layout = &layout;
    bytes += tensor->distinct_bytes();
  }
  count_work(kernel.flops * out.numel, bytes);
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
