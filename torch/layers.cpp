// The layers with tensors.
#include "torch/nn/layers.h"

#include "nn/construction.h"
#include "nn/forward.h"
#include "torch/support.h"

namespace torch::detail {

namespace functional = nn::functional;

void BuiltInModule::initialise(const std::string& name, Tensor& member, const Tensor& initial, bool is_buffer) {
  if (!(is_buffer ? buffers_ : parameters_).contains(name)) {
    member = is_buffer ? register_buffer(name, initial, site_) : register_parameter(name, initial, true, site_);
  } else if (member.defined() && initial.defined()) {
    const tapewatch::detail::Construction construction(kind(), site_);
    member.detach().copy_(initial.detach());
  }
}

namespace {

std::pair<Tensor, Tensor> tensors_of(const auto& layer) { return {layer.weight, layer.bias}; }

auto initial_tensors(const nn::LinearOptions& o, CallSite site) {
  return tensors_of(tapewatch::nn::Linear(o.in_features(), o.out_features(), {.bias = o.bias()}, site));
}

auto initial_tensors(const nn::LayerNormOptions& o, CallSite site) {
  return tensors_of(tapewatch::nn::LayerNorm(o.normalized_shape(), {o.eps(), o.elementwise_affine()}, site));
}

auto initial_tensors(const nn::GroupNormOptions& o, CallSite site) {
  return tensors_of(tapewatch::nn::GroupNorm(o.num_groups(), o.num_channels(), {o.eps(), o.affine()}, site));
}

auto initial_tensors(const nn::ActivationOptions& o, CallSite site) {
  const tapewatch::detail::Construction construction("PReLU", site);
  return std::pair(full({o.num_parameters()}, o.init()), Tensor());
}

// A given weight is taken from the options, so that reset_parameters() draws new values.
auto initial_tensors(nn::EmbeddingOptions& o, CallSite site) {
  const Tensor drawn = tapewatch::nn::Embedding(o.num_embeddings(), o.embedding_dim(), {o.padding_idx()}, site).weight;
  const Tensor given = std::exchange(o._weight(), {});
  if (given.defined() && given.sizes() != drawn.sizes())
    refuse(str("Embedding: the weight must have shape ", drawn.sizes(), ", got ", given.sizes()), site);
  if (o.padding_idx().value_or(0) < 0) *o.padding_idx() += o.num_embeddings();
  return std::pair(given.defined() ? given : drawn, Tensor());
}

}  // namespace

template <class Options>
void Weighted<Options>::reset() {
  const auto [initial_weight, initial_bias] = initial_tensors(this->options, this->site_);
  this->initialise("weight", weight, initial_weight);
  this->initialise("bias", bias, initial_bias);
}

template <class Options>
Tensor Weighted<Options>::forward(Input x) const {
  const BuiltInModule::Call call(*this);
  const Options& o = this->options;
  if constexpr (std::is_same_v<Options, nn::LinearOptions>) {
    return linear(x.tensor, weight, bias, x.where);
  } else if constexpr (std::is_same_v<Options, nn::LayerNormOptions>) {
    return layer_norm(x.tensor, o.normalized_shape(), weight, bias, o.eps(), true, x.where);
  } else if constexpr (std::is_same_v<Options, nn::GroupNormOptions>) {
    return group_norm(x.tensor, o.num_groups(), weight, bias, o.eps(), true, x.where);
  } else if constexpr (std::is_same_v<Options, nn::EmbeddingOptions>) {
    return embedding(weight, x.tensor, o.padding_idx().value_or(-1), x.where);
  } else {
    return prelu(x.tensor, weight, x.where);
  }
}

template struct Weighted<nn::LinearOptions>;
template struct Weighted<nn::LayerNormOptions>;
template struct Weighted<nn::GroupNormOptions>;
template struct Weighted<nn::EmbeddingOptions>;
template struct Weighted<nn::ActivationOptions>;

Tensor Bags::forward(Input indices, const Tensor& offsets, const Tensor& per_sample_weights) const {
  const Call scope(*this);
  const OpCall call("embedding_bag", indices.where, indices.tensor);
  const int64_t mode = position_of(options.mode(), {kSum, kMean, kMax}, "mode", indices.where);
  if (indices.tensor.dim() != (offsets.defined() ? 1 : 2)) fail("needs a matrix of indices, or a vector and offsets");
  const Tensor given = indices.tensor, all = given.flatten(), places = arange(all.numel(), all.device());
  const Tensor starts = offsets.defined() ? offsets.to(kLong) : arange(given.size(0), all.device()) * given.size(1);
  if (starts.slice(0, 0, 1).any().item<bool>() ||
      (starts.diff(1, 0, {}, starts.new_full({1}, all.numel())) < 0).any().item<bool>())
    fail("the offsets must rise from 0 to at most {}", all.numel());
  const Tensor kept = options.padding_idx() ? places.masked_select(all != *options.padding_idx()) : places;
  Tensor rows = embedding(weight, all.index({kept}));
  if (per_sample_weights.defined()) rows = rows * per_sample_weights.view_as(given).take(kept).unsqueeze(1);
  const Tensor bags = (searchsorted(starts, kept, false, true) - 1).unsqueeze(1).expand_as(rows);
  const int64_t count = starts.numel() - (offsets.defined() && options.include_last_offset() ? 1 : 0);
  const char* const reduction = std::array{"sum", "mean", "amax"}.at(mode);
  return weight.new_zeros({count, weight.size(1)}).scatter_reduce_(0, bags, rows, reduction, false);
}

template <size_t kAxes, bool kIsTransposed>
void Convolution<kAxes, kIsTransposed>::reset() {
  const nn::ConvOptions<kAxes>& o = this->options;
  tapewatch::nn::Sizes<kAxes> kernel = 1;
  kernel.values = *o.kernel_size();
  const tapewatch::nn::Convolution<kAxes, kIsTransposed> initial(o.in_channels(), o.out_channels(), kernel,
                                                                 {.groups = o.groups(), .bias = o.bias()}, this->site_);
  this->initialise("weight", weight, initial.weight);
  this->initialise("bias", bias, initial.bias);
}

template <size_t kAxes, bool kIsTransposed>
Tensor Convolution<kAxes, kIsTransposed>::forward(Input x, const optional<IntArrayRef>& output_size) const {
  const BuiltInModule::Call call(*this);
  const nn::ConvOptions<kAxes>& o = this->options;
  auto settings = functional::ConvFuncOptions<kAxes>()
                      .bias(bias)
                      .stride(o.stride())
                      .padding(o.padding())
                      .output_padding(o.output_padding())
                      .dilation(o.dilation())
                      .groups(o.groups());
  const auto reach = [&](size_t axis) { return (o.kernel_size()->at(axis) - 1) * o.dilation()->at(axis); };
  const ExpandingArray<kAxes>* const widths = std::get_if<0>(&o.padding());
  if (kIsTransposed && o.padding_mode() != kZeros) refuse("a transposed convolution can only pad with zeros", x.where);
  if (output_size && (!kIsTransposed || widths == nullptr || output_size->size() < kAxes))
    refuse(str("this layer cannot give the output size ", *output_size), x.where);
  for (size_t axis = 0; output_size && axis < kAxes; ++axis) {
    const auto dim = static_cast<int64_t>(axis - kAxes);
    settings.output_padding()->at(axis) =
        output_size->end()[dim] -
        ((x.tensor.size(dim, x.where) - 1) * o.stride()->at(axis) - 2 * (*widths)->at(axis) + reach(axis) + 1);
  }
  Tensor input = x.tensor;
  if (o.padding_mode() != kZeros) {
    std::vector<int64_t> margins;
    for (size_t axis = kAxes; axis-- > 0;) {
      const int64_t both = widths != nullptr                   ? 2 * (*widths)->at(axis)
                           : std::get<1>(o.padding()) == kSame ? reach(axis)
                                                               : 0;
      margins.insert(margins.end(), {both / 2, both - both / 2});
    }
    input = functional::pad(input, functional::PadFuncOptions(margins).mode(o.padding_mode()), x.where);
    settings.padding(0);
  }
  constexpr std::tuple kPlain = {&functional::conv1d, &functional::conv2d, &functional::conv3d},
                       kTransposed = {&functional::conv_transpose1d, &functional::conv_transpose2d,
                                      &functional::conv_transpose3d};
  return std::get<kAxes - 1>(kIsTransposed ? kTransposed : kPlain)(input, weight, settings, x.where);
}

template <size_t kAxes, class Options>
void ChannelNorm<kAxes, Options>::reset() {
  const Options& o = this->options;
  const tapewatch::nn::BatchNorm initial(o.num_features(), {o.eps(), o.momentum(), o.affine(), o.track_running_stats()},
                                         this->site_);
  this->initialise("weight", weight, initial.weight);
  this->initialise("bias", bias, initial.bias);
  reset_running_stats();
}

template <size_t kAxes, class Options>
void ChannelNorm<kAxes, Options>::reset_running_stats() {
  const tapewatch::nn::BatchNorm initial(this->options.num_features(),
                                         {.track_running_stats = this->options.track_running_stats()}, this->site_);
  this->initialise("running_mean", running_mean, initial.running_mean, true);
  this->initialise("running_var", running_var, initial.running_var, true);
  this->initialise("num_batches_tracked", num_batches_tracked, initial.num_batches_tracked, true);
}

template <size_t kAxes, class Options>
Tensor ChannelNorm<kAxes, Options>::forward(Input x) const {
  const BuiltInModule::Call call(*this);
  const auto tensors = tapewatch::detail::ChannelNorm::of(*this);
  if constexpr (std::is_same_v<Options, nn::InstanceNormOptions>) {
    return tensors.over_instance(x.tensor, kAxes, this->is_training(), this->options.momentum().value_or(0),
                                 this->options.eps(), x.where);
  } else {
    if (x.tensor.dim(x.where) != kAxes + 2 && (kAxes > 1 || x.tensor.dim() != 2))
      refuse(str(this->kind(), ": the input cannot have shape ", x.tensor.sizes()), x.where);
    return tensors.over_batch(x.tensor, this->is_training(), this->options.momentum(), this->options.eps(), x.where);
  }
}

#define TW_RANK(n)                                      \
  template struct Convolution<n, false>;                \
  template struct Convolution<n, true>;                 \
  template struct ChannelNorm<n, nn::BatchNormOptions>; \
  template struct ChannelNorm<n, nn::InstanceNormOptions>;
TAPEWATCH_FOR_EACH_RANK(TW_RANK)
#undef TW_RANK

}  // namespace torch::detail
