// Records of conv1d, conv2d, the transposed convolutions and pooling. conv3d is in matmul.cpp.
#include <algorithm>
#include <cmath>

#include "tests/support/references.h"

namespace testing {
namespace {

// Inserts spatial dims of size 1, to turn the shape of a 1D or 2D op into that of a 3D op.
Index lifted(Index sizes) {
  sizes.insert(sizes.begin() + 2, 5 - sizes.size(), 1);
  return sizes;
}

// A case for a convolution. A transposed one has the same terms, with input and output swapped. `options` always has
// three axes.
Case convolves(const Index& input, const Index& weight, const Index& output, const ConvOptions& options, const Op& run,
               bool transposed) {
  return {{{input}, {weight}, {{output[1]}}}, run, [=](const Arrays& x) {
            Array y = Array::generate(output, [&](const Index& at) { return x[2].values[at[1]]; });
            const Index windows = for_each_conv_term(lifted(transposed ? output : input), lifted(weight), options,
                                                     [](int64_t, int64_t, int64_t) {});
            for_each_conv_term(
                lifted(transposed ? output : input), lifted(weight), options, [&](int64_t i, int64_t w, int64_t o) {
                  if (!transposed) {
                    y.values[o] += x[0].values[i] * x[1].values[w];
                  } else if (o % windows.back() < input.back()) {
                    y.values[i] += x[0].values[o / windows.back() * input.back() + o % windows.back()] * x[1].values[w];
                  }
                });
            return y;
          }};
}

struct Window {
  int64_t kernel, stride, padding = 0, dilation = 1;
};

// A case for pooling. `fold` gets a window's input elements, and the window's size including any padding it covers.
Case pools(const Index& input, const Index& output, const std::vector<Window>& axes, const Op& run,
           const std::function<double(const Values&, double)>& fold) {
  Index kernel;
  for (const Window& axis : axes) kernel.push_back(axis.kernel);
  const size_t lead = input.size() - axes.size();
  return {{{input}}, run, [=](const Arrays& x) {
            return Array::generate(output, [&](const Index& result) {
              Values inside;
              double places = 0;
              for_each_index(kernel, [&](const Index& tap) {
                Index at = result;
                bool is_inside = true, is_padded = true;
                for (size_t d = 0; d < axes.size(); ++d) {
                  int64_t& position = at[lead + d];
                  position = position * axes[d].stride - axes[d].padding + tap[d] * axes[d].dilation;
                  is_inside = is_inside && position >= 0 && position < input[lead + d];
                  is_padded = is_padded && position < input[lead + d] + axes[d].padding;
                }
                if (is_inside) inside.push_back(x[0].at(at));
                places += is_padded ? 1 : 0;
              });
              return fold(inside, places);
            });
          }};
}

double largest(const Values& v, double /*places*/) { return std::ranges::max(v); }
double over_places(const Values& v, double places) { return sum_of(v) / places; }
double over_elements(const Values& v, double /*places*/) { return mean_of(v); }

// The maxima of pairs along the last dim, plus their indices.
Case pools_with_indices(const Index& sizes, const std::function<tw::ValuesAndIndices(const Tensor&)>& pool) {
  return {{{sizes}}, RUN(std::get<0>(pool(x[0])) + std::get<1>(pool(x[0]))), [=](const Arrays& x) {
            Index pooled = sizes;
            pooled.back() /= 2;
            return Array::generate(pooled, [&](Index i) {
              const int64_t first = i.back() *= 2;
              const double left = x[0].at(i), right = (++i.back(), x[0].at(i));
              return left > right ? left + static_cast<double>(first) : right + static_cast<double>(first + 1);
            });
          }};
}

Record with_indices(const std::string& name, size_t axes, decltype(&tw::max_pool1d_with_indices) op) {
  Index kernel(axes, 1), sizes(axes + 2, 1);
  kernel.back() = 2, sizes.back() = 4;
  const auto pool = [=](const Tensor& x, TAPEWATCH_SITE) { return op(x, kernel, {}, 0, 1, false, site); };
  Record record{name, {}, {ERROR(name + ": needs an input", pool(tw::ones({2})))}};
  for (const int64_t batch : {2, 0}) sizes[0] = batch, record.cases.push_back(pools_with_indices(sizes, pool));
  return record;
}

}  // namespace

Records conv_pool_records() {
  const Tensor line = tw::ones({1, 2, 4}), image = tw::ones({1, 2, 4, 4}), volume = tw::ones({1, 2, 4, 4, 4});
  return {
      with_indices("max_pool1d_with_indices", 1, tw::max_pool1d_with_indices),
      with_indices("max_pool2d_with_indices", 2, tw::max_pool2d_with_indices),
      with_indices("max_pool3d_with_indices", 3, tw::max_pool3d_with_indices),
      {"conv1d",
       {convolves({2, 2, 6}, {4, 1, 2}, {2, 4, 3}, {{1, 1, 2}, {0, 0, 1}, {1, 1, 2}, 2},
                  RUN(tw::conv1d(x[0], x[1], x[2], 2, 1, 2, 2)), false),
        convolves({0, 1, 3}, {1, 1, 2}, {0, 1, 2}, {}, RUN(tw::conv1d(x[0], x[1], x[2])), false)},
       {ERROR("the stride needs 1 value, got [1, 1]", tw::conv1d(line, line, {}, {1, 1})),
        ERROR("a weight of 3 dims", tw::conv1d(line, image))}},
      {"conv2d",
       {convolves({1, 2, 3, 4}, {2, 2, 2, 3}, {1, 2, 2, 2}, {{1, 2, 1}, {0, 1, 0}},
                  RUN(tw::conv2d(x[0][0], x[1], x[2], {2, 1}, {1, 0}).unsqueeze(0)), false),
        convolves({0, 1, 2, 2}, {1, 1, 1, 1}, {0, 1, 2, 2}, {}, RUN(tw::conv2d(x[0], x[1], x[2])), false)},
       {ERROR("the kernel [4, 4] with dilation [2] is larger", tw::conv2d(image, image, {}, 1, 0, 2))}},
      {"conv_transpose1d",
       {convolves({1, 2, 3}, {2, 2, 2}, {1, 4, 5}, {{1, 1, 2}, {0, 0, 1}, {1, 1, 1}, 2},
                  RUN(tw::conv_transpose1d(x[0], x[1], x[2], 2, 1, 1, 2)), true),
        convolves({1, 1, 2}, {1, 2, 2}, {1, 2, 7}, {.dilation = {1, 1, 3}},
                  RUN(tw::conv_transpose1d(x[0], x[1], x[2], 1, 0, 2, 1, 3)), true),
        convolves({0, 1, 2}, {1, 1, 2}, {0, 1, 3}, {}, RUN(tw::conv_transpose1d(x[0], x[1], x[2])), true)},
       {ERROR("has 2 channels, but the weight [1, 2, 4] expects 1", tw::conv_transpose1d(line, line)),
        ERROR("must be less than the stride", tw::conv_transpose1d(line, line.view({2, 1, 4}), {}, 2, 0, 2)),
        ERROR("leaves no output", tw::conv_transpose1d(line, line.view({2, 1, 4}), {}, 1, 4))}},
      {"conv_transpose2d",
       {convolves({1, 2, 1, 3}, {2, 1, 2, 3}, {1, 1, 4, 7}, {.stride = {1, 3, 2}},
                  RUN(tw::conv_transpose2d(x[0], x[1], x[2], {3, 2}, 0, {2, 0})), true),
        convolves({0, 1, 1, 1}, {1, 1, 1, 1}, {0, 1, 1, 1}, {}, RUN(tw::conv_transpose2d(x[0], x[1], x[2])), true)},
       {ERROR("3 groups must divide", tw::conv_transpose2d(image, image.view({2, 1, 4, 4}), {}, 1, 0, 0, 3))}},
      {"conv_transpose3d",
       {convolves({1, 2, 2, 1, 2}, {2, 2, 2, 2, 3}, {1, 2, 4, 2, 3}, {{2, 2, 2}, {0, 0, 1}},
                  RUN(tw::conv_transpose3d(x[0], x[1], x[2], 2, {0, 0, 1})), true),
        convolves({0, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {0, 1, 1, 1, 1}, {}, RUN(tw::conv_transpose3d(x[0], x[1], x[2])),
                  true)},
       {ERROR("the bias must have shape [1]",
              tw::conv_transpose3d(volume, volume.view({2, 1, 4, 4, 4}), tw::ones({2})))}},
      {"max_pool1d",
       {pools({2, 7}, {2, 4}, {{2, 2}}, RUN(tw::max_pool1d(x[0], 2, {}, 0, 1, true)), largest),
        pools({0, 1, 4}, {0, 1, 2}, {{2, 2}}, RUN(tw::max_pool1d(x[0], 2)), largest)},
       {ERROR("holds only padding", tw::max_pool1d(tw::ones({1, 1}), 2, 1, 1, 2)),
        ERROR("at most half", tw::max_pool1d(line, 3, 1, 2))}},
      {"max_pool2d",
       {pools({1, 2, 3, 5}, {1, 2, 2, 3}, {{2, 2, 1}, {2, 1, 0, 2}},
              RUN(tw::max_pool2d(x[0], 2, {2, 1}, {1, 0}, {1, 2}, true)), largest),
        pools({0, 1, 2, 2}, {0, 1, 1, 1}, {{2, 2}, {2, 2}}, RUN(tw::max_pool2d(x[0], 2)), largest)},
       {ERROR("is larger than the input", tw::max_pool2d(image, 5)),
        ERROR("only the batch may be empty", tw::max_pool2d(tw::ones({0, 2, 2}), 1))}},
      {"max_pool3d",
       {pools({1, 2, 3, 3}, {1, 1, 2, 2}, {{2, 2}, {2, 1}, {3, 2, 1}},
              RUN(tw::max_pool3d(x[0], {2, 2, 3}, {2, 1, 2}, {0, 0, 1})), largest),
        pools({0, 1, 1, 1, 1}, {0, 1, 1, 1, 1}, {{1, 1}, {1, 1}, {1, 1}}, RUN(tw::max_pool3d(x[0], 1)), largest)},
       {ERROR("the kernel must be at least 1", tw::max_pool3d(volume, 0))}},
      {"avg_pool1d",
       {pools({2, 6}, {2, 4}, {{3, 2, 1}}, RUN(tw::avg_pool1d(x[0], 3, 2, 1, true)), over_places),
        pools({2, 5}, {2, 1}, {{3, 4}}, RUN(tw::avg_pool1d(x[0], 3, 4)), over_places),
        pools({0, 1, 4}, {0, 1, 2}, {{2, 2}}, RUN(tw::avg_pool1d(x[0], 2)), over_places)},
       {ERROR("got int64", tw::avg_pool1d(line.to(tw::kInt64), 2))}},
      {"avg_pool2d",
       {pools({1, 2, 4, 3}, {1, 2, 3, 2}, {{3, 2, 1}, {2, 2}},
              RUN(tw::avg_pool2d(x[0], {3, 2}, 2, {1, 0}, true, false)), over_elements),
        pools({1, 2, 2}, {1, 1, 1}, {{2, 2}, {2, 2}}, RUN(tw::avg_pool2d(x[0], 2, {}, 0, false, true, 8) * 2),
              over_places),
        pools({0, 1, 2, 2}, {0, 1, 1, 1}, {{2, 2}, {2, 2}}, RUN(tw::avg_pool2d(x[0], 2)), over_places)},
       {ERROR("the divisor must not be 0", tw::avg_pool2d(image, 2, {}, 0, false, true, 0))}},
      {"avg_pool3d",
       {pools({2, 1, 2, 3, 2}, {2, 1, 2, 2, 2}, {{2, 2, 1}, {2, 2, 1}, {2, 2, 1}}, RUN(tw::avg_pool3d(x[0], 2, {}, 1)),
              over_places),
        pools({0, 1, 1, 1, 1}, {0, 1, 1, 1, 1}, {{1, 1}, {1, 1}, {1, 1}}, RUN(tw::avg_pool3d(x[0], 1)), over_places)},
       {ERROR("with 3 more dims", tw::avg_pool3d(line, 2))}},
  };
}

}  // namespace testing
