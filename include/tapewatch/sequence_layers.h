// Attention and recurrent layers, with PyTorch's names, layouts and initialisation. A sequence is
// [length, batch, features], with `batch_first` [batch, length, features], or without a batch [length, features].
#pragma once

#include <tuple>

#include "tapewatch/nn.h"

namespace tapewatch::detail {

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

struct RecurrentWeights {
  Tensor weight_ih, weight_hh, bias_ih, bias_hh;
};

}  // namespace tapewatch::detail

namespace tapewatch::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  int64_t kdim = 0, vdim = 0;  // the features of the key and the value, if they differ from the query's
  bool batch_first = false;
};

// As in PyTorch's layer, and unlike in scaled_dot_product_attention, a bool mask is true where a key is hidden. A
// floating-point mask is added to the scores.
struct AttentionMasks {
  detail::ByNameOnly by_name_only{};
  Tensor key_padding_mask{};  // [batch, keys]
  Tensor attn_mask{};         // [queries, keys] or [batch * heads, queries, keys]
  bool is_causal = false;
};

// It returns only the output, since the attention weights are never stored.
class MultiheadAttention final : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, MultiheadAttentionOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks = {},
                 TAPEWATCH_SITE) const;
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks = {},
                    TAPEWATCH_SITE) const {
    return forward(query, key, value, masks, site);
  }

  Tensor in_proj_weight, in_proj_bias;                 // of the query, the key and the value, one after another
  Tensor q_proj_weight, k_proj_weight, v_proj_weight;  // in place of in_proj_weight, with kdim or vdim
  Linear out_proj;

 private:
  int64_t heads_;
  MultiheadAttentionOptions options_;
};

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;  // between the layers
  bool bidirectional = false;
};

// The state is h for a GRU, and h and c for an LSTM. Each is [layers * directions, batch, hidden], and starts as zeros
// if it is not given.
template <class State>
class Recurrent final : public Module {
 public:
  Recurrent(int64_t input_size, int64_t hidden_size, RecurrentOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  // Returns the last layer's h at each position, and the final state.
  std::tuple<Tensor, State> forward(const Tensor& x, const State& state = {}, TAPEWATCH_SITE) const;
  std::tuple<Tensor, State> operator()(const Tensor& x, const State& state = {}, TAPEWATCH_SITE) const {
    return forward(x, state, site);
  }

  std::vector<detail::RecurrentWeights> weights;  // for each layer, and within it for each direction

 private:
  RecurrentOptions options_;
};

using GRU = Recurrent<Tensor>;
using LSTM = Recurrent<std::tuple<Tensor, Tensor>>;

}  // namespace tapewatch::nn
