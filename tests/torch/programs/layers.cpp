// Each built-in layer: how it prints, its tensors' names, its result and its gradients.
#include "programs.h"

namespace programs {
namespace {

std::vector<Tensor> introduce(std::ostream& out, nn::Module& layer, const Tensor& x) {
  fill_with_waves(layer);
  out << layer << ' ' << layer.name();
  for (const auto& item : layer.named_parameters()) out << ' ' << item.key() << item->sizes();
  for (const auto& item : layer.named_buffers()) out << ' ' << item.key();
  out << '\n';
  std::vector<Tensor> leaves = layer.parameters();
  leaves.push_back(x.requires_grad_());
  return leaves;
}

void run_each(std::ostream& out, const Tensor& x, const nn::Sequential& layers) {
  for (nn::AnyModule layer : *layers) {  // NOLINT(performance-for-range-copy): libtorch's forward() is not const
    const std::vector<Tensor> leaves = introduce(out, *layer.ptr(), x);
    const Tensor input = x.clone();
    show(out, "result", layer.forward(input), leaves);
    layer.ptr()->eval();
    show(out, "the input, and a clone in eval",
         torch::cat({input.flatten(), layer.clone().forward(x.clone()).flatten()}));
  }
}

void run_losses(std::ostream& out) {
  const Tensor x = wave({4, 3}).requires_grad_(), y = wave({4, 3}, 1).sigmoid(), weight = wave({3}) + 2,
               labels = torch::tensor({0, 2, 1, 2});
  show(out, "mse", nn::MSELoss(nn::MSELossOptions(torch::kNone))(x, y), {x});
  show(out, "l1", nn::L1Loss(torch::kSum)(x, y), {x});
  show(out, "smooth l1", nn::SmoothL1Loss(nn::SmoothL1LossOptions().beta(0.5))(x, y), {x});
  show(out, "huber", nn::HuberLoss(nn::HuberLossOptions().delta(0.5))(x, y), {x});
  show(out, "kl", nn::KLDivLoss(nn::KLDivLossOptions().reduction(torch::kBatchMean).log_target(true))(x, y), {x});
  show(out, "cross entropy",
       nn::CrossEntropyLoss(nn::CrossEntropyLossOptions().weight(weight).ignore_index(1))(x, labels), {x});
  show(out, "nll", nn::NLLLoss(nn::NLLLossOptions().weight(weight))(x, labels), {x});
  show(out, "bce", nn::BCELoss(nn::BCELossOptions().weight(weight))(x.sigmoid(), y), {x});
  show(out, "bce at the ends", F::binary_cross_entropy(y.round(), y));
  show(out, "bce with logits", nn::BCEWithLogitsLoss(nn::BCEWithLogitsLossOptions().pos_weight(weight))(x, y), {x});
  show(out, "triplet", nn::TripletMarginLoss(nn::TripletMarginLossOptions().margin(0.2))(x, y, -y), {x});
  show(out, "ranking",
       nn::MarginRankingLoss()(x, y, (x * y).detach().cos().round() * 2 - 1) + F::softmin(x, 1) + F::normalize(x), {x});
  show(out, "distances", nn::CosineSimilarity()(x, y) + nn::PairwiseDistance()(x, y), {x});
}

void run_bags(std::ostream& out) {
  const Tensor indices = torch::tensor({3, 1, 1, 0, 2, 1});
  const nn::EmbeddingBagOptions options(4, 2);
  for (const auto& each : {options, nn::EmbeddingBagOptions(options).mode(torch::kMax).include_last_offset(true),
                           nn::EmbeddingBagOptions(options).padding_idx(1)}) {
    nn::EmbeddingBag bags(each);
    introduce(out, *bags, wave({1}));
    show(out, "bags", bags(indices, torch::tensor({0, 2, 2, 6})));
    // With that option, libtorch loses the last row, and Python does not.
    if (!each.include_last_offset()) show(out, "rows as bags", bags(indices.view({3, 2})), {bags->weight});
  }
  nn::Embedding frozen = nn::Embedding::from_pretrained(wave({4, 2}));
  auto tuned = nn::EmbeddingBag::from_pretrained(wave({4, 2}), nn::EmbeddingBagFromPretrainedOptions().freeze(false));
  out << frozen << " " << frozen->weight.requires_grad() << "\n";
  show(out, "pretrained", frozen(indices) + tuned(indices.view({6, 1})), {tuned->weight});
  nn::EmbeddingBag sums(nn::EmbeddingBagOptions(options).mode(torch::kSum));
  const Tensor weights = wave({6}).requires_grad_();
  fill_with_waves(*sums);
  show(out, "weighted bags", sums(indices, torch::tensor({0, 4}), weights), {sums->weight, weights});
}

template <class Layer>
void run_recurrent(std::ostream& out, Layer&& layer) {
  namespace rnn = nn::utils::rnn;
  const Tensor x = wave({4, 3, 2});
  const std::vector<Tensor> leaves = introduce(out, *layer, x);
  show(out, "padded", std::get<0>(layer(x)), leaves);
  const auto [packed, state] =
      layer->forward_with_packed_input(rnn::pack_padded_sequence(x, torch::tensor({2, 4, 1}), false, false));
  const auto [padded, lengths] = rnn::pad_packed_sequence(packed, true, 0.5, 5);
  show(out, "packed", padded, leaves);
  show(out, "lengths", lengths);
  show(out, "continued",
       std::get<0>(layer->forward_with_packed_input(
                       rnn::pack_padded_sequence(x, torch::tensor({1, 2, 3}), false, false), state))
           .data(),
       leaves);
}

void run_sequences(std::ostream& out) {
  run_recurrent(out, nn::LSTM(nn::LSTMOptions(2, 3).num_layers(2).bidirectional(true)));
  run_recurrent(out, nn::GRU(nn::GRUOptions(2, 3).bias(false)));
  run_recurrent(out, nn::RNN(nn::RNNOptions(2, 3).nonlinearity(torch::kReLU)));
  run_each(out, wave({2, 3}), nn::Sequential(nn::GRUCell(3, 2), nn::RNNCell(nn::RNNCellOptions(3, 2).bias(false))));
  show(out, "pad_sequence", nn::utils::rnn::pad_sequence({wave({1, 2}), wave({3, 2})}, true, -1));

  const Tensor x = wave({3, 2, 4}), memory = wave({5, 2, 3}), hidden = torch::arange(5) > torch::tensor({{1}, {3}});
  nn::MultiheadAttention attention(nn::MultiheadAttentionOptions(4, 2).kdim(3).vdim(3));
  std::vector<Tensor> leaves = introduce(out, *attention, x);
  const auto [output, weights] = attention(x, memory, memory, hidden);
  show(out, "attention", output, leaves);
  show(out, "weights", weights, {x});
  const auto layer = nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(5).dropout(0).activation(torch::kGELU);
  nn::TransformerEncoder encoder(
      nn::TransformerEncoderOptions(layer, 2).norm(nn::AnyModule(nn::LayerNorm(nn::LayerNormOptions({4})))));
  leaves = introduce(out, *encoder, x);
  show(out, "encoder", encoder(x, nn::TransformerImpl::generate_square_subsequent_mask(3).to(x.dtype())), leaves);
}

}  // namespace

void run_layers(std::ostream& out) {
  run_each(out, wave({2, 4}) * 7,
           nn::Sequential(
               nn::Linear(nn::LinearOptions(4, 3).bias(false)), nn::BatchNorm1d(4), nn::Identity(), nn::Sigmoid(),
               nn::Tanh(), nn::SiLU(), nn::Mish(), nn::LogSigmoid(), nn::Softsign(), nn::ReLU(true), nn::ReLU6(),
               nn::SELU(), nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.2).inplace(true)),
               nn::ELU(nn::ELUOptions().alpha(0.5).inplace(true)), nn::PReLU(nn::PReLUOptions().num_parameters(4)),
               nn::GELU(), nn::GLU(), nn::Softplus(), nn::Hardtanh(), nn::Softmax(1), nn::LogSoftmax(0), nn::Dropout(0),
               nn::LayerNorm(nn::LayerNormOptions({4}))));
  run_each(
      out, wave({2, 4, 7}),
      nn::Sequential(
          nn::Conv1d(nn::Conv1dOptions(4, 2, 4).padding(torch::kSame).padding_mode(torch::kCircular)),
          nn::ConvTranspose1d(4, 2, 3), nn::MaxPool1d(2), nn::AdaptiveAvgPool1d(3), nn::ReplicationPad1d(2),
          nn::InstanceNorm1d(4), nn::GroupNorm(2, 4), nn::Fold(nn::FoldOptions({2, 6}, 2).padding({0, 1})),
          nn::Upsample(nn::UpsampleOptions().size(std::vector<int64_t>{9}).mode(torch::kLinear).align_corners(true))));
  run_each(out, wave({2, 4, 5, 6}),
           nn::Sequential(
               nn::Conv2d(nn::Conv2dOptions(4, 2, {2, 3}).padding(torch::kSame).dilation({1, 2}).groups(2).bias(false)),
               nn::Conv2d(nn::Conv2dOptions(4, 1, 3).stride(2).padding({1, 2}).padding_mode(torch::kReflect)),
               nn::ConvTranspose2d(nn::ConvTranspose2dOptions(4, 1, 3).stride(2).padding(1).output_padding(1)),
               nn::BatchNorm2d(nn::BatchNorm2dOptions(4).momentum(std::nullopt)),
               nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).ceil_mode(true)),
               nn::AvgPool2d(nn::AvgPool2dOptions({2, 3}).padding(1).count_include_pad(false)),
               nn::AdaptiveAvgPool2d(nn::AdaptiveAvgPool2dOptions({std::nullopt, 2})), nn::AdaptiveMaxPool2d(2),
               nn::ZeroPad2d(nn::ZeroPad2dOptions({1, 0, 2, 1})), nn::ReflectionPad2d(1),
               nn::ConstantPad2d(nn::ConstantPad2dOptions(1, 0.5)), nn::PixelShuffle(2),
               nn::LocalResponseNorm(nn::LocalResponseNormOptions(2).alpha(0.5)), nn::Flatten(), nn::Dropout2d(0),
               nn::Unfold(nn::UnfoldOptions({2, 3}).dilation({2, 1}).padding({0, 1}).stride({1, 2})),
               nn::Upsample(nn::UpsampleOptions()
                                .scale_factor(std::vector<double>{1.5, 2})
                                .mode(torch::kBicubic)
                                .align_corners(false))));
  run_each(out, wave({2, 2, 3, 3, 4}),
           nn::Sequential(nn::Conv3d(2, 1, 2), nn::BatchNorm3d(2),
                          nn::InstanceNorm3d(nn::InstanceNorm3dOptions(2).affine(true).track_running_stats(true)),
                          nn::AvgPool3d(2)));

  const Tensor x = wave({1, 2, 5, 4}).requires_grad_();
  const auto [maxima, places] = nn::MaxPool2d(2)->forward_with_indices(x);
  show(out, "unpooled", nn::MaxUnpool2d(2)(maxima, places), {x});
  show(out, "unpooled to a size", nn::MaxUnpool2d(2)(maxima, places, x.sizes().vec()), {x});
  show(out, "area", F::interpolate(x, F::InterpolateFuncOptions().size(std::vector<int64_t>{2, 3}).mode(torch::kArea)),
       {x});
  const Tensor scale = wave({2}) + 2;
  show(out, "norms",
       F::batch_norm(x, -scale, scale, F::BatchNormFuncOptions().weight(scale)) +
           F::group_norm(x, F::GroupNormFuncOptions(2).weight(scale).bias(-scale)),
       {x});
  nn::ParameterDict named;
  named->insert("scale", scale);
  out << *named << named->contains("scale") << named["scale"].is_same(scale) << '\n';
  nn::ConvTranspose2d up(nn::ConvTranspose2dOptions(2, 1, 3).stride(2));
  fill_with_waves(*up);
  show(out, "output size", up->forward(x, torch::IntArrayRef{12, 9}), {x});
  nn::Embedding words(nn::EmbeddingOptions(4, 2).padding_idx(-1));
  introduce(out, *words, x);
  show(out, "words", words(torch::tensor({3, 1, 1})), {words->weight});
  run_bags(out);
  run_losses(out);
  run_sequences(out);
}

}  // namespace programs
