// Lists the convolution layers of 3D U-Net, X3D, ResNet and the demo.
#include "tests/cuda/emulated/networks.h"

#include <algorithm>

#include "core/dims.h"

namespace testing {
namespace {

// Odd filters are padded to keep the size. `input` is [batch, channels, D, H, W]. Returns the result's shape.
Index add_layer(Network& network, const Index& input, int64_t channels, const Index& kernel,
                const Index& stride = {1, 1, 1}, int64_t groups = 1) {
  Problem layer{input,
                {channels, input[1] / groups, kernel[0], kernel[1], kernel[2]},
                {.stride = stride, .padding = {}, .groups = groups}};
  Index output = {input[0], channels};
  for (size_t axis = 0; axis < 3; ++axis) {
    layer.options.padding.push_back((kernel[axis] - 1) / 2);
    output.push_back(tw::detail::ceil_div(input[2 + axis], stride[axis]));
  }
  const auto is_same = [&](const Problem& known) {
    return known.input == input && known.filter == layer.filter && known.options.stride == stride;
  };
  if (std::ranges::none_of(network.layers, is_same)) network.layers.push_back(layer);
  return output;
}

Index with_channels(Index shape, int64_t channels) {
  shape[1] = channels;
  return shape;
}

// As nnU-Net builds it: strided convolutions down, and transposed ones up, which are the same passes in other roles.
Network unet3d() {
  Network network{"3D U-Net", {}};
  for (const int64_t edge : {96, 128, 192, 256}) {
    Index x = add_layer(network, {2, 4, edge, edge, edge}, 32, {3, 3, 3});
    add_layer(network, x, 3, {1, 1, 1});
    for (const int64_t wider : {64, 128, 256, 320}) {
      add_layer(network, x, x[1], {3, 3, 3});
      add_layer(network, with_channels(x, 2 * x[1]), x[1], {3, 3, 3});
      add_layer(network, x, wider, {2, 2, 2}, {2, 2, 2});
      x = add_layer(network, x, wider, {3, 3, 3}, {2, 2, 2});
    }
    add_layer(network, x, x[1], {3, 3, 3});
  }
  // One whole scan: a narrow network's first layers, and the original network's widest at full size.
  for (const auto& [inputs, outputs] : {std::pair(1, 16), std::pair(16, 16), std::pair(48, 16), std::pair(192, 64)})
    add_layer(network, {1, inputs, 256, 256, 256}, outputs, {3, 3, 3});
  return network;
}

// X3D-S and X3D-M.
Network x3d() {
  Network network{"X3D", {}};
  for (const auto& [frames, edge] : {std::pair(13, 160), std::pair(16, 224)}) {
    Index x = add_layer(network, {8, 3, frames, edge, edge}, 24, {1, 3, 3}, {1, 2, 2});
    add_layer(network, x, 24, {5, 1, 1}, {1, 1, 1}, 24);
    for (const int64_t narrow : {24, 48, 96, 192}) {
      const int64_t expanded = narrow * 9 / 4, squeezed = 8 * tw::detail::ceil_div(expanded, 128);
      add_layer(network, x, narrow, {1, 1, 1}, {1, 2, 2});
      for (const int64_t stride : {2, 1}) {
        x = add_layer(network, add_layer(network, x, expanded, {1, 1, 1}), expanded, {3, 3, 3}, {1, stride, stride},
                      expanded);
        add_layer(network, add_layer(network, {8, expanded, 1, 1, 1}, squeezed, {1, 1, 1}), expanded, {1, 1, 1});
        x = add_layer(network, x, narrow, {1, 1, 1});
      }
    }
  }
  return network;
}

// ResNet-18 and ResNet-50.
Network resnet() {
  Network network{"ResNet", {}};
  for (const int64_t batch : {32, 256}) {
    add_layer(network, {batch, 3, 1, 224, 224}, 64, {1, 7, 7}, {1, 2, 2});
    Index basic = {batch, 64, 1, 56, 56}, bottleneck = basic;
    for (const int64_t width : {64, 128, 256, 512}) {
      for (const int64_t step : {width == 64 ? 1 : 2, 1}) {
        const Index stride = {1, step, step};
        if (step > 1) add_layer(network, basic, width, {1, 1, 1}, stride);
        basic = add_layer(network, basic, width, {1, 3, 3}, stride);
        if (step > 1) add_layer(network, bottleneck, 4 * width, {1, 1, 1}, stride);
        const Index middle =
            add_layer(network, add_layer(network, bottleneck, width, {1, 1, 1}), width, {1, 3, 3}, stride);
        bottleneck = add_layer(network, middle, 4 * width, {1, 1, 1});
      }
    }
  }
  return network;
}

Network demo() {
  Network network{"the demo", {}};
  for (const int64_t edge : {96, 128, 160, 192, 224, 256}) {
    const Index x = add_layer(network, {1, 2, edge, edge, edge}, 6, {5, 5, 5});
    add_layer(network, add_layer(network, x, 6, {3, 3, 3}), 2, {1, 1, 1});
  }
  return network;
}

}  // namespace

std::vector<Network> real_networks() { return {unet3d(), x3d(), resnet(), demo()}; }

}  // namespace testing
