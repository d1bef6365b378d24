// Recurrent layers, packed sequences, attention and transformers.
#include "torch/nn/sequences.h"

#include "nn/forward.h"
#include "tapewatch/init.h"
#include "torch/support.h"

namespace torch::nn::utils::rnn {

using namespace torch::detail;

namespace {

// Whether each sequence has each position, as [positions, sequences].
Tensor is_within(const Tensor& lengths, int64_t positions) {
  return arange(positions, lengths.device()).unsqueeze(1) < lengths;
}

Tensor reordered(const Tensor& x, int64_t dim, const Tensor& order) {
  return order.defined() && x.defined() ? x.index_select(dim, order) : x;
}

}  // namespace

PackedSequence::PackedSequence(Tensor data, Tensor batch_sizes, Tensor sorted_indices, Tensor unsorted_indices)
    : data_(std::move(data)),
      batch_sizes_(std::move(batch_sizes)),
      sorted_indices_(std::move(sorted_indices)),
      unsorted_indices_(std::move(unsorted_indices)) {
  if (sorted_indices_.defined() && !unsorted_indices_.defined()) unsorted_indices_ = sorted_indices_.argsort();
}

PackedSequence pack_padded_sequence(const Tensor& x, const Tensor& lengths, bool batch_first, bool enforce_sorted,
                                    CallSite site) {
  const OpCall call("pack_padded_sequence", site, x, lengths);
  const Tensor padded = batch_first ? x.transpose(0, 1) : x, given = lengths.to(kCPU, kLong);
  if (given.sizes() != IntArrayRef{padded.size(1)} || given.numel() == 0 ||
      ((given < 1) | (given > padded.size(0))).any().item<bool>())
    fail("needs {} lengths from 1 to {}", padded.size(1), padded.size(0));
  const auto [descending, order] = given.sort(0, true);
  if (enforce_sorted && !descending.equal(given)) fail("the lengths must not rise, or enforce_sorted must be false");
  const Tensor sorted_indices = enforce_sorted ? Tensor() : order.to(x.device()),
               is_kept = is_within(descending, descending[0].item<int64_t>());
  return PackedSequence(reordered(padded, 1, sorted_indices).slice(0, 0, is_kept.size(0)).index({is_kept}),
                        is_kept.sum(1), sorted_indices);
}

std::tuple<Tensor, Tensor> pad_packed_sequence(const PackedSequence& sequences, bool batch_first, double padding_value,
                                               optional<int64_t> total_length, CallSite site) {
  const OpCall call("pad_packed_sequence", site, sequences.data());
  const Tensor &data = sequences.data(), &counts = sequences.batch_sizes(), &order = sequences.unsorted_indices();
  const Tensor lengths = is_within(counts, counts[0].item<int64_t>()).sum(1);
  if (total_length.value_or(counts.numel()) < counts.numel())
    fail("total_length must be at least {}, got {}", counts.numel(), *total_length);
  Dims sizes = data.sizes();
  sizes[0] = lengths.numel();
  sizes.insert(0, total_length.value_or(counts.numel()));
  const Tensor padded =
      reordered(data.new_full(sizes, padding_value).index_put_({is_within(lengths, sizes[0])}, data), 1, order);
  return {batch_first ? without_base(padded.transpose(0, 1)) : padded,
          order.defined() ? lengths.index({order.cpu()}) : lengths};
}

Tensor pad_sequence(TensorList sequences, bool batch_first, double padding_value, CallSite site) {
  const OpCall call("pad_sequence", site, sequences);
  int64_t longest = 0;
  for (const Tensor& sequence : sequences) longest = std::max(longest, sequence.size(0));
  std::vector<Tensor> padded = sequences.vec();
  for (Tensor& sequence : padded) {
    std::vector<int64_t> widths(2 * sequence.dim());
    widths.back() = longest - sequence.size(0);
    sequence = constant_pad_nd(sequence, widths, padding_value);
  }
  return stack(padded, batch_first ? 0 : 1);
}

}  // namespace torch::nn::utils::rnn

namespace torch::detail {

using nn::utils::rnn::PackedSequence, nn::utils::rnn::reordered;
using tapewatch::detail::CellState, tapewatch::detail::parts_of, tapewatch::detail::RecurrentWeights,
    tapewatch::detail::state_from;

namespace {

Cell cell_for(Cell cell, OptionTag nonlinearity, CallSite site) {
  return cell == Cell::Tanh && position_of(nonlinearity, {kTanh, kReLU}, "nonlinearity", site) == 1 ? Cell::Relu : cell;
}

tapewatch::nn::RecurrentOptions engine_options(const nn::RNNOptions& o) {
  return {o.num_layers(), o.bias(), o.batch_first(), o.dropout(), o.bidirectional()};
}

}  // namespace

template <Cell kCell>
void Recurrent<kCell>::reset() {
  const std::vector<RecurrentWeights> initial =
      recurrent_weights(kCell, options.input_size(), options.hidden_size(), engine_options(options), site_);
  weights_.resize(initial.size());
  for (size_t i = 0; i < initial.size(); ++i) {
    const std::string suffix = tapewatch::detail::suffix_of_weights(i, options.bidirectional());
    initialise("weight_ih" + suffix, weights_[i].weight_ih, initial[i].weight_ih);
    initialise("weight_hh" + suffix, weights_[i].weight_hh, initial[i].weight_hh);
    initialise("bias_ih" + suffix, weights_[i].bias_ih, initial[i].bias_ih);
    initialise("bias_hh" + suffix, weights_[i].bias_hh, initial[i].bias_hh);
  }
}

template <Cell kCell>
std::tuple<Tensor, StateOf<kCell>> Recurrent<kCell>::forward(Input x, const GivenState<kCell>& state) const {
  const Call call(*this);
  CellState parts = parts_of(state);
  const Tensor output = tapewatch::detail::RecurrentLayers{cell_for(kCell, options.nonlinearity(), x.where), weights_,
                                                           engine_options(options), is_training()}
                            .run(x.tensor, parts, {}, x.where);
  return {output, state_from<StateOf<kCell>>(parts)};
}

template <Cell kCell>
std::tuple<PackedSequence, StateOf<kCell>> Recurrent<kCell>::forward_with_packed_input(const PackedSequence& x,
                                                                                       const GivenState<kCell>& state,
                                                                                       CallSite site) const {
  const Call scope(*this);
  const OpCall call(kind(), site, x.data());
  CellState parts = parts_of(state);
  for (Tensor& part : parts) part = reordered(part, 1, x.sorted_indices());
  const Tensor counts = x.batch_sizes().contiguous();
  const Tensor output =
      tapewatch::detail::RecurrentLayers{cell_for(kCell, options.nonlinearity(), site), weights_,
                                         engine_options(options), is_training()}
          .run(x.data(), parts, {counts.const_data_ptr<int64_t>(), static_cast<size_t>(counts.numel())}, site);
  for (Tensor& part : parts) part = reordered(part, 1, x.unsorted_indices());
  return {PackedSequence(output, counts, x.sorted_indices(), x.unsorted_indices()), state_from<StateOf<kCell>>(parts)};
}

template <Cell kCell>
void RecurrentCell<kCell>::reset() {
  const RecurrentWeights initial =
      recurrent_weights(kCell, options.input_size(), options.hidden_size(), {.bias = options.bias()}, site_)[0];
  initialise("weight_ih", weight_ih, initial.weight_ih);
  initialise("weight_hh", weight_hh, initial.weight_hh);
  initialise("bias_ih", bias_ih, initial.bias_ih);
  initialise("bias_hh", bias_hh, initial.bias_hh);
}

template <Cell kCell>
StateOf<kCell> RecurrentCell<kCell>::forward(Input x, const GivenState<kCell>& state) const {
  const Call scope(*this);
  const OpCall call(kind(), x.where, x.tensor);
  if (x.tensor.dim() != 1 && x.tensor.dim() != 2) fail("needs an input of 1 or 2 dims, got shape {}", x.tensor.sizes());
  Dims sizes = x.tensor.sizes();
  sizes[sizes.size() - 1] = options.hidden_size();
  CellState parts = parts_of(state);
  for (Tensor& part : std::span(parts.data(), kCell == Cell::Lstm ? 2 : 1)) {
    if (!part.defined()) part = x.tensor.new_zeros(sizes);
    if (part.sizes() != sizes) fail("the state must have shape {}, got {}", sizes, part.sizes());
  }
  return state_from<StateOf<kCell>>(next_state(cell_for(kCell, options.nonlinearity(), x.where), parts,
                                               linear(x.tensor, weight_ih, bias_ih),
                                               linear(parts[0], weight_hh, bias_hh)));
}

template class Recurrent<Cell::Tanh>;
template class Recurrent<Cell::Gru>;
template class Recurrent<Cell::Lstm>;
template struct RecurrentCell<Cell::Tanh>;
template struct RecurrentCell<Cell::Gru>;
template struct RecurrentCell<Cell::Lstm>;

void Attention::reset() {
  rename("torch::nn::MultiheadAttention");
  const tapewatch::nn::MultiheadAttention initial(options.embed_dim(), options.num_heads(),
                                                  {options.dropout(), options.bias(), options.kdim(), options.vdim()},
                                                  site_);
  initialise("q_proj_weight", q_proj_weight, initial.q_proj_weight);
  initialise("k_proj_weight", k_proj_weight, initial.k_proj_weight);
  initialise("v_proj_weight", v_proj_weight, initial.v_proj_weight);
  initialise("in_proj_weight", in_proj_weight, initial.in_proj_weight);
  initialise("in_proj_bias", in_proj_bias, initial.in_proj_bias);
  initialise("out_proj", out_proj,
             nn::Linear(nn::LinearOptions(options.embed_dim(), options.embed_dim()).bias(options.bias()), site_));
  if (options.bias()) tapewatch::nn::init::zeros_(out_proj->bias, site_);
}

std::tuple<Tensor, Tensor> Attention::forward(Input query, const Tensor& key, const Tensor& value,
                                              const Tensor& key_padding_mask, bool need_weights,
                                              const Tensor& attn_mask, bool average_attn_weights) const {
  const Call call(*this);
  const tapewatch::detail::AttentionHeads heads{
      in_proj_weight, in_proj_bias,        q_proj_weight,
      k_proj_weight,  v_proj_weight,       out_proj->weight,
      out_proj->bias, options.num_heads(), is_training() ? options.dropout() : 0,
      false};
  Tensor weights;
  const Tensor output =
      heads.attend(query.tensor, key, value, {.key_padding_mask = key_padding_mask, .attn_mask = attn_mask},
                   need_weights ? &weights : nullptr, query.where);
  return {output, need_weights && average_attn_weights ? weights.mean(1, false, {}, query.where) : weights};
}

void EncoderLayer::reset() {
  const int64_t width = options.d_model();
  const nn::LayerNormOptions norm({width});
  initialise(
      "self_attn", self_attn,
      nn::MultiheadAttention(nn::MultiheadAttentionOptions(width, options.nhead()).dropout(options.dropout()), site_));
  initialise("linear1", linear1, nn::Linear(width, options.dim_feedforward(), site_));
  initialise("dropout", dropout, nn::Dropout(options.dropout()));
  initialise("linear2", linear2, nn::Linear(options.dim_feedforward(), width, site_));
  initialise("norm1", norm1, nn::LayerNorm(norm, site_));
  initialise("norm2", norm2, nn::LayerNorm(norm, site_));
  initialise("dropout1", dropout1, nn::Dropout(options.dropout()));
  initialise("dropout2", dropout2, nn::Dropout(options.dropout()));
}

Tensor EncoderLayer::forward(Input x, const Tensor& mask, const Tensor& key_padding_mask) const {
  const tapewatch::detail::ModuleScope scope(scope_of(*this), nullptr);
  const CallSite site = x.where;
  const auto through = [&](const auto& layer, const Tensor& input) { return layer->forward({input, site}); };
  const auto activated = [&](const Tensor& input) {
    if (options.activation().index() == 1) return std::get<1>(options.activation())(input);
    return position_of(std::get<0>(options.activation()), {kReLU, kGELU}, "activation", site) == 0
               ? input.relu(site)
               : gelu(input, "none", site);
  };
  const Tensor heard = std::get<0>(self_attn->forward(x, x.tensor, x.tensor, key_padding_mask, false, mask));
  const Tensor h = through(norm1, x.tensor.add(through(dropout1, heard), 1, site));
  const Tensor mapped = through(linear2, through(dropout, activated(through(linear1, h))));
  return through(norm2, h.add(through(dropout2, mapped), 1, site));
}

// As in libtorch, all layers start as copies of the given one.
void Encoder::reset() {
  if (named_children().contains("layers")) {
    for (const auto& layer : *layers) layer->as<EncoderLayer>()->reset_parameters();
    return;
  }
  layers = register_module("layers", nn::ModuleList());
  for (int64_t i = 0; i < options.num_layers(); ++i) layers->push_back(options.encoder_layer()->clone());
  norm = options.norm().clone();
  if (!norm.is_empty()) register_module("norm", norm.ptr());
}

Tensor Encoder::forward(Input x, const Tensor& mask, const Tensor& key_padding_mask) const {
  Tensor h = x.tensor;
  for (const auto& layer : *layers) h = layer->as<EncoderLayer>()->forward({h, x.where}, mask, key_padding_mask);
  return norm.is_empty() ? h : norm.forward({h, x.where});
}

}  // namespace torch::detail
