// The forward passes that are more than one op. The layers of torch/ use them too.
#pragma once

#include <array>
#include <span>

#include "tapewatch/sequence_layers.h"

namespace tapewatch::detail {

// The tensors of a BatchNorm or an InstanceNorm.
struct ChannelNorm {
  static ChannelNorm of(const auto& layer) {
    return {layer.weight, layer.bias, layer.running_mean, layer.running_var, layer.num_batches_tracked};
  }
  Tensor over_batch(const Tensor& x, bool is_training, std::optional<double> momentum, double eps, CallSite site) const;
  Tensor over_instance(const Tensor& x, int axes, bool is_training, double momentum, double eps, CallSite site) const;

  const Tensor &weight, &bias, &running_mean, &running_var, &batches;
};

Tensor interpolated(const Tensor& x, const nn::UpsampleOptions& options, CallSite site);

struct AttentionHeads {
  // If `weights` is not null, it gets the attention weights [batch, heads, queries, keys], and is_causal must be off.
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const nn::AttentionMasks& masks,
                Tensor* weights, CallSite site) const;

  const Tensor &in_proj_weight, &in_proj_bias, &q_proj_weight, &k_proj_weight, &v_proj_weight, &out_weight, &out_bias;
  int64_t count;
  double dropout;
  bool batch_first;
};

using CellState = std::array<Tensor, 2>;  // h, and for an LSTM c

// Convert from and to the state that users see: h, or a tuple of h and c.
inline CellState parts_of(const Tensor& state) { return {state}; }
inline CellState parts_of(const std::optional<std::tuple<Tensor, Tensor>>& state) {
  return state ? CellState{std::get<0>(*state), std::get<1>(*state)} : CellState();
}
template <class State>
State state_from(const CellState& parts) {
  if constexpr (std::is_same_v<State, Tensor>) {
    return parts[0];
  } else {
    return {parts[0], parts[1]};
  }
}

// One position. `from_input` and `from_state` hold the gates' terms side by side, in PyTorch's order.
CellState next_state(Cell cell, const CellState& state, const Tensor& from_input, const Tensor& from_state);

std::vector<RecurrentWeights> recurrent_weights(Cell cell, int64_t input_size, int64_t hidden_size,
                                                const nn::RecurrentOptions& options, CallSite site);
// Such as "_l1_reverse".
std::string suffix_of_weights(size_t index, bool bidirectional);

struct RecurrentLayers {
  // Returns the last layer's h at each position, and replaces `state`. With `batch_sizes`, x is a packed sequence: the
  // rows of all positions in turn, where each position has only the first so many sequences.
  Tensor run(const Tensor& x, CellState& state, IntArrayRef batch_sizes, CallSite site) const;

  Cell cell;
  std::span<const RecurrentWeights> weights;
  nn::RecurrentOptions options;
  bool is_training;
};

}  // namespace tapewatch::detail
