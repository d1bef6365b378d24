// Random convolution shapes, and the naive reference convolution.
#include "tests/ops/records/record.h"

namespace testing {

Index for_each_conv_term(const Index& x, const Index& w, const ConvOptions& options,
                         const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  Index y = {x[0], w[0]};
  for (size_t d = 0; d < 3; ++d) {
    y.push_back((x[2 + d] + 2 * options.padding[d] - options.dilation[d] * (w[2 + d] - 1) - 1) / options.stride[d] + 1);
  }
  int64_t output = 0;
  for_each_index(y, [&](const Index& at) {
    int64_t weight = at[1] * w[1] * w[2] * w[3] * w[4];
    for_each_index({w[1], w[2], w[3], w[4]}, [&](const Index& tap) {
      int64_t input = at[0] * x[1] + at[1] / (w[0] / options.groups) * w[1] + tap[0];
      bool inside = true;
      for (size_t d = 0; d < 3; ++d) {
        const int64_t place = at[2 + d] * options.stride[d] + tap[1 + d] * options.dilation[d] - options.padding[d];
        inside = inside && place >= 0 && place < x[2 + d];
        input = input * x[2 + d] + place;
      }
      if (inside) visit(input, weight, output);
      ++weight;
    });
    ++output;
  });
  return y;
}

ConvGeometry draw_convolution(std::mt19937& random) {
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  ConvOptions options{.groups = up_to(2)};
  Index input = {up_to(2), options.groups * up_to(3)}, filter = {options.groups * up_to(8), input[1] / options.groups};
  for (size_t d = 0; d < 3; ++d) {
    options.stride[d] = up_to(4);
    options.dilation[d] = up_to(3);
    options.padding[d] = up_to(4) - 1;
    filter.push_back(up_to(d == 2 ? 5 : 3));
    input.push_back(std::max<int64_t>(options.dilation[d] * (filter.back() - 1) - 2 * options.padding[d], 0) +
                    up_to(d == 2 ? 20 : 5));
  }
  return {input, filter, options};
}

ConvGeometry draw_depthwise(std::mt19937& random, bool usual) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  ConvGeometry geometry = draw_convolution(random);
  const int64_t channels = geometry.input[1] = geometry.options.groups = 2 + below(2);
  geometry.filter[0] = channels * (below(3) == 0 ? 2 + below(2) : 1);
  geometry.filter[1] = 1;
  if (!usual) return geometry;
  const Index kernel = std::vector<Index>{{3, 3, 3}, {5, 5, 5}, {5, 1, 1}, {1, 3, 3}, {1, 7, 7}}[below(5)];
  const int64_t stride = 1 + below(2);
  geometry.options = {.stride = {1, stride, stride}, .groups = channels};
  for (size_t d = 0; d < 3; ++d) {
    const int64_t padding = geometry.options.padding[d] = below(2) == 0 ? kernel[d] / 2 : below(kernel[d] + 1);
    geometry.filter[2 + d] = kernel[d];
    geometry.input[2 + d] = std::max<int64_t>(kernel[d] - 2 * padding, 1) + below(d == 0 ? 3 : d == 1 ? 9 : 16);
  }
  return geometry;
}

std::ostream& operator<<(std::ostream& out, const ConvGeometry& geometry) {
  const ConvOptions& options = geometry.options;
  return out << "input " << tw::IntArrayRef(geometry.input) << ", weight " << tw::IntArrayRef(geometry.filter)
             << ", stride " << tw::IntArrayRef(options.stride) << ", padding " << tw::IntArrayRef(options.padding)
             << ", dilation " << tw::IntArrayRef(options.dilation);
}

ConvResults convolve_plainly(const ConvGeometry& geometry, const Tensors& operands) {
  const auto& [input, filter, options] = geometry;
  const Index output = for_each_conv_term(input, {filter[0], 0, filter[2], filter[3], filter[4]}, options,
                                          [](int64_t, int64_t, int64_t) {});
  const Array x = to_array(operands[0]), w = to_array(operands[1]), bias = to_array(operands[2]);
  ConvResults results{whole_numbers(output),
                      Array::generate(output, [&](const Index& at) { return bias.values[at[1]]; }),
                      to_array(tw::zeros(input)), to_array(tw::zeros(filter))};
  const Array seed = to_array(results.seed);
  for_each_conv_term(input, filter, options, [&](int64_t i, int64_t k, int64_t o) {
    results.output.values[o] += x.values[i] * w.values[k];
    results.input_gradient.values[i] += seed.values[o] * w.values[k];
    results.weight_gradient.values[k] += seed.values[o] * x.values[i];
  });
  return results;
}

}  // namespace testing
