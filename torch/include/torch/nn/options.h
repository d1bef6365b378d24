// The options of the modules and of nn::functional, with libtorch's members and defaults. TAPEWATCH_MODULE and
// functional.def give them their other names. Where several share a type, each reads the members it has in libtorch.
#pragma once

#include <functional>
#include <variant>

#include "torch/basics.h"

// Calls ROW with each number of axes.
#define TAPEWATCH_FOR_EACH_RANK(ROW) ROW(1) ROW(2) ROW(3)

// NOLINTBEGIN(performance-unnecessary-value-param,performance-move-const-arg)
namespace torch::nn {

struct NoOptions {};

struct LinearOptions {
  LinearOptions(int64_t in_features, int64_t out_features) : in_features_(in_features), out_features_(out_features) {}
  TORCH_ARG(int64_t, in_features);
  TORCH_ARG(int64_t, out_features);
  TORCH_ARG(bool, bias) = true;
};

struct EmbeddingOptions {
  EmbeddingOptions(int64_t num_embeddings = 0, int64_t embedding_dim = 0)
      : num_embeddings_(num_embeddings), embedding_dim_(embedding_dim) {}
  TORCH_ARG(int64_t, num_embeddings);
  TORCH_ARG(int64_t, embedding_dim);
  TORCH_ARG(optional<int64_t>, padding_idx);
  TORCH_ARG(Tensor, _weight);
  TORCH_ARG(OptionTag, mode) = kMean;
  TORCH_ARG(bool, include_last_offset) = false;
  TORCH_ARG(bool, freeze) = true;  // for from_pretrained()
};
using EmbeddingFromPretrainedOptions = EmbeddingOptions;
using EmbeddingBagFromPretrainedOptions = EmbeddingOptions;

struct FlattenOptions {
  TORCH_ARG(int64_t, start_dim) = 1;
  TORCH_ARG(int64_t, end_dim) = -1;
};

struct UnflattenOptions {
  UnflattenOptions(int64_t dim, std::vector<int64_t> sizes) : dim_(dim), sizes_(std::move(sizes)) {}
  TORCH_ARG(int64_t, dim);
  TORCH_ARG(std::vector<int64_t>, sizes);
};

// Widths, or kSame or kValid.
template <size_t kAxes>
using ConvPadding = std::variant<ExpandingArray<kAxes>, OptionTag>;

template <size_t kAxes>
struct ConvOptions {
  using padding_t = ConvPadding<kAxes>;
  using padding_mode_t = OptionTag;
  auto& padding(std::initializer_list<int64_t> widths, TAPEWATCH_SITE) {
    return padding(ExpandingArray<kAxes>(widths, site)), *this;
  }
  ConvOptions(int64_t in_channels, int64_t out_channels, ExpandingArray<kAxes> kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(kernel_size) {}
  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(ExpandingArray<kAxes>, kernel_size);
  TORCH_ARG(ExpandingArray<kAxes>, stride) = 1;
  TORCH_ARG(padding_t, padding) = 0;
  TORCH_ARG(ExpandingArray<kAxes>, output_padding) = 0;
  TORCH_ARG(ExpandingArray<kAxes>, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(OptionTag, padding_mode) = kZeros;
};

template <size_t kAxes>
struct PoolOptions {
  PoolOptions(ExpandingArray<kAxes> kernel_size) : kernel_size_(kernel_size), stride_(kernel_size) {}
  TORCH_ARG(ExpandingArray<kAxes>, kernel_size);
  TORCH_ARG(ExpandingArray<kAxes>, stride);
  TORCH_ARG(ExpandingArray<kAxes>, padding) = 0;
  TORCH_ARG(ExpandingArray<kAxes>, dilation) = 1;
  TORCH_ARG(bool, ceil_mode) = false;
  TORCH_ARG(bool, count_include_pad) = true;
  TORCH_ARG(optional<int64_t>, divisor_override);
  TORCH_ARG(optional<std::vector<int64_t>>, output_size);
};

// An axis without a size keeps its own.
template <size_t kAxes>
struct AdaptivePoolOptions {
  using Sizes = ExpandingArray<kAxes, optional<int64_t>>;
  AdaptivePoolOptions(Sizes output_size) : output_size_(output_size) {}
  TORCH_ARG(Sizes, output_size);
};

template <size_t kAxes>
struct PaddingOptions {
  PaddingOptions(ExpandingArray<2 * kAxes> padding, double value = 0) : padding_(padding), value_(value) {}
  TORCH_ARG(ExpandingArray<2 * kAxes>, padding);
  TORCH_ARG(double, value);
};

template <bool kIsFold>
struct WindowOptions {
  WindowOptions(ExpandingArray<2> kernel_size) : kernel_size_(kernel_size) {}
  WindowOptions(ExpandingArray<2> output_size, ExpandingArray<2> kernel_size) requires kIsFold
      : output_size_(output_size),
        kernel_size_(kernel_size) {}
  TORCH_ARG(ExpandingArray<2>, output_size) = 0;
  TORCH_ARG(ExpandingArray<2>, kernel_size);
  TORCH_ARG(ExpandingArray<2>, dilation) = 1;
  TORCH_ARG(ExpandingArray<2>, padding) = 0;
  TORCH_ARG(ExpandingArray<2>, stride) = 1;
};

struct UpsampleOptions {
  using mode_t = OptionTag;
  TORCH_ARG(optional<std::vector<int64_t>>, size);
  TORCH_ARG(optional<std::vector<double>>, scale_factor);
  TORCH_ARG(OptionTag, mode) = kNearest;
  TORCH_ARG(optional<bool>, align_corners);
  TORCH_ARG(optional<bool>, recompute_scale_factor);
};

struct PixelShuffleOptions {
  PixelShuffleOptions(int64_t upscale_factor) : upscale_factor_(upscale_factor) {}
  TORCH_ARG(int64_t, upscale_factor);
};

template <bool kIsOverBatch>
struct ChannelNormOptions {
  ChannelNormOptions(int64_t num_features) : num_features_(num_features) {}
  TORCH_ARG(int64_t, num_features);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(optional<double>, momentum) = 0.1;
  TORCH_ARG(bool, affine) = kIsOverBatch;
  TORCH_ARG(bool, track_running_stats) = kIsOverBatch;
};
using BatchNormOptions = ChannelNormOptions<true>;
using InstanceNormOptions = ChannelNormOptions<false>;

struct LayerNormOptions {
  LayerNormOptions(std::vector<int64_t> normalized_shape) : normalized_shape_(std::move(normalized_shape)) {}
  TORCH_ARG(std::vector<int64_t>, normalized_shape);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, elementwise_affine) = true;
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
};

struct GroupNormOptions {
  GroupNormOptions(int64_t groups, int64_t channels = 0) : num_groups_(groups), num_channels_(channels) {}
  TORCH_ARG(int64_t, num_groups);
  TORCH_ARG(int64_t, num_channels);
  TORCH_ARG(double, eps) = 1e-5;
  TORCH_ARG(bool, affine) = true;
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
};

struct LocalResponseNormOptions {
  LocalResponseNormOptions(int64_t size) : size_(size) {}
  TORCH_ARG(int64_t, size);
  TORCH_ARG(double, alpha) = 1e-4;
  TORCH_ARG(double, beta) = 0.75;
  TORCH_ARG(double, k) = 1;
};

struct DropoutOptions {
  DropoutOptions(double p = 0.5) : p_(p) {}
  TORCH_ARG(double, p);
  TORCH_ARG(bool, inplace) = false;
  TORCH_ARG(bool, training) = true;
};

struct ActivationOptions {
  ActivationOptions(bool inplace = false) : inplace_(inplace) {}
  template <std::floating_point Number>
  ActivationOptions(Number) = delete;  // a slope must not pass for `inplace`
  TORCH_ARG(bool, inplace);
  TORCH_ARG(double, negative_slope) = 0.01;
  TORCH_ARG(double, alpha) = 1;
  TORCH_ARG(std::string, approximate) = "none";
  TORCH_ARG(double, beta) = 1;
  TORCH_ARG(double, threshold) = 20;
  TORCH_ARG(double, min_val) = -1;
  TORCH_ARG(double, max_val) = 1;
  TORCH_ARG(int64_t, num_parameters) = 1;
  TORCH_ARG(double, init) = 0.25;
};

struct SoftmaxOptions {
  SoftmaxOptions(int64_t dim = -1) : dim_(dim) {}
  TORCH_ARG(int64_t, dim);
  TORCH_ARG(optional<Dtype>, dtype);
};

template <int64_t kInverseEps>
struct DistanceOptions {
  TORCH_ARG(double, p) = 2;
  TORCH_ARG(int64_t, dim) = 1;
  TORCH_ARG(double, eps) = 1.0 / kInverseEps;
  TORCH_ARG(bool, keepdim) = false;
};

struct LossOptions {
  using reduction_t = OptionTag;
  LossOptions(OptionTag reduction = kMean) : reduction_(reduction) {}
  TORCH_ARG(OptionTag, reduction);
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, pos_weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(double, label_smoothing) = 0;
  TORCH_ARG(double, beta) = 1;
  TORCH_ARG(double, delta) = 1;
  TORCH_ARG(bool, log_target) = false;
  TORCH_ARG(optional<double>, margin);  // the default depends on the loss
  TORCH_ARG(double, p) = 2;
  TORCH_ARG(double, eps) = 1e-6;
};

struct RNNOptions {
  RNNOptions(int64_t input_size, int64_t hidden_size) : input_size_(input_size), hidden_size_(hidden_size) {}
  TORCH_ARG(int64_t, input_size);
  TORCH_ARG(int64_t, hidden_size);
  TORCH_ARG(int64_t, num_layers) = 1;
  TORCH_ARG(OptionTag, nonlinearity) = kTanh;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(bool, batch_first) = false;
  TORCH_ARG(double, dropout) = 0;
  TORCH_ARG(bool, bidirectional) = false;
};

struct MultiheadAttentionOptions {
  MultiheadAttentionOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads), kdim_(embed_dim), vdim_(embed_dim) {}
  TORCH_ARG(int64_t, embed_dim);
  TORCH_ARG(int64_t, num_heads);
  TORCH_ARG(double, dropout) = 0;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(int64_t, kdim);
  TORCH_ARG(int64_t, vdim);
};

struct TransformerEncoderLayerOptions {
  using activation_t = std::variant<OptionTag, std::function<Tensor(const Tensor&)>>;
  TransformerEncoderLayerOptions(int64_t d_model, int64_t nhead) : d_model_(d_model), nhead_(nhead) {}
  TORCH_ARG(int64_t, d_model);
  TORCH_ARG(int64_t, nhead);
  TORCH_ARG(int64_t, dim_feedforward) = 2048;
  TORCH_ARG(double, dropout) = 0.1;
  TORCH_ARG(activation_t, activation) = kReLU;
};

namespace functional {

template <size_t kAxes>
struct ConvFuncOptions {
  using padding_t = ConvPadding<kAxes>;
  auto& padding(std::initializer_list<int64_t> widths, TAPEWATCH_SITE) {
    return padding(ExpandingArray<kAxes>(widths, site)), *this;
  }
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(ExpandingArray<kAxes>, stride) = 1;
  TORCH_ARG(padding_t, padding) = 0;
  TORCH_ARG(ExpandingArray<kAxes>, output_padding) = 0;
  TORCH_ARG(ExpandingArray<kAxes>, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
};

struct PadFuncOptions {
  using mode_t = OptionTag;
  PadFuncOptions(std::vector<int64_t> pad) : pad_(std::move(pad)) {}
  TORCH_ARG(std::vector<int64_t>, pad);
  TORCH_ARG(OptionTag, mode) = kConstant;
  TORCH_ARG(double, value) = 0;
};

struct BatchNormFuncOptions {
  TORCH_ARG(Tensor, weight);
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(bool, training) = false;
  TORCH_ARG(double, momentum) = 0.1;
  TORCH_ARG(double, eps) = 1e-5;
};

struct GridSampleFuncOptions {
  using mode_t = OptionTag;
  using padding_mode_t = OptionTag;
  TORCH_ARG(OptionTag, mode) = kBilinear;
  TORCH_ARG(OptionTag, padding_mode) = kZeros;
  TORCH_ARG(optional<bool>, align_corners);
};

struct EmbeddingFuncOptions {
  TORCH_ARG(optional<int64_t>, padding_idx);
};

}  // namespace functional

}  // namespace torch::nn
// NOLINTEND(performance-unnecessary-value-param,performance-move-const-arg)
