// LSTM and GRU. One matrix product maps the inputs at all positions, and only the state's own map runs in the loop.
#include <array>

#include "autograd/record.h"
#include "nn/construction.h"
#include "tapewatch/elementwise.h"
#include "tapewatch/layers.h"
#include "tapewatch/sequence_layers.h"
#include "tapewatch/shape.h"

namespace tapewatch::nn {

using namespace detail;

namespace {

// One position of a GRU. `from_input` and `from_state` hold the gates' terms side by side, in PyTorch's order.
void advance(std::array<Tensor, 1>& state, const Tensor& from_input, const Tensor& from_state) {
  const int64_t size = state[0].size(1);
  const Tensor gates = (from_input.narrow(1, 0, 2 * size) + from_state.narrow(1, 0, 2 * size)).sigmoid();
  const Tensor candidate =
      (from_input.slice(1, 2 * size) + gates.narrow(1, 0, size) * from_state.slice(1, 2 * size)).tanh();
  state[0] = candidate + gates.slice(1, size) * (state[0] - candidate);
}

// The same for an LSTM, whose gates are input, forget, cell and output.
void advance(std::array<Tensor, 2>& state, const Tensor& from_input, const Tensor& from_state) {
  const std::vector<Tensor> terms = (from_input + from_state).chunk(4, 1);
  state[1] = terms[1].sigmoid() * state[1] + terms[0].sigmoid() * terms[2].tanh();
  state[0] = terms[3].sigmoid() * state[1].tanh();
}

std::array<Tensor, 1> as_parts(const Tensor& state) { return {state}; }
std::array<Tensor, 2> as_parts(const std::tuple<Tensor, Tensor>& state) {
  return {std::get<0>(state), std::get<1>(state)};
}

template <class State>
constexpr const char* kRecurrentName = std::is_same_v<State, Tensor> ? "GRU" : "LSTM";

}  // namespace

template <class State>
Recurrent<State>::Recurrent(int64_t input_size, int64_t hidden_size, RecurrentOptions options, CallSite site)
    : options_(options) {
  const Construction construction(kRecurrentName<State>, site);
  check_positive("input_size", input_size);
  check_positive("hidden_size", hidden_size);
  check_positive("num_layers", options.num_layers);
  check_probability(options.dropout);
  const int64_t directions = options.bidirectional ? 2 : 1,
                terms = checked_mul(std::is_same_v<State, Tensor> ? 3 : 4, hidden_size);
  const auto drawn = [&](IntArrayRef sizes) {
    return sizes.size() == 2 || options.bias ? uniform_parameter(sizes, 1 / std::sqrt(hidden_size)) : Tensor();
  };
  for (int64_t i = 0; i / directions < options.num_layers; ++i)
    weights.push_back({drawn({terms, i < directions ? input_size : directions * hidden_size}),
                       drawn({terms, hidden_size}), drawn(terms), drawn(terms)});
}

template <class State>
void Recurrent<State>::list(Members& members) {
  const size_t directions = options_.bidirectional ? 2 : 1;
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::string suffix = "_l" + std::to_string(i / directions) + (i % directions == 1 ? "_reverse" : "");
    members.parameter("weight_ih" + suffix, weights[i].weight_ih).parameter("weight_hh" + suffix, weights[i].weight_hh);
    members.parameter("bias_ih" + suffix, weights[i].bias_ih).parameter("bias_hh" + suffix, weights[i].bias_hh);
  }
}

template <class State>
std::tuple<Tensor, State> Recurrent<State>::forward(const Tensor& x, const State& state, CallSite site) const {
  const OwnScope scope(*this, kRecurrentName<State>);
  const OpCall call(kRecurrentName<State>, site, x);
  const bool has_batch = checked(x).rank() == 3, is_batch_first = has_batch && options_.batch_first;
  if ((!has_batch && x.dim() != 2) || x.size(-1) != weights.at(0).weight_ih.size(1) ||
      x.size(is_batch_first ? 1 : 0) == 0)
    fail("needs a sequence of 2 or 3 dims that is not empty and has {} features, got shape {}",
         weights.at(0).weight_ih.size(1), x.sizes());
  Tensor sequence = is_batch_first ? x.transpose(0, 1) : has_batch ? x : x.unsqueeze(1);
  const int64_t length = sequence.size(0), directions = options_.bidirectional ? 2 : 1;
  const Dims sizes = {std::ssize(weights), sequence.size(1), weights[0].weight_hh.size(1)};
  const Dims given_sizes = has_batch ? sizes : Dims{sizes[0], sizes[2]};
  auto first = as_parts(state), current = first;
  for (Tensor& part : first) {
    if (part.defined() && part.sizes() != given_sizes)
      fail("the state must have shape {}, got {}", given_sizes, part.sizes());
    part = part.defined() ? part.view(sizes) : x.new_zeros(sizes);
  }

  std::vector<Tensor> last[2], outputs;
  for (int64_t i = 0; i < sizes[0]; ++i) {
    const Weights& own = weights[i];
    for (size_t part = 0; part < first.size(); ++part) current[part] = first[part][i];
    std::vector<Tensor> positions = linear(sequence, own.weight_ih, own.bias_ih).unbind();
    for (int64_t done = 0; done < length; ++done) {
      Tensor& position = positions[i % directions == 0 ? done : length - 1 - done];
      advance(current, position, linear(current[0], own.weight_hh, own.bias_hh));
      position = current[0];
    }
    for (size_t part = 0; part < first.size(); ++part) last[part].push_back(current[part]);
    outputs.push_back(stack(positions));
    if (std::ssize(outputs) < directions) continue;
    sequence =
        dropout(directions > 1 ? cat(outputs, 2) : outputs[0], options_.dropout, is_training() && i + 1 < sizes[0]);
    outputs.clear();
  }
  for (size_t part = 0; part < first.size(); ++part) current[part] = without_base(stack(last[part]).view(given_sizes));
  return {without_base(is_batch_first ? sequence.transpose(0, 1).contiguous()
                       : has_batch    ? sequence
                                      : sequence.squeeze(1)),
          std::make_from_tuple<State>(current)};
}

template class Recurrent<Tensor>;
template class Recurrent<std::tuple<Tensor, Tensor>>;

}  // namespace tapewatch::nn
