// One record per op. records_test.cpp runs each against its reference, on every layout, dtype, instruction set and
// back end; checks its gradients to second order; and checks its errors.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "tests/support/checks.h"

namespace testing {

using Arrays = std::vector<Array>;
using Op = std::function<Tensor(const Tensors&)>;
using Reference = std::function<Array(const Arrays&)>;

// An input. Its values differ from one another and from whole numbers, so that no kink is sampled.
struct Sample {
  Index sizes;
  double low = -2, high = 2;
  bool is_mask = false;
  bool is_optional = false;
};

struct Case {
  std::vector<Sample> inputs;
  Op run;
  Reference reference;
  Op in_place = nullptr;  // writes the same result into the first input
};

struct ErrorCase {
  std::function<Verdict()> check;
};

enum Traits : unsigned {
  kFloats = 0,
  kIntegersToo = 1,  // it also takes int32 and int64, and the reference holds for them
  kNoGradient = 2,
  kGivesBool = 4 | kNoGradient,
};

struct Record {
  std::string name;
  std::vector<Case> cases;  // at least one with an empty input
  std::vector<ErrorCase> errors;
  unsigned traits = kFloats;
};
using Records = std::vector<Record>;

Records unary_records();
Records binary_records();
Records shape_records();
Records creation_records();
Records reduction_records();
Records matmul_records();
Records indexing_records();
Records statistics_records();
Records linalg_records();
Records conv_pool_records();
Records training_records();
Records graph_records();
Records point_records();
Records rearranging_records();
Records scan_records();
Records distance_records();
Records distribution_records();
Records sampling_records();
Records attention_records();
Records einsum_records();
Records factorisation_records();

// The reference of an elementwise op.
Reference broadcast(const std::function<double(const Values&)>& element);

struct ConvOptions {
  Index stride = {1, 1, 1}, padding = {0, 0, 0}, dilation = {1, 1, 1};
  int64_t groups = 1;
};

struct ConvGeometry {
  Index input, filter;
  ConvOptions options{};
};
std::ostream& operator<<(std::ostream& out, const ConvGeometry& geometry);
ConvGeometry draw_convolution(std::mt19937& random);
// `usual` keeps to the filters and strides of real networks.
ConvGeometry draw_depthwise(std::mt19937& random, bool usual);

// The plain sums in float64, for an input, a weight and a bias, and for an output gradient of whole numbers.
struct ConvResults {
  Tensor seed;
  Array output, input_gradient, weight_gradient;
};
ConvResults convolve_plainly(const ConvGeometry& geometry, const Tensors& operands);

// Calls `visit(x, w, y)` with the flat positions of each term y += x * w. Returns the shape of y.
Index for_each_conv_term(const Index& x, const Index& w, const ConvOptions& options,
                         const std::function<void(int64_t, int64_t, int64_t)>& visit);

}  // namespace testing

#define RUN(...) [=]([[maybe_unused]] const ::testing::Tensors& x) -> tw::Tensor { return __VA_ARGS__; }
#define ERROR(cause, ...)                     \
  ::testing::ErrorCase {                      \
    [=] { return FAILS(cause, __VA_ARGS__); } \
  }
