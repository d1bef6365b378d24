// Recurrent layers. One matrix product maps the inputs at all positions, and only the state's own map runs in the loop.
#include "autograd/record.h"
#include "nn/construction.h"
#include "nn/forward.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/layers.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

const char* name_of(Cell cell) { return cell == Cell::Lstm ? "LSTM" : cell == Cell::Gru ? "GRU" : "RNN"; }
size_t parts_in(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }
int64_t gates_in(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

// Advances the sequences that have this position, which are the first ones. Returns their h.
Tensor advance(Cell cell, const RecurrentWeights& weights, CellState& state, const Tensor& from_input) {
  const int64_t rows = from_input.size(0);
  const bool has_all = rows == state[0].size(0);
  CellState active = state;
  for (size_t i = 0; i < parts_in(cell) && !has_all; ++i) active[i] = state[i].narrow(0, 0, rows);
  active = next_state(cell, active, from_input, linear(active[0], weights.weight_hh, weights.bias_hh));
  for (size_t i = 0; i < parts_in(cell); ++i)
    state[i] = has_all ? active[i] : cat({active[i], state[i].slice(0, rows)});
  return active[0];
}

template <class State>
constexpr Cell kCellWith = std::is_same_v<State, Tensor> ? Cell::Gru : Cell::Lstm;

}  // namespace

CellState detail::next_state(Cell cell, const CellState& state, const Tensor& from_input, const Tensor& from_state) {
  if (cell == Cell::Gru) {
    const int64_t size = state[0].size(-1);
    const Tensor gates = (from_input.narrow(-1, 0, 2 * size) + from_state.narrow(-1, 0, 2 * size)).sigmoid();
    const Tensor candidate =
        (from_input.slice(-1, 2 * size) + gates.narrow(-1, 0, size) * from_state.slice(-1, 2 * size)).tanh();
    return {candidate + gates.slice(-1, size) * (state[0] - candidate)};
  }
  const Tensor sum = from_input + from_state;
  if (cell != Cell::Lstm) return {cell == Cell::Tanh ? sum.tanh() : sum.relu()};
  const std::vector<Tensor> terms = sum.chunk(4, -1);  // input, forget, cell and output
  const Tensor c = terms[1].sigmoid() * state[1] + terms[0].sigmoid() * terms[2].tanh();
  return {terms[3].sigmoid() * c.tanh(), c};
}

std::vector<RecurrentWeights> detail::recurrent_weights(Cell cell, int64_t input_size, int64_t hidden_size,
                                                        const nn::RecurrentOptions& options, CallSite site) {
  const Construction construction(name_of(cell), site);
  check_positive("input_size", input_size);
  check_positive("hidden_size", hidden_size);
  check_positive("num_layers", options.num_layers);
  check_probability(options.dropout);
  const int64_t directions = options.bidirectional ? 2 : 1, terms = checked_mul(gates_in(cell), hidden_size);
  const auto drawn = [&](IntArrayRef sizes) {
    return sizes.size() == 2 || options.bias ? uniform_parameter(sizes, 1 / std::sqrt(hidden_size)) : Tensor();
  };
  std::vector<RecurrentWeights> weights;
  for (int64_t i = 0; i / directions < options.num_layers; ++i)
    weights.push_back({drawn({terms, i < directions ? input_size : directions * hidden_size}),
                       drawn({terms, hidden_size}), drawn(terms), drawn(terms)});
  return weights;
}

std::string detail::suffix_of_weights(size_t index, bool bidirectional) {
  return "_l" + std::to_string(bidirectional ? index / 2 : index) + (bidirectional && index % 2 == 1 ? "_reverse" : "");
}

Tensor RecurrentLayers::run(const Tensor& x, CellState& state, IntArrayRef batch_sizes, CallSite site) const {
  const OpCall call(name_of(cell), site, x);
  const bool is_packed = !batch_sizes.empty(), has_batch = checked(x).rank() == 3,
             is_batch_first = has_batch && options.batch_first;
  if ((!has_batch && x.dim() != 2) || x.size(-1) != weights[0].weight_ih.size(1) || x.size(is_batch_first ? 1 : 0) == 0)
    fail("needs a sequence of 2 or 3 dims that is not empty and has {} features, got shape {}",
         weights[0].weight_ih.size(1), x.sizes());
  Tensor sequence = is_batch_first ? x.transpose(0, 1) : has_batch || is_packed ? x : x.unsqueeze(1);
  const int64_t directions = options.bidirectional ? 2 : 1;
  const Dims sizes = {std::ssize(weights), is_packed ? batch_sizes[0] : sequence.size(1), weights[0].weight_hh.size(1)};
  const Dims given_sizes = has_batch || is_packed ? sizes : Dims{sizes[0], sizes[2]};
  const std::span<Tensor> parts(state.data(), parts_in(cell));
  for (Tensor& part : parts) {
    if (part.defined() && part.sizes() != given_sizes)
      fail("the state must have shape {}, got {}", given_sizes, part.sizes());
    part = part.defined() ? part.view(sizes) : x.new_zeros(sizes);
  }

  std::vector<Tensor> last[2], outputs;
  for (int64_t i = 0; i < sizes[0]; ++i) {
    CellState current;
    for (size_t part = 0; part < parts.size(); ++part) current[part] = parts[part][i];
    const Tensor from_input = linear(sequence, weights[i].weight_ih, weights[i].bias_ih);
    std::vector<Tensor> positions = is_packed ? from_input.split(batch_sizes) : from_input.unbind();
    for (size_t done = 0; done < positions.size(); ++done) {
      Tensor& position = positions[i % directions == 0 ? done : positions.size() - 1 - done];
      position = advance(cell, weights[i], current, position);
    }
    for (size_t part = 0; part < parts.size(); ++part) last[part].push_back(current[part]);
    outputs.push_back(is_packed ? cat(positions) : stack(positions));
    if (std::ssize(outputs) < directions) continue;
    sequence =
        dropout(directions > 1 ? cat(outputs, -1) : outputs[0], options.dropout, is_training && i + 1 < sizes[0]);
    outputs.clear();
  }
  for (size_t part = 0; part < parts.size(); ++part) parts[part] = without_base(stack(last[part]).view(given_sizes));
  return without_base(is_batch_first           ? sequence.transpose(0, 1).contiguous()
                      : has_batch || is_packed ? sequence
                                               : sequence.squeeze(1));
}

namespace nn {

template <class State>
Recurrent<State>::Recurrent(int64_t input_size, int64_t hidden_size, RecurrentOptions options, CallSite site)
    : weights(recurrent_weights(kCellWith<State>, input_size, hidden_size, options, site)), options_(options) {}

template <class State>
void Recurrent<State>::list(Members& members) {
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string suffix = suffix_of_weights(i, options_.bidirectional);
    members.parameter("weight_ih" + suffix, weights[i].weight_ih).parameter("weight_hh" + suffix, weights[i].weight_hh);
    members.parameter("bias_ih" + suffix, weights[i].bias_ih).parameter("bias_hh" + suffix, weights[i].bias_hh);
  }
}

template <class State>
std::tuple<Tensor, State> Recurrent<State>::forward(const Tensor& x, const State& state, CallSite site) const {
  const OwnScope scope(*this, name_of(kCellWith<State>));
  const RecurrentLayers layers{kCellWith<State>, weights, options_, is_training()};
  CellState parts = parts_of(state);
  const Tensor output = layers.run(x, parts, {}, site);
  return {output, state_from<State>(parts)};
}

template class Recurrent<Tensor>;
template class Recurrent<std::tuple<Tensor, Tensor>>;

}  // namespace nn
}  // namespace tapewatch
