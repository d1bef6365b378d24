// What most tests use: plain copies of tensors, and comparisons that say where they fail.
#pragma once

#include <tapewatch/tapewatch.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

namespace tw = tapewatch;

namespace testing {

using tw::Tensor;
using Tensors = std::vector<Tensor>;
using Index = std::vector<int64_t>;
using Values = std::vector<double>;

// A row-major array for reference results, which uses no library code.
struct Array {
  static Array generate(const Index& sizes, const std::function<double(const Index&)>& element);
  // Broadcasts: leading entries of `index` are ignored, and so are those of dims of size 1.
  double at(const Index& index) const;

  Index sizes;
  Values values;
};

void for_each_index(const Index& sizes, const std::function<void(const Index&)>& visit);

// Copies a tensor by following its strides, without using any kernel.
Array to_array(const Tensor& tensor);
Tensor to_tensor(const Array& array, tw::TensorOptions options = tw::kFloat64);

struct Verdict {
  explicit operator bool() const { return problem.empty(); }
  friend std::ostream& operator<<(std::ostream& out, const Verdict& verdict) { return out << verdict.problem; }
  std::string problem;
};

// |actual - expected| <= tolerance * (1 + |expected|). NaN matches only NaN, and an infinity only itself.
Verdict matches(const Tensor& actual, const Array& expected, double tolerance = 0);
inline Verdict matches(const Tensor& actual, const Tensor& expected, double tolerance = 0) {
  return matches(actual, to_array(expected), tolerance);
}
// Like matches(), but compares the values in row-major order and ignores the shape.
Verdict holds(const Tensor& actual, const Values& expected, double tolerance = 0);

Verdict mentions(const std::string& text, const std::string& part);

// Checks that `action` throws an Error with `cause` in its message, and with `site` in both the message and site().
Verdict fails_at(const std::function<void()>& action, const std::string& cause, tw::CallSite site);

// Random integers from -3 to 3 in float64, so that sums are exact in any order.
inline Tensor whole_numbers(const Index& sizes) { return tw::rand(sizes, tw::kFloat64).mul_(7).floor_().sub_(3); }

// A float64 leaf.
Tensor leaf(const Values& values, const Index& sizes = {-1});

inline constexpr tw::GradcheckOptions kStrict = {.eps = 1e-6, .atol = 1e-7, .rtol = 1e-6};

// Runs gradcheck and gradgradcheck with kStrict.
Verdict differentiates(const tw::GradcheckFunction& function, const Tensors& inputs);

// The bytes that the kernel calls of `action` report reading and writing. Unlike a time, this is deterministic.
uint64_t bytes_touched(const std::function<void()>& action);

}  // namespace testing

// Checks that the expression throws an Error that mentions `cause` and names this line.
#define FAILS(cause, ...) ::testing::fails_at([&] { static_cast<void>(__VA_ARGS__); }, cause, tw::CallSite::here())
