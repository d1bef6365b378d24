// Recurrent layers, attention and transformers.
#pragma once

#include "tapewatch/sequence_layers.h"
#include "torch/nn/containers.h"
#include "torch/nn/layers.h"

namespace torch::nn::utils::rnn {

// Sequences of several lengths, longest first. `data` has their rows at each position in turn, and `batch_sizes`
// counts those rows.
class PackedSequence {
 public:
  explicit PackedSequence(Tensor data, Tensor batch_sizes, Tensor sorted_indices = {}, Tensor unsorted_indices = {});
  const Tensor& data() const { return data_; }
  const Tensor& batch_sizes() const { return batch_sizes_; }
  const Tensor& sorted_indices() const { return sorted_indices_; }
  const Tensor& unsorted_indices() const { return unsorted_indices_; }

 private:
  Tensor data_, batch_sizes_, sorted_indices_, unsorted_indices_;
};

PackedSequence pack_padded_sequence(const Tensor& x, const Tensor& lengths, bool batch_first = false,
                                    bool enforce_sorted = true, TAPEWATCH_SITE);
// Returns the padded sequences and their lengths.
std::tuple<Tensor, Tensor> pad_packed_sequence(const PackedSequence& sequences, bool batch_first = false,
                                               double padding_value = 0, optional<int64_t> total_length = nullopt,
                                               TAPEWATCH_SITE);
Tensor pad_sequence(TensorList sequences, bool batch_first = false, double padding_value = 0, TAPEWATCH_SITE);

}  // namespace torch::nn::utils::rnn

namespace torch::detail {

using tapewatch::detail::Cell;

// The state is h, or for an LSTM h and c. Cell::Tanh stands for an RNN with either nonlinearity.
template <Cell kCell>
using StateOf = std::conditional_t<kCell == Cell::Lstm, std::tuple<Tensor, Tensor>, Tensor>;
template <Cell kCell>
using GivenState = std::conditional_t<kCell == Cell::Lstm, optional<StateOf<kCell>>, Tensor>;

template <Cell kCell>
class Recurrent : public Layer<nn::RNNOptions> {
 public:
  using Layer::Layer;
  void reset() override;
  std::tuple<Tensor, StateOf<kCell>> forward(Input x, const GivenState<kCell>& state = {}) const;
  std::tuple<nn::utils::rnn::PackedSequence, StateOf<kCell>> forward_with_packed_input(
      const nn::utils::rnn::PackedSequence& x, const GivenState<kCell>& state = {}, TAPEWATCH_SITE) const;
  std::vector<Tensor> all_weights() const { return parameters(false); }
  void flatten_parameters() {}

 private:
  std::vector<tapewatch::detail::RecurrentWeights> weights_;
};

template <Cell kCell>
struct RecurrentCell : Layer<nn::RNNOptions> {
  using Layer::Layer;
  void reset() override;
  StateOf<kCell> forward(Input x, const GivenState<kCell>& state = {}) const;
  Tensor weight_ih, weight_hh, bias_ih, bias_hh;
};

struct Attention : Layer<nn::MultiheadAttentionOptions> {
  using Layer::Layer;
  void reset() override;
  // Without `need_weights` the second result is undefined, and the weights are never stored.
  std::tuple<Tensor, Tensor> forward(Input query, const Tensor& key, const Tensor& value,
                                     const Tensor& key_padding_mask = {}, bool need_weights = true,
                                     const Tensor& attn_mask = {}, bool average_attn_weights = true) const;
  Tensor in_proj_weight, in_proj_bias, q_proj_weight, k_proj_weight, v_proj_weight;
  nn::Linear out_proj = nullptr;
};

}  // namespace torch::detail

namespace torch::nn {

TAPEWATCH_MODULE(RNN, detail::Recurrent<detail::Cell::Tanh>);
TAPEWATCH_MODULE(GRU, detail::Recurrent<detail::Cell::Gru>);
TAPEWATCH_MODULE(LSTM, detail::Recurrent<detail::Cell::Lstm>);
TAPEWATCH_MODULE(RNNCell, detail::RecurrentCell<detail::Cell::Tanh>);
TAPEWATCH_MODULE(GRUCell, detail::RecurrentCell<detail::Cell::Gru>);
TAPEWATCH_MODULE(LSTMCell, detail::RecurrentCell<detail::Cell::Lstm>);
TAPEWATCH_MODULE(MultiheadAttention, detail::Attention);

}  // namespace torch::nn

namespace torch::detail {

struct EncoderLayer : Layer<nn::TransformerEncoderLayerOptions> {
  using Layer::Layer;
  void reset() override;
  Tensor forward(Input x, const Tensor& mask = {}, const Tensor& key_padding_mask = {}) const;
  nn::MultiheadAttention self_attn = nullptr;
  nn::Linear linear1 = nullptr, linear2 = nullptr;
  nn::LayerNorm norm1 = nullptr, norm2 = nullptr;
  nn::Dropout dropout = nullptr, dropout1 = nullptr, dropout2 = nullptr;
};

}  // namespace torch::detail

namespace torch::nn {

TAPEWATCH_MODULE(TransformerEncoderLayer, detail::EncoderLayer);

struct TransformerEncoderOptions {
  TransformerEncoderOptions(TransformerEncoderLayer encoder_layer, int64_t num_layers)
      : encoder_layer_(std::move(encoder_layer)), num_layers_(num_layers) {}
  TransformerEncoderOptions(const TransformerEncoderLayerOptions& layer, int64_t num_layers, TAPEWATCH_SITE)
      : encoder_layer_(layer, site), num_layers_(num_layers) {}
  TORCH_ARG(TransformerEncoderLayer, encoder_layer);
  TORCH_ARG(int64_t, num_layers);
  TORCH_ARG(AnyModule, norm);
};

}  // namespace torch::nn

namespace torch::detail {

struct Encoder : Layer<nn::TransformerEncoderOptions> {
  using Layer::Layer;
  void reset() override;
  Tensor forward(Input x, const Tensor& mask = {}, const Tensor& key_padding_mask = {}) const;
  nn::ModuleList layers = nullptr;
  nn::AnyModule norm;
};

}  // namespace torch::detail

namespace torch::nn {

TAPEWATCH_MODULE(TransformerEncoder, detail::Encoder);

// Of the whole transformer, there is only this.
struct TransformerImpl {
  TransformerImpl() = delete;
  static Tensor generate_square_subsequent_mask(int64_t size, TAPEWATCH_SITE) {
    return full({size, size}, -HUGE_VAL, {}, site).triu(1, site);
  }
};

}  // namespace torch::nn

#undef TAPEWATCH_MODULE
