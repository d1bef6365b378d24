#include "tests/support/checks.h"

#include <cmath>
#include <numeric>

#include "core/dtype.h"
#include "tests/support/costs.h"

namespace testing {

using tw::detail::to_text;

void for_each_index(const Index& sizes, const std::function<void(const Index&)>& visit) {
  Index index(sizes.size());
  for (int64_t left = std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); left > 0; --left) {
    visit(index);
    for (size_t d = sizes.size(); d-- > 0 && ++index[d] == sizes[d];) index[d] = 0;
  }
}

Array Array::generate(const Index& sizes, const std::function<double(const Index&)>& element) {
  Array array{sizes, {}};
  for_each_index(sizes, [&](const Index& index) { array.values.push_back(element(index)); });
  return array;
}

double Array::at(const Index& index) const {
  int64_t position = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    position = position * sizes[d] + (sizes[d] == 1 ? 0 : index[index.size() - sizes.size() + d]);
  }
  return values.at(position);
}

Array to_array(const Tensor& tensor) {
  const Tensor host = tensor.detach().cpu();
  const tw::IntArrayRef strides = host.strides();
  return tw::detail::dispatch<tw::detail::AllTypes>(host.dtype(), [&]<class T>(T) {
    const T* data = host.data_ptr<T>();
    return Array::generate(host.sizes().vec(), [&](const Index& index) {
      return static_cast<double>(data[std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0})]);
    });
  });
}

Tensor to_tensor(const Array& array, tw::TensorOptions options) {
  const Tensor host = tw::empty(array.sizes, options.dtype());
  tw::detail::dispatch<tw::detail::AllTypes>(host.dtype(), [&]<class T>(T) {
    T* next = host.data_ptr<T>();
    for (const double value : array.values) *next++ = static_cast<T>(value);
  });
  return host.to(options.device());
}

Verdict matches(const Tensor& actual, const Array& expected, double tolerance) {
  if (!actual.defined()) return {"the tensor is undefined"};
  const Array got = to_array(actual);
  if (got.sizes != expected.sizes)
    return {fmt::format("shape {}, expected {}", to_text(got.sizes), to_text(expected.sizes))};
  for (size_t i = 0; i < got.values.size(); ++i) {
    const double value = got.values[i], wanted = expected.values[i];
    if (value == wanted || (std::isnan(value) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(value - wanted) <= tolerance * (1 + std::abs(wanted))) continue;
    return {fmt::format("element {} of shape {} is {}, expected {}", i, to_text(got.sizes), value, wanted)};
  }
  return {};
}

Verdict holds(const Tensor& actual, const Values& expected, double tolerance) {
  if (!actual.defined()) return {"the tensor is undefined"};
  if (actual.numel() != std::ssize(expected))
    return {fmt::format("{} elements, expected {}", actual.numel(), expected.size())};
  return matches(actual, Array{actual.sizes().vec(), expected}, tolerance);
}

Verdict mentions(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return {};
  return {fmt::format("\"{}\" is not in: {}", part, text)};
}

Verdict fails_at(const std::function<void()>& action, const std::string& cause, tw::CallSite site) {
  try {
    action();
  } catch (const tw::Error& error) {
    if (to_text(error.site()) != to_text(site))
      return {fmt::format("expected the site {} in: {}", to_text(site), error.what())};
    const Verdict has_site = mentions(error.what(), to_text(site));
    return has_site ? mentions(error.what(), cause) : has_site;
  }
  return {fmt::format("nothing was thrown at {}", to_text(site))};
}

Tensor leaf(const Values& values, const Index& sizes) {
  return to_tensor({{std::ssize(values)}, values}).view(sizes).detach().requires_grad_();
}

Verdict differentiates(const tw::GradcheckFunction& function, const Tensors& inputs) {
  for (const tw::GradcheckResult& result :
       {tw::gradcheck(function, inputs, kStrict), tw::gradgradcheck(function, inputs, kStrict)}) {
    if (!result) return {result.message};
  }
  return {};
}

uint64_t bytes_touched(const std::function<void()>& action) { return static_cast<uint64_t>(cost_of(action).touched); }

}  // namespace testing
