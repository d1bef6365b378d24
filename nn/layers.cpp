// The built-in layers: their argument checks, initial weights and forward passes.
#include "tapewatch/layers.h"

#include <cmath>

#include "autograd/record.h"
#include "nn/construction.h"
#include "nn/forward.h"
#include "nn/options.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/factories.h"
#include "tapewatch/nn.h"

namespace tapewatch::nn {

using namespace detail;

namespace {

void check_at_least(const char* name, IntArrayRef values, int64_t least) {
  for (const int64_t value : values) {
    if (value < least) fail("{} must be at least {}, got {}", name, least, values);
  }
}

// As in PyTorch: Kaiming uniform with a = sqrt(5) gives the bound 1 / sqrt(fan_in), which the bias uses too.
void initialise(Tensor& weight, Tensor& bias, IntArrayRef sizes, int64_t biases) {
  const double bound = 1 / std::sqrt(static_cast<double>(checked_numel(sizes.slice(1))));
  weight = uniform_parameter(sizes, bound);
  if (biases > 0) bias = uniform_parameter({biases}, bound);
}

void initialise_affine(Tensor& weight, Tensor& bias, IntArrayRef sizes, bool has_weight, bool has_bias) {
  if (has_weight) weight = ones(sizes, get_default_dtype()).requires_grad_();
  if (has_weight && has_bias) bias = zeros(sizes, get_default_dtype()).requires_grad_();
}

// For BatchNorm and InstanceNorm.
void initialise_channel_norm(auto& layer, int64_t channels, const auto& options, double momentum) {
  check_positive("channels", channels);
  check_option("eps", options.eps);
  if (!(momentum >= 0 && momentum <= 1)) fail("momentum must be from 0 to 1, got {}", momentum);
  initialise_affine(layer.weight, layer.bias, {channels}, options.affine, true);
  if (!options.track_running_stats) return;
  layer.running_mean = zeros({channels}, get_default_dtype());
  layer.running_var = ones({channels}, get_default_dtype());
  layer.num_batches_tracked = zeros({}, kInt64);
}

void list_channel_norm(auto& layer, Members& members) {
  members.parameter("weight", layer.weight).parameter("bias", layer.bias);
  members.buffer("running_mean", layer.running_mean).buffer("running_var", layer.running_var);
  members.buffer("num_batches_tracked", layer.num_batches_tracked);
}

constexpr const char* kConvolutionNames[2][3] = {{"Conv1d", "Conv2d", "Conv3d"},
                                                 {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}};

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, LinearOptions options, CallSite site) : Layer("Linear") {
  const Construction construction("Linear", site);
  check_positive("in_features", in_features);
  check_positive("out_features", out_features);
  initialise(weight, bias, {out_features, in_features}, options.bias ? out_features : 0);
}

void Linear::list(Members& members) { members.parameter("weight", weight).parameter("bias", bias); }

Tensor Linear::compute(const Tensor& x, CallSite site) const { return linear(x, weight, bias, site); }

template <size_t kAxes, bool kIsTransposed>
Convolution<kAxes, kIsTransposed>::Convolution(int64_t in_channels, int64_t out_channels, Sizes<kAxes> kernel,
                                               ConvOptions<kAxes> options, CallSite site)
    : Layer(kConvolutionNames[kIsTransposed ? 1 : 0][kAxes - 1]), options_(options) {
  const Construction construction(kConvolutionNames[kIsTransposed ? 1 : 0][kAxes - 1], site);
  check_positive("in_channels", in_channels);
  check_positive("out_channels", out_channels);
  check_positive("groups", options.groups);
  check_at_least("the kernel", kernel, 1);
  check_at_least("stride", options.stride, 1);
  check_at_least("dilation", options.dilation, 1);
  check_at_least("padding", options.padding, 0);
  check_at_least("output_padding", options.output_padding, 0);
  if (!kIsTransposed && options.output_padding.values != Sizes<kAxes>(0).values)
    fail("only a transposed convolution has output_padding");
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0)
    fail("{} groups do not divide both {} and {} channels", options.groups, in_channels, out_channels);
  Dims sizes = {kIsTransposed ? in_channels : out_channels,
                (kIsTransposed ? out_channels : in_channels) / options.groups};
  for (const int64_t size : kernel.values) sizes.push_back(size);
  initialise(weight, bias, sizes, options.bias ? out_channels : 0);
}

template <size_t kAxes, bool kIsTransposed>
void Convolution<kAxes, kIsTransposed>::list(Members& members) {
  members.parameter("weight", weight).parameter("bias", bias);
}

template <size_t kAxes, bool kIsTransposed>
Tensor Convolution<kAxes, kIsTransposed>::compute(const Tensor& x, CallSite site) const {
  const auto& [tag, stride, padding, output_padding, dilation, groups, has_bias] = options_;
  if constexpr (kIsTransposed) {
    constexpr std::array kOps = {conv_transpose1d, conv_transpose2d, conv_transpose3d};
    return kOps[kAxes - 1](x, weight, bias, stride, padding, output_padding, groups, dilation, site);
  } else {
    constexpr std::array kOps = {conv1d, conv2d, conv3d};
    return kOps[kAxes - 1](x, weight, bias, stride, padding, dilation, groups, site);
  }
}

template class Convolution<1, false>;
template class Convolution<2, false>;
template class Convolution<3, false>;
template class Convolution<1, true>;
template class Convolution<2, true>;
template class Convolution<3, true>;

BatchNorm::BatchNorm(int64_t channels, BatchNormOptions options, CallSite site)
    : Layer("BatchNorm"), options_(options) {
  const Construction construction("BatchNorm", site);
  initialise_channel_norm(*this, channels, options, options.momentum.value_or(0));
}

void BatchNorm::list(Members& members) { list_channel_norm(*this, members); }

Tensor BatchNorm::compute(const Tensor& x, CallSite site) const {
  return ChannelNorm::of(*this).over_batch(x, is_training(), options_.momentum, options_.eps, site);
}

template <size_t kAxes>
InstanceNorm<kAxes>::InstanceNorm(int64_t channels, InstanceNormOptions options, CallSite site)
    : Layer("InstanceNorm"), options_(options) {
  const Construction construction("InstanceNorm", site);
  initialise_channel_norm(*this, channels, options, options.momentum);
}

template <size_t kAxes>
void InstanceNorm<kAxes>::list(Members& members) {
  list_channel_norm(*this, members);
}

template <size_t kAxes>
Tensor InstanceNorm<kAxes>::compute(const Tensor& x, CallSite site) const {
  return ChannelNorm::of(*this).over_instance(x, kAxes, is_training(), options_.momentum, options_.eps, site);
}

template class InstanceNorm<1>;
template class InstanceNorm<2>;
template class InstanceNorm<3>;

RMSNorm::RMSNorm(IntArrayRef shape, RMSNormOptions options, CallSite site)
    : Layer("RMSNorm"), shape_(shape.vec()), eps_(options.eps) {
  const Construction construction("RMSNorm", site);
  check_at_least("the shape", shape, 1);
  check_option("eps", eps_.value_or(0));
  if (options.affine) weight = ones(shape, get_default_dtype()).requires_grad_();
}

void RMSNorm::list(Members& members) { members.parameter("weight", weight); }

Tensor RMSNorm::compute(const Tensor& x, CallSite site) const { return rms_norm(x, shape_, weight, eps_, site); }

LayerNorm::LayerNorm(IntArrayRef shape, NormOptions options, CallSite site)
    : Layer("LayerNorm"), shape_(shape.begin(), shape.end()), eps_(options.eps) {
  const Construction construction("LayerNorm", site);
  if (shape.empty()) fail("the shape must have a dim");
  check_at_least("the shape", shape, 1);
  check_option("eps", eps_);
  initialise_affine(weight, bias, shape, options.affine, options.bias);
}

void LayerNorm::list(Members& members) { members.parameter("weight", weight).parameter("bias", bias); }

Tensor LayerNorm::compute(const Tensor& x, CallSite site) const {
  return layer_norm(x, shape_, weight, bias, eps_, true, site);
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, NormOptions options, CallSite site)
    : Layer("GroupNorm"), groups_(groups), eps_(options.eps) {
  const Construction construction("GroupNorm", site);
  check_positive("groups", groups);
  check_positive("channels", channels);
  check_option("eps", eps_);
  if (channels % groups != 0) fail("{} groups do not divide {} channels", groups, channels);
  initialise_affine(weight, bias, {channels}, options.affine, options.bias);
}

void GroupNorm::list(Members& members) { members.parameter("weight", weight).parameter("bias", bias); }

Tensor GroupNorm::compute(const Tensor& x, CallSite site) const {
  return group_norm(x, groups_, weight, bias, eps_, true, site);
}

Embedding::Embedding(int64_t count, int64_t width, EmbeddingOptions options, CallSite site)
    : Layer("Embedding"), padding_(options.padding_idx) {
  const Construction construction("Embedding", site);
  check_positive("count", count);
  check_positive("width", width);
  if (padding_ && (*padding_ < -count || *padding_ >= count))
    fail("padding_idx {} is out of range for {} rows", *padding_, count);
  if (padding_ && *padding_ < 0) *padding_ += count;
  weight = randn({count, width}, get_default_dtype());
  if (padding_) weight.select(0, *padding_).zero_();
  weight.requires_grad_();
}

void Embedding::list(Members& members) { members.parameter("weight", weight); }

Tensor Embedding::compute(const Tensor& indices, CallSite site) const {
  return embedding(weight, indices, padding_.value_or(-1), site);
}

GraphConv::GraphConv(int64_t in_channels, int64_t out_channels, LinearOptions options, CallSite site)
    : lin(in_channels, out_channels, {.bias = false}, site) {
  const Construction construction("GraphConv", site);
  lin.weight =
      uniform_parameter(lin.weight.sizes(), std::sqrt(6 / static_cast<double>(in_channels + out_channels)));  // Glorot
  if (options.bias) bias = zeros({out_channels}, get_default_dtype()).requires_grad_();
}

void GraphConv::list(Members& members) { members.parameter("bias", bias).module("lin", lin); }

Tensor GraphConv::forward(const Tensor& x, const Graph& graph, const Tensor& edge_weight, CallSite site) const {
  const OwnScope scope(*this, "GraphConv");
  return graph_conv(x, graph, edge_weight, lin.weight, bias, site);
}

Upsample::Upsample(UpsampleOptions options, CallSite site) : Layer("Upsample"), options_(std::move(options)) {
  const Frame frame("Upsample", site);
  if (options_.size.empty() == options_.scale_factor.empty()) fail("needs either a size or a scale factor");
  if (options_.mode < 0 || options_.mode > 2)
    fail("the mode must be a constant of Interpolation, got {}", options_.mode);
  if (options_.align_corners && options_.mode == Interpolation::Nearest) fail("the nearest mode has no align_corners");
}

Tensor Upsample::compute(const Tensor& x, CallSite site) const { return interpolated(x, options_, site); }

Dropout::Dropout(double probability, CallSite site) : Layer("Dropout"), probability_(probability) {
  const Frame frame("Dropout", site);
  check_probability(probability);
}

Tensor Dropout::compute(const Tensor& x, CallSite site) const { return dropout(x, probability_, is_training(), site); }

template <PlainOp kOp>
Tensor PlainLayer<kOp>::compute(const Tensor& x, CallSite site) const {
  switch (kOp) {
    case PlainOp::Relu: return relu(x, site);
    case PlainOp::Gelu: return gelu(x, "none", site);
    case PlainOp::Silu: return silu(x, site);
    case PlainOp::Tanh: return x.tanh(site);
    case PlainOp::Sigmoid: return x.sigmoid(site);
    case PlainOp::Flatten: break;
  }
  return x.flatten(1, -1, site);
}

template class PlainLayer<PlainOp::Relu>;
template class PlainLayer<PlainOp::Gelu>;
template class PlainLayer<PlainOp::Silu>;
template class PlainLayer<PlainOp::Tanh>;
template class PlainLayer<PlainOp::Sigmoid>;
template class PlainLayer<PlainOp::Flatten>;

}  // namespace tapewatch::nn
