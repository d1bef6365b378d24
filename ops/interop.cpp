// The compiled part of the adapters in tapewatch/interop.h, which share tensors with other libraries.
#include "tapewatch/interop.h"

#include <fmt/format.h>

#include <cmath>

#include "autograd/shared_memory.h"
#include "core/backend/raw.h"

namespace tapewatch::detail {

void* host_data(const char* op, const Tensor& tensor, ScalarType dtype, Wanted form, bool may_write, CallSite site) {
  const Frame frame(op, site);
  const TensorImpl& given = checked(tensor);
  if (!tensor.is_cpu()) fail("the tensor is on {}; call cpu() first", tensor.device());
  if (given.dtype != dtype) fail("the tensor holds {}, not {}", given.dtype, dtype);
  if (form == Wanted::Contiguous && !given.contiguous)
    fail("shape {} with strides {} is not contiguous; call contiguous() first", given.sizes(), tensor.strides());
  if (form == Wanted::Vector && given.rank() != 1) fail("needs 1 dim, got shape {}", given.sizes());
  if (form == Wanted::Matrix && given.rank() > 2) fail("needs at most 2 dims, got shape {}", given.sizes());
  if (may_write && given.storage->has(Storage::kReadOnly))
    fail("the tensor was made from const data; ask for const elements, or clone() it first");
  hand_out(given, may_write ? Access::LastingWrite : Access::Read);
  return given.data();
}

Tensor exported(const char* op, const Tensor& tensor, CallSite site) {
  const Frame frame(op, site);
  const TensorImpl& given = checked(tensor);
  const bool is_read_only = given.storage->has(Storage::kReadOnly);
  hand_out(given, is_read_only ? Access::Read : Access::LastingWrite);
  return is_read_only ? raw::clone(given) : tensor.detach();
}

Tensor on_memory(Memory memory, Tensor tensor) {
  if (memory == Memory::BorrowedAsConst) impl(tensor).storage->set(Storage::kReadOnly);
  if (memory == Memory::TakenOver) impl(tensor).storage->set_shared(false);
  return tensor;
}

void refuse(const char* op, const std::string& cause, CallSite site) {
  const Frame frame(op, site);
  throw_error(cause);
}

std::string difference_between(const Tensor& actual, const Tensor& expected, double rtol, double atol) {
  if (!actual.defined() || !expected.defined())
    return fmt::format("the {} tensor is undefined", actual.defined() ? "expected" : "actual");
  if (actual.sizes() != expected.sizes())
    return fmt::format("the shape is {}, not {}", to_text(actual.sizes()), to_text(expected.sizes()));
  const Tensor ours = raw::converted(impl(actual), host_backend(), kFloat64),
               theirs = raw::converted(impl(expected), host_backend(), kFloat64);
  const double *a = ours.data_ptr<double>(), *b = theirs.data_ptr<double>();
  int64_t failed = 0, worst = 0;
  double largest = -1;
  for (int64_t i = 0; i < ours.numel(); ++i) {
    const double gap = std::abs(a[i] - b[i]);
    if (a[i] == b[i] || (std::isfinite(gap) && gap <= atol + rtol * std::abs(b[i]))) continue;
    ++failed;
    if (const double size = std::isnan(gap) ? HUGE_VAL : gap; size > largest)
      std::tie(largest, worst) = std::pair(size, i);
  }
  if (failed == 0) return "";
  Dims index = actual.sizes();
  int64_t rest = worst;
  for (int d = index.size() - 1; d >= 0; --d) index[d] = std::exchange(rest, rest / index[d]) % index[d];
  return fmt::format("{} of {} elements differ, most at {}: {} is not {}", failed, ours.numel(), to_text(index),
                     a[worst], b[worst]);
}

}  // namespace tapewatch::detail
