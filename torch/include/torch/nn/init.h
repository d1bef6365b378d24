// torch::nn::init.
#pragma once

#include "tapewatch/init.h"
#include "torch/basics.h"

namespace torch::nn::init {

// NOLINTBEGIN(misc-unused-using-decls)
using tapewatch::nn::init::constant_, tapewatch::nn::init::zeros_, tapewatch::nn::init::ones_,
    tapewatch::nn::init::eye_, tapewatch::nn::init::uniform_, tapewatch::nn::init::normal_,
    tapewatch::nn::init::xavier_uniform_, tapewatch::nn::init::xavier_normal_, tapewatch::nn::init::orthogonal_;
// NOLINTEND(misc-unused-using-decls)
using FanModeType = OptionTag;
using NonlinearityType = OptionTag;

double calculate_gain(OptionTag nonlinearity, double negative_slope = 0.01, TAPEWATCH_SITE);
Tensor kaiming_uniform_(const Tensor& weight, double negative_slope = 0, OptionTag mode = kFanIn,
                        OptionTag nonlinearity = kLeakyReLU, TAPEWATCH_SITE);
Tensor kaiming_normal_(const Tensor& weight, double negative_slope = 0, OptionTag mode = kFanIn,
                       OptionTag nonlinearity = kLeakyReLU, TAPEWATCH_SITE);
std::tuple<int64_t, int64_t> _calculate_fan_in_and_fan_out(const Tensor& weight, TAPEWATCH_SITE);

}  // namespace torch::nn::init
