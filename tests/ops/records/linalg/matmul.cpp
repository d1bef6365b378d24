// Records of the matrix products, linear and conv3d.
#include "tests/ops/records/record.h"

namespace testing {
namespace {

// The reference matmul. `sizes` is the result's shape when 1D operands are treated as matrices.
Array multiply(Array a, Array b, const Index& sizes) {
  if (a.sizes.size() == 1) a.sizes.insert(a.sizes.begin(), 1);
  if (b.sizes.size() == 1) b.sizes.push_back(1);
  return Array::generate(sizes, [&](const Index& index) {
    Index left = index, right = index;
    double sum = 0;
    for (int64_t k = 0; k < a.sizes.back(); ++k) {
      left.back() = right[right.size() - 2] = k;
      sum += a.at(left) * b.at(right);
    }
    return sum;
  });
}

Case product(const Index& a, const Index& b, const Op& run, const Index& as_matrices, const Index& sizes) {
  return {{{a}, {b}}, run, [=](const Arrays& x) { return Array{sizes, multiply(x[0], x[1], as_matrices).values}; }};
}

Case product(const Index& a, const Index& b, const Op& run, const Index& sizes) {
  return product(a, b, run, sizes, sizes);
}

// A case for linear. `bias` is the bias's shape, and is empty for no bias.
Case layer(const Index& input, int64_t outputs, const Index& bias) {
  Case entry{{{input}, {{outputs, input.back()}}},
             RUN(tw::linear(x[0], x[1], x.size() > 2 ? x[2] : Tensor())),
             [=](const Arrays& x) {
               Index sizes = input;
               sizes.back() = outputs;
               return Array::generate(sizes, [&](const Index& index) {
                 double sum = x.size() > 2 ? x[2].at(index) : 0;
                 Index source = index;
                 for (source.back() = 0; source.back() < input.back(); ++source.back())
                   sum += x[0].at(source) * x[1].at({index.back(), source.back()});
                 return sum;
               });
             }};
  if (!bias.empty()) entry.inputs.push_back({bias});
  return entry;
}

Case convolution(const Index& input, const Index& weight, const ConvOptions& options) {
  const auto reference = [=](const Arrays& x) {
    Index batched = input;
    if (input.size() == 4) batched.insert(batched.begin(), 1);
    const Index sizes = for_each_conv_term(batched, weight, options, [](int64_t, int64_t, int64_t) {});
    Array y = Array::generate(sizes, [&](const Index& index) { return x[2].values[index[1]]; });
    for_each_conv_term(batched, weight, options,
                       [&](int64_t i, int64_t w, int64_t o) { y.values[o] += x[0].values[i] * x[1].values[w]; });
    if (input.size() == 4) y.sizes.erase(y.sizes.begin());
    return y;
  };
  return {{{input}, {weight}, {{weight[0]}}},
          RUN(tw::conv3d(x[0], x[1], x[2], options.stride, options.padding, options.dilation, options.groups)),
          reference};
}

}  // namespace

Records matmul_records() {
  const Tensor m = tw::ones({2, 3}), v = tw::ones({3}), x5 = tw::ones({1, 4, 3, 3, 3}), w5 = tw::ones({2, 4, 2, 2, 2});
  const Op mm = RUN(tw::mm(x[0], x[1])), bmm = RUN(tw::bmm(x[0], x[1])), matmul = RUN(tw::matmul(x[0], x[1]));
  const Op dot = RUN(tw::dot(x[0], x[1]));
  return {
      {"mm",
       {product({2, 3}, {3, 4}, mm, {2, 4}), product({1, 3}, {3, 2}, mm, {1, 2}), product({3, 1}, {1, 1}, mm, {3, 1}),
        product({2, 0}, {0, 3}, mm, {2, 3}), product({0, 2}, {2, 3}, mm, {0, 3}),
        product({13, 9}, {9, 35}, mm, {13, 35})},
       {ERROR("mm: shapes [2, 3] and [2, 3] cannot be multiplied: 3 is not 2", m.mm(m)),
        ERROR("two tensors of 2 dims", m.mm(v)),
        ERROR("one dtype, got float32 and float64", m.mm(m.t().to(tw::kFloat64))),
        ERROR("bool", (m > 0).mm(m.t() > 0))},
       kIntegersToo},
      {"bmm",
       {product({2, 2, 3}, {2, 3, 2}, bmm, {2, 2, 2}), product({0, 2, 3}, {0, 3, 2}, bmm, {0, 2, 2})},
       {ERROR("batch sizes", m.expand({2, 2, 3}).bmm(m.t().expand({3, 3, 2})))},
       kIntegersToo},
      {"dot",
       {product({5}, {5}, dot, {1, 1}, {}), product({0}, {0}, dot, {1, 1}, {})},
       {ERROR("3 is not 2", v.dot(m.select(1, 0)))},
       kIntegersToo},
      {"matmul",
       {product({3}, {3}, matmul, {1, 1}, {}), product({2, 3}, {3}, matmul, {2, 1}, {2}),
        product({3}, {3, 2}, matmul, {1, 2}, {2}), product({2, 2, 3}, {3, 2}, matmul, {2, 2, 2}),
        product({2, 3}, {2, 3, 2}, matmul, {2, 2, 2}), product({3}, {2, 3, 2}, matmul, {2, 1, 2}, {2, 2}),
        product({2, 1, 2, 2}, {3, 2, 1}, matmul, {2, 3, 2, 1}), product({0, 2, 3}, {3}, matmul, {0, 2, 1}, {0, 2})},
       {ERROR("at least 1 dim", v.matmul(v[0])),
        ERROR("do not broadcast", m.expand({2, 2, 3}).matmul(m.t().expand({3, 3, 2})))},
       kIntegersToo},
      {"linear",
       {layer({2, 3}, 4, {4}), layer({2, 2, 3}, 2, {}), layer({3}, 2, {2}), layer({2, 3}, 1, {1}),
        layer({2, 3}, 2, {2, 1}), layer({2, 0}, 3, {3}), layer({0, 3}, 2, {2})},
       {ERROR("linear: needs an input [..., in] and a weight [out, in]", tw::linear(m, m.t())),
        ERROR("a bias of shape [3]", tw::linear(m, m, v))},
       kIntegersToo},
      {"conv3d",
       {convolution({1, 2, 2, 3, 3}, {2, 2, 2, 2, 1}, {}),
        convolution({2, 3, 3, 2}, {4, 1, 2, 1, 2}, {{2, 1, 3}, {1, 0, 2}, {2, 1, 1}, 2}),
        convolution({2, 3, 4, 5, 21}, {7, 3, 3, 3, 3}, {.padding = {1, 1, 1}}),
        convolution({1, 2, 2, 2, 3}, {2, 1, 1, 3, 3}, {.padding = {0, 1, 1}, .groups = 2}),
        convolution({0, 2, 3, 3, 3}, {2, 1, 3, 3, 3}, {.groups = 2}), convolution({0, 1, 2, 2, 2}, {2, 1, 1, 2, 1}, {}),
        convolution({1, 0, 2, 2, 2}, {2, 0, 1, 1, 1}, {})},
       {ERROR("conv3d: needs an input [batch, channels, ...]", tw::conv3d(m, w5)),
        ERROR("the stride must be at least 1, got [1, 0, 1]", tw::conv3d(x5, w5, {}, {1, 0, 1})),
        ERROR("the dilation must be at least 1", tw::conv3d(x5, w5, {}, 1, 0, 0)),
        ERROR("the padding must be at least 0", tw::conv3d(x5, w5, {}, 1, -1)),
        ERROR("the dilation needs 1 or 3 values", tw::conv3d(x5, w5, {}, 1, 0, {1, 1})),
        ERROR("is larger than the input", tw::conv3d(x5, w5, {}, 1, 0, 3)),
        ERROR("3 groups must divide", tw::conv3d(x5, w5, {}, 1, 0, 1, 3)),
        ERROR("has 2 channels per group", tw::conv3d(x5, w5, {}, 1, 0, 1, 2)),
        ERROR("the bias must have shape [2]", tw::conv3d(x5, w5, v)),
        ERROR("overflows", tw::conv3d(x5, w5, {}, 1, INT64_MAX)),
        ERROR("overflows", tw::conv3d(x5, w5, {}, 1, 1 << 30)),
        ERROR("floating-point", tw::conv3d(x5.to(tw::kInt64), w5.to(tw::kInt64)))}},
  };
}

}  // namespace testing
