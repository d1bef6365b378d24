// The built-in modules, except the containers and those for sequences.
#pragma once

#include "torch/nn/built_in.h"
#include "torch/nn/functional.h"

namespace torch::detail {

// A layer that is a function of its inputs and its options.
template <class Options, auto kFunction, class... FurtherInputs>
struct Stateless : Layer<Options> {
  using Layer<Options>::Layer;
  Tensor forward(Input x, const FurtherInputs&... others) const {
    const BuiltInModule::Call call(*this);
    if constexpr (std::is_same_v<Options, nn::NoOptions>) {
      return kFunction(x);
    } else {
      return kFunction(x.tensor, others..., this->options, x.where);
    }
  }
};

// The weights of a loss are buffers, so that to() moves them.
template <auto kFunction>
struct Loss : Stateless<nn::LossOptions, kFunction, Tensor> {
  using Stateless<nn::LossOptions, kFunction, Tensor>::Stateless;
  void reset() override {
    this->initialise("weight", weight, this->options.weight(), true);
    this->initialise("pos_weight", pos_weight, this->options.pos_weight(), true);
  }
  Tensor weight, pos_weight;
};

template <auto kFunction>
struct Dropout : Layer<nn::DropoutOptions> {
  using Layer::Layer;
  Tensor forward(Input x) const {
    const Call call(*this);
    return kFunction(x.tensor, nn::DropoutOptions(options).training(is_training()), x.where);
  }
};

template <size_t kAxes, auto kFunction, auto kWithIndices>
struct MaxPool : Stateless<nn::PoolOptions<kAxes>, kFunction> {
  using Stateless<nn::PoolOptions<kAxes>, kFunction>::Stateless;
  std::tuple<Tensor, Tensor> forward_with_indices(Input x) const {
    const BuiltInModule::Call call(*this);
    return max_pooled(kWithIndices, x.tensor, this->options, x.where);
  }
};

template <size_t kAxes, auto kFunction>
struct MaxUnpool : Layer<nn::PoolOptions<kAxes>> {
  using Layer<nn::PoolOptions<kAxes>>::Layer;
  Tensor forward(Input x, const Tensor& indices, const optional<std::vector<int64_t>>& output_size = nullopt) const {
    const BuiltInModule::Call call(*this);
    return kFunction(x.tensor, indices, nn::PoolOptions<kAxes>(this->options).output_size(output_size), x.where);
  }
};

inline Tensor unchanged(Input x) { return x.tensor; }
inline Tensor flattened(const Tensor& x, const nn::FlattenOptions& options, CallSite site) {
  return x.flatten(options.start_dim(), options.end_dim(), site);
}
inline Tensor unflattened(const Tensor& x, const nn::UnflattenOptions& options, CallSite site) {
  return x.unflatten(options.dim(), options.sizes(), site);
}
template <size_t kAxes, OptionTag kMode>
Tensor padded(const Tensor& x, const nn::PaddingOptions<kAxes>& options, CallSite site) {
  return nn::functional::pad(
      x, nn::functional::PadFuncOptions(IntArrayRef(options.padding()).vec()).mode(kMode).value(options.value()), site);
}

// The layers with tensors. Each takes its initial values from the layer of the same name in tapewatch::nn.
template <class Options>
struct Weighted : Layer<Options> {
  using Layer<Options>::Layer;
  void reset() override;
  Tensor forward(Input x) const;
  Tensor weight, bias;
};

// Each row of `indices` is a bag. For a vector, `offsets` tells where each bag starts.
struct Bags : Weighted<nn::EmbeddingOptions> {
  using Weighted::Weighted;
  Tensor forward(Input indices, const Tensor& offsets = {}, const Tensor& per_sample_weights = {}) const;
};

template <size_t kAxes, bool kIsTransposed>
struct Convolution : Layer<nn::ConvOptions<kAxes>> {
  using Layer<nn::ConvOptions<kAxes>>::Layer;
  void reset() override;
  // Only a transposed convolution takes an output size, from which it computes its output padding.
  Tensor forward(Input x, const optional<IntArrayRef>& output_size = nullopt) const;
  Tensor weight, bias;
};

template <size_t kAxes, class Options>
struct ChannelNorm : Layer<Options> {
  using Layer<Options>::Layer;
  void reset() override;
  void reset_running_stats();
  Tensor forward(Input x) const;
  Tensor weight, bias, running_mean, running_var, num_batches_tracked;
};

}  // namespace torch::detail

namespace torch::nn {

TAPEWATCH_MODULE(Linear, detail::Weighted<LinearOptions>);
TAPEWATCH_MODULE(Embedding, detail::Weighted<EmbeddingOptions>);
TAPEWATCH_MODULE(EmbeddingBag, detail::Bags);
TAPEWATCH_MODULE(LayerNorm, detail::Weighted<LayerNormOptions>);
TAPEWATCH_MODULE(GroupNorm, detail::Weighted<GroupNormOptions>);
TAPEWATCH_MODULE(PReLU, detail::Weighted<ActivationOptions>);

TAPEWATCH_MODULE(Identity, detail::Stateless<NoOptions, detail::unchanged>);
TAPEWATCH_MODULE(Sigmoid, detail::Stateless<NoOptions, at::sigmoid>);
TAPEWATCH_MODULE(Tanh, detail::Stateless<NoOptions, at::tanh>);
TAPEWATCH_MODULE(SiLU, detail::Stateless<NoOptions, at::silu>);
TAPEWATCH_MODULE(Mish, detail::Stateless<NoOptions, at::mish>);
TAPEWATCH_MODULE(LogSigmoid, detail::Stateless<NoOptions, at::log_sigmoid>);
TAPEWATCH_MODULE(Softsign, detail::Stateless<NoOptions, at::softsign>);
TAPEWATCH_MODULE(ReLU, detail::Stateless<ActivationOptions, functional::relu>);
TAPEWATCH_MODULE(ReLU6, detail::Stateless<ActivationOptions, functional::relu6>);
TAPEWATCH_MODULE(SELU, detail::Stateless<ActivationOptions, functional::selu>);
TAPEWATCH_MODULE(LeakyReLU, detail::Stateless<ActivationOptions, functional::leaky_relu>);
TAPEWATCH_MODULE(ELU, detail::Stateless<ActivationOptions, functional::elu>);
TAPEWATCH_MODULE(GELU, detail::Stateless<ActivationOptions, functional::gelu>);
TAPEWATCH_MODULE(GLU, detail::Stateless<SoftmaxOptions, functional::glu>);
TAPEWATCH_MODULE(Softplus, detail::Stateless<ActivationOptions, functional::softplus>);
TAPEWATCH_MODULE(Hardtanh, detail::Stateless<ActivationOptions, functional::hardtanh>);
TAPEWATCH_MODULE(Softmax, detail::Stateless<SoftmaxOptions, functional::softmax>);
TAPEWATCH_MODULE(LogSoftmax, detail::Stateless<SoftmaxOptions, functional::log_softmax>);
TAPEWATCH_MODULE(Flatten, detail::Stateless<FlattenOptions, detail::flattened>);
TAPEWATCH_MODULE(Unflatten, detail::Stateless<UnflattenOptions, detail::unflattened>);
TAPEWATCH_MODULE(Upsample, detail::Stateless<UpsampleOptions, functional::interpolate>);
TAPEWATCH_MODULE(PixelShuffle, detail::Stateless<PixelShuffleOptions, functional::pixel_shuffle>);
TAPEWATCH_MODULE(Unfold, detail::Stateless<WindowOptions<false>, functional::unfold>);
TAPEWATCH_MODULE(Fold, detail::Stateless<WindowOptions<true>, functional::fold>);
TAPEWATCH_MODULE(LocalResponseNorm, detail::Stateless<LocalResponseNormOptions, functional::local_response_norm>);
TAPEWATCH_MODULE(Dropout, detail::Dropout<functional::dropout>);
TAPEWATCH_MODULE(Dropout2d, detail::Dropout<functional::dropout2d>);
TAPEWATCH_MODULE(Dropout3d, detail::Dropout<functional::dropout3d>);

TAPEWATCH_MODULE(MSELoss, detail::Loss<functional::mse_loss>);
TAPEWATCH_MODULE(L1Loss, detail::Loss<functional::l1_loss>);
TAPEWATCH_MODULE(SmoothL1Loss, detail::Loss<functional::smooth_l1_loss>);
TAPEWATCH_MODULE(HuberLoss, detail::Loss<functional::huber_loss>);
TAPEWATCH_MODULE(KLDivLoss, detail::Loss<functional::kl_div>);
TAPEWATCH_MODULE(CrossEntropyLoss, detail::Loss<functional::cross_entropy>);
TAPEWATCH_MODULE(NLLLoss, detail::Loss<functional::nll_loss>);
TAPEWATCH_MODULE(BCELoss, detail::Loss<functional::binary_cross_entropy>);
TAPEWATCH_MODULE(BCEWithLogitsLoss, detail::Loss<functional::binary_cross_entropy_with_logits>);
TAPEWATCH_MODULE(TripletMarginLoss, detail::Stateless<LossOptions, functional::triplet_margin_loss, Tensor, Tensor>);
TAPEWATCH_MODULE(MarginRankingLoss, detail::Stateless<LossOptions, functional::margin_ranking_loss, Tensor, Tensor>);
TAPEWATCH_MODULE(CosineSimilarity,
                 detail::Stateless<functional::CosineSimilarityFuncOptions, functional::cosine_similarity, Tensor>);
TAPEWATCH_MODULE(PairwiseDistance,
                 detail::Stateless<functional::PairwiseDistanceFuncOptions, functional::pairwise_distance, Tensor>);

#define TAPEWATCH_RANK(n)                                                                                           \
  TAPEWATCH_MODULE(Conv##n##d, detail::Convolution<n, false>);                                                      \
  TAPEWATCH_MODULE(ConvTranspose##n##d, detail::Convolution<n, true>);                                              \
  TAPEWATCH_MODULE(BatchNorm##n##d, detail::ChannelNorm<n, BatchNormOptions>);                                      \
  TAPEWATCH_MODULE(InstanceNorm##n##d, detail::ChannelNorm<n, InstanceNormOptions>);                                \
  TAPEWATCH_MODULE(MaxPool##n##d, detail::MaxPool<n, functional::max_pool##n##d, at::max_pool##n##d_with_indices>); \
  TAPEWATCH_MODULE(MaxUnpool##n##d, detail::MaxUnpool<n, functional::max_unpool##n##d>);                            \
  TAPEWATCH_MODULE(AvgPool##n##d, detail::Stateless<PoolOptions<n>, functional::avg_pool##n##d>);                   \
  TAPEWATCH_MODULE(AdaptiveAvgPool##n##d,                                                                           \
                   detail::Stateless<AdaptivePoolOptions<n>, functional::adaptive_avg_pool##n##d>);                 \
  TAPEWATCH_MODULE(AdaptiveMaxPool##n##d,                                                                           \
                   detail::Stateless<AdaptivePoolOptions<n>, functional::adaptive_max_pool##n##d>);                 \
  TAPEWATCH_MODULE(ReflectionPad##n##d, detail::Stateless<PaddingOptions<n>, detail::padded<n, kReflect>>);         \
  TAPEWATCH_MODULE(ReplicationPad##n##d, detail::Stateless<PaddingOptions<n>, detail::padded<n, kReplicate>>);      \
  TAPEWATCH_MODULE(ConstantPad##n##d, detail::Stateless<PaddingOptions<n>, detail::padded<n, kConstant>>);          \
  TAPEWATCH_MODULE(ZeroPad##n##d, detail::Stateless<PaddingOptions<n>, detail::padded<n, kConstant>>);
TAPEWATCH_FOR_EACH_RANK(TAPEWATCH_RANK)
#undef TAPEWATCH_RANK

}  // namespace torch::nn
