// Prints the built-in modules as libtorch does. As there, std::boolalpha stays set afterwards.
#include <ios>
#include <utility>

#include "torch/nn/sequences.h"

namespace torch::nn {
namespace {

// Writes values with commas between them, each with its name if it has one.
class Description {
 public:
  explicit Description(std::ostream& out) : out_(out) {}

  template <class Value>
  Description& add(std::string_view name, const Value& value, bool is_shown = true) {
    if (!is_shown) return *this;
    out_ << (std::exchange(is_first_, false) ? "" : ", ") << name << (name.empty() ? "" : "=");
    if constexpr (std::is_same_v<Value, bool>) out_ << std::boolalpha;
    out_ << value;
    return *this;
  }

 private:
  std::ostream& out_;
  bool is_first_ = true;
};

template <class Number>
std::string text_of(const optional<Number>& number) {
  return number ? str(*number) : "None";
}

std::string list_text(const auto& values, const auto& text_for) {
  std::string text;
  for (const auto& value : values) text += (text.empty() ? "" : ", ") + text_for(value);
  return "[" + text + "]";
}

bool differs(const auto& values, int64_t usual) { return std::ranges::count(*values, usual) != std::ssize(*values); }

template <size_t kAxes>
std::string padding_text(const ConvPadding<kAxes>& padding) {
  return padding.index() == 0 ? str(std::get<0>(padding)) : std::get<1>(padding) == kSame ? "'same'" : "'valid'";
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TW_DESCRIBE(Type, ...)                       \
  if (const auto* const layer = module.as<Type>()) { \
    const auto& o = layer->options;                  \
    description __VA_ARGS__;                         \
  }
#define TW_SHOW(name) .add(#name, o.name())
#define TW_SHOW_IF(name, condition) .add(#name, o.name(), condition)
using detail::Layer;

// clang-format off
void describe(const Module& module, Description description) {
  TW_DESCRIBE(Linear, TW_SHOW(in_features) TW_SHOW(out_features) TW_SHOW(bias))
  TW_DESCRIBE(Layer<EmbeddingOptions>, TW_SHOW(num_embeddings) TW_SHOW(embedding_dim) TW_SHOW_IF(mode, o.mode() != kMean)
              TW_SHOW_IF(include_last_offset, o.include_last_offset())
              .add("padding_idx", text_of(o.padding_idx()), o.padding_idx().has_value()))
  TW_DESCRIBE(Flatten, TW_SHOW(start_dim) TW_SHOW(end_dim))
  TW_DESCRIBE(Unflatten, TW_SHOW(dim) .add("unflattened_size", IntArrayRef(o.sizes())))
  TW_DESCRIBE(Unfold, TW_SHOW(kernel_size) TW_SHOW(dilation) TW_SHOW(padding) TW_SHOW(stride))
  TW_DESCRIBE(Fold, TW_SHOW(output_size) TW_SHOW(kernel_size) TW_SHOW(dilation) TW_SHOW(padding) TW_SHOW(stride))
  TW_DESCRIBE(PixelShuffle, TW_SHOW(upscale_factor))
  TW_DESCRIBE(Upsample, .add("scale_factor", list_text(o.scale_factor().value_or(std::vector<double>()), str<double>),
                             o.scale_factor().has_value())
              .add("size", IntArrayRef(o.size().value_or(std::vector<int64_t>())), !o.scale_factor()) TW_SHOW(mode))
  TW_DESCRIBE(LayerNorm, .add("", IntArrayRef(o.normalized_shape())) TW_SHOW(eps) TW_SHOW(elementwise_affine))
  TW_DESCRIBE(GroupNorm, .add("", o.num_groups()).add("", o.num_channels()) TW_SHOW(eps) TW_SHOW(affine))
  TW_DESCRIBE(LocalResponseNorm, .add("", o.size()) TW_SHOW(alpha) TW_SHOW(beta) TW_SHOW(k))
#define TW_NORM .add("", o.num_features()) TW_SHOW(eps) .add("momentum", text_of(o.momentum())) TW_SHOW(affine)
  TW_DESCRIBE(Layer<BatchNormOptions>, TW_NORM TW_SHOW(track_running_stats))
  TW_DESCRIBE(Layer<InstanceNormOptions>, TW_NORM TW_SHOW(track_running_stats))
  TW_DESCRIBE(Layer<DropoutOptions>, TW_SHOW(p) TW_SHOW(inplace))
  TW_DESCRIBE(LeakyReLU, TW_SHOW(negative_slope))
  TW_DESCRIBE(ELU, TW_SHOW(alpha))
  TW_DESCRIBE(Softplus, TW_SHOW(beta) TW_SHOW(threshold))
  TW_DESCRIBE(Hardtanh, TW_SHOW(min_val) TW_SHOW(max_val))
  TW_DESCRIBE(Layer<ActivationOptions>, TW_SHOW_IF(inplace, o.inplace()))
  TW_DESCRIBE(PReLU, TW_SHOW(num_parameters))
  TW_DESCRIBE(Layer<SoftmaxOptions>, TW_SHOW(dim))
  if (module.name().ends_with("CellImpl")) {
    TW_DESCRIBE(Layer<RNNOptions>, .add("", o.input_size()).add("", o.hidden_size()) TW_SHOW_IF(bias, !o.bias())
                TW_SHOW_IF(nonlinearity, o.nonlinearity() != kTanh))
  } else {
    TW_DESCRIBE(Layer<RNNOptions>, TW_SHOW(input_size) TW_SHOW(hidden_size) TW_SHOW(num_layers) TW_SHOW(bias)
                TW_SHOW(batch_first) TW_SHOW(dropout) TW_SHOW(bidirectional))
  }
#define TW_RANK(n) \
  TW_DESCRIBE(Layer<ConvOptions<n>>, .add("", o.in_channels()).add("", o.out_channels()) TW_SHOW(kernel_size) \
              TW_SHOW(stride) .add("padding", padding_text(o.padding()), \
                                   o.padding().index() == 1 || differs(std::get<0>(o.padding()), 0)) \
              TW_SHOW_IF(dilation, differs(o.dilation(), 1)) \
              TW_SHOW_IF(output_padding, differs(o.output_padding(), 0)) TW_SHOW_IF(groups, o.groups() != 1) \
              TW_SHOW_IF(bias, !o.bias()) TW_SHOW_IF(padding_mode, o.padding_mode() != kZeros)) \
  TW_DESCRIBE(Layer<PoolOptions<n>>, TW_SHOW(kernel_size) TW_SHOW(stride) TW_SHOW(padding)) \
  TW_DESCRIBE(MaxPool##n##d, TW_SHOW(dilation) TW_SHOW(ceil_mode)) \
  TW_DESCRIBE(Layer<AdaptivePoolOptions<n>>, .add("output_size", (n) == 1 ? text_of(o.output_size()->front()) \
                                                  : list_text(*o.output_size(), text_of<int64_t>))) \
  TW_DESCRIBE(Layer<PaddingOptions<n>>, TW_SHOW(padding)) \
  TW_DESCRIBE(ConstantPad##n##d, TW_SHOW(value))
  TAPEWATCH_FOR_EACH_RANK(TW_RANK)
#undef TW_RANK
}
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace
}  // namespace torch::nn

void torch::detail::BuiltInModule::pretty_print(std::ostream& out) const {
  out << "torch::nn::" << kind();
  if (as<Attention>() != nullptr) return;
  if (as<EncoderLayer>() != nullptr || as<Encoder>() != nullptr) return static_cast<void>(out << "Impl");
  out << '(';
  nn::describe(*this, nn::Description(out));
  out << ')';
}
