// nn::init with libtorch's tags.
#include "torch/nn/init.h"

#include "torch/support.h"

namespace torch::nn::init {

using namespace torch::detail;

namespace {

// The tags are listed in the order of the engine's constants.
tapewatch::FanMode fan_mode_of(OptionTag tag, CallSite site) {
  return static_cast<tapewatch::FanMode>(position_of(tag, {kFanIn, kFanOut}, "mode", site));
}

tapewatch::Nonlinearity nonlinearity_of(OptionTag tag, CallSite site) {
  return static_cast<tapewatch::Nonlinearity>(
      position_of(tag,
                  {kLinear, kConv1D, kConv2D, kConv3D, kConvTranspose1D, kConvTranspose2D, kConvTranspose3D, kSigmoid,
                   kTanh, kReLU, kLeakyReLU},
                  "nonlinearity", site));
}

}  // namespace

double calculate_gain(OptionTag nonlinearity, double negative_slope, CallSite site) {
  return tapewatch::nn::init::calculate_gain(nonlinearity_of(nonlinearity, site), negative_slope);
}

Tensor kaiming_uniform_(const Tensor& weight, double negative_slope, OptionTag mode, OptionTag nonlinearity,
                        CallSite site) {
  return tapewatch::nn::init::kaiming_uniform_(weight, negative_slope, fan_mode_of(mode, site),
                                               nonlinearity_of(nonlinearity, site), site);
}

Tensor kaiming_normal_(const Tensor& weight, double negative_slope, OptionTag mode, OptionTag nonlinearity,
                       CallSite site) {
  return tapewatch::nn::init::kaiming_normal_(weight, negative_slope, fan_mode_of(mode, site),
                                              nonlinearity_of(nonlinearity, site), site);
}

std::tuple<int64_t, int64_t> _calculate_fan_in_and_fan_out(const Tensor& weight, CallSite site) {
  const int64_t inputs = weight.size(1, site), taps = tapewatch::detail::numel_of(weight.sizes().slice(2));
  return {inputs * taps, weight.size(0) * taps};
}

}  // namespace torch::nn::init
