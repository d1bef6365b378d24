// nn::functional: turns options into the arguments of ops.
#include "torch/nn/functional.h"

#include "nn/forward.h"
#include "ops/elementwise.h"
#include "ops/operands.h"
#include "torch/support.h"

namespace torch::nn::functional {

using namespace torch::detail;
namespace engine = tapewatch::detail;
using engine::functors::Elu, engine::functors::LeakyRelu;

namespace {

int64_t reduction_of(const LossOptions& options, CallSite site) {
  return position_of(options.reduction(), {kNone, kMean, kSum}, "reduction", site);
}

// Drops whole channels, whose elements are in the dims from `first` on.
Tensor without_channels(const char* op, const Tensor& x, int first, const DropoutOptions& options, CallSite site) {
  const OpCall call(op, site, x);
  if (!options.training() || options.p() == 0) return tapewatch::dropout(x, options.p(), false);
  Dims sizes = x.sizes();
  for (int d = first; d < sizes.size(); ++d) sizes[d] = 1;
  const Tensor kept = tapewatch::dropout(x.new_ones(sizes), options.p(), true);
  return options.inplace() ? x.mul_(kept) : x * kept;
}

// With kSame and an even reach, the extra element goes at the end.
template <size_t kAxes, class Convolve>
Tensor convolved(const Convolve& convolve, const Tensor& x, const Tensor& weight, const ConvFuncOptions<kAxes>& options,
                 CallSite site) {
  ExpandingArray<kAxes> padding = 0;
  std::vector<int64_t> extra(2 * kAxes);
  if (const auto* widths = std::get_if<0>(&options.padding())) {
    padding = *widths;
  } else if (position_of(std::get<1>(options.padding()), {kValid, kSame}, "padding", site) == 1) {
    if (*options.stride() != *ExpandingArray<kAxes>(1)) refuse("the padding kSame needs a stride of 1", site);
    for (size_t axis = 0; axis < kAxes; ++axis) {
      const int64_t reach = (weight.size(2 + axis, site) - 1) * options.dilation()->at(axis);
      padding->at(axis) = reach / 2;
      extra[2 * (kAxes - axis) - 1] = reach % 2;
    }
  }
  return convolve(std::ranges::count(extra, 1) > 0 ? constant_pad_nd(x, extra, 0, site) : x, weight, options.bias(),
                  options.stride(), padding, options.dilation(), options.groups(), site);
}

template <size_t kAxes>
ExpandingArray<kAxes> widths_of(const ConvPadding<kAxes>& padding, CallSite site) {
  if (padding.index() != 0) refuse("a transposed convolution needs its padding as widths", site);
  return std::get<0>(padding);
}

template <size_t kAxes>
Dims pooled_size(const Tensor& x, const AdaptivePoolOptions<kAxes>& options, CallSite site) {
  Dims size;
  for (const optional<int64_t> wanted : *options.output_size())
    size.push_back(wanted.value_or(x.size(size.size() - static_cast<int>(kAxes), site)));
  return size;
}

template <size_t kAxes>
Tensor unpooled(const Tensor& x, const Tensor& indices, const PoolOptions<kAxes>& options, CallSite site) {
  const OpCall call("max_unpool", site, x, indices);
  constexpr auto kFirst = -static_cast<int64_t>(kAxes);
  const optional<std::vector<int64_t>>& given = options.output_size();
  if (given && given->size() < kAxes) fail("the output size needs {} values, got {}", kAxes, IntArrayRef(*given));
  if (x.sizes() != indices.sizes())
    fail("the input {} and the indices {} must have one shape", x.sizes(), indices.sizes());
  Dims size;
  for (int64_t axis = 0; axis < -kFirst; ++axis)
    size.push_back(given ? given->end()[kFirst + axis]
                         : (x.size(kFirst + axis) - 1) * options.stride()->at(axis) + options.kernel_size()->at(axis) -
                               2 * options.padding()->at(axis));
  const Tensor values = x.flatten(kFirst),
               blank = x.new_zeros(engine::with_size(values.sizes(), values.dim() - 1, engine::checked_numel(size)));
  return without_base(blank.scatter_(-1, indices.flatten(kFirst), values).unflatten(-1, size));
}

// The windows of padded images [..., H, W], as [..., kernel height * kernel width, positions].
Tensor windows_of(Tensor images, const auto& options) {
  // Each turn adds a last dim, so the axis to unfold is again the last but one.
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t dilation = options.dilation()->at(axis);
    images = images.unfold(-2, (options.kernel_size()->at(axis) - 1) * dilation + 1, options.stride()->at(axis))
                 .slice(-1, 0, nullopt, dilation);
  }
  return images.transpose(-4, -2).transpose(-3, -1).flatten(-4, -3).flatten(-2);
}

std::vector<int64_t> margins_of(const ExpandingArray<2>& padding, int64_t sign) {
  return {sign * padding->at(1), sign * padding->at(1), sign * padding->at(0), sign * padding->at(0)};
}

template <class Functor>
Tensor activated(const char* op, const char* in_place_op, const Tensor& x, Scalar setting, bool is_in_place,
                 CallSite site) {
  return is_in_place ? engine::elementwise_in_place<Functor>(in_place_op, site, x, setting)
                     : engine::elementwise<Functor>(op, site, x, setting);
}

int64_t padding_row(const Tensor& weight, const EmbeddingFuncOptions& options, CallSite site) {
  const optional<int64_t> row = options.padding_idx();
  return !row ? -1 : *row < 0 ? *row + weight.size(0, site) : *row;
}

const char* padding_mode(OptionTag tag, CallSite site) {
  constexpr const char* kModes[] = {"constant", "reflect", "replicate", "circular"};
  return kModes[position_of(tag, {kConstant, kReflect, kReplicate, kCircular}, "mode", site)];
}

Tensor locally_normalised(const Tensor& x, const LocalResponseNormOptions& options, CallSite site) {
  const OpCall call("local_response_norm", site, x);
  if (x.dim() < 3) fail("needs an input [batch, channels, ...], got shape {}", x.sizes());
  const Tensor squares = constant_pad_nd(x.square().flatten(2), {0, 0, options.size() / 2, (options.size() - 1) / 2});
  return x /
         (squares.unfold(1, options.size(), 1).mean(-1).view_as(x) * options.alpha() + options.k()).pow(options.beta());
}

Tensor resized(const Tensor& x, const UpsampleOptions& options, CallSite site) {
  const Frame frame("interpolate", site);
  const OptionTag mode = options.mode();
  position_of(mode, {kNearest, kLinear, kBilinear, kTrilinear, kBicubic, kArea}, "mode", site);
  const int64_t axes = x.dim() - 2, wanted = mode == kLinear ? 1 : mode == kTrilinear ? 3 : 2;
  if (axes < 1 || axes > 3 || (mode != kNearest && mode != kArea && axes != wanted))
    fail("the mode {} does not fit an input of shape {}", str(mode), x.sizes());
  tapewatch::nn::UpsampleOptions own{.size = options.size().value_or(std::vector<int64_t>()),
                                     .scale_factor = options.scale_factor().value_or(std::vector<double>()),
                                     .mode = mode == kNearest   ? tapewatch::Interpolation::Nearest
                                             : mode == kBicubic ? tapewatch::Interpolation::Bicubic
                                                                : tapewatch::Interpolation::Linear,
                                     .align_corners = options.align_corners().value_or(false)};
  if (own.size.empty() == own.scale_factor.empty() || std::ssize(own.size) + std::ssize(own.scale_factor) != axes)
    fail("needs either {0} sizes or {0} scale factors", axes);
  if (mode == kArea || options.recompute_scale_factor().value_or(false)) {
    for (const double factor : std::exchange(own.scale_factor, {}))
      own.size.push_back(engine::convert<int64_t>(factor * static_cast<double>(x.size(2 + std::ssize(own.size)))));
  }
  constexpr std::array kAverages = {at::adaptive_avg_pool1d, at::adaptive_avg_pool2d, at::adaptive_avg_pool3d};
  return mode == kArea ? kAverages.at(axes - 1)(x, own.size, site) : engine::interpolated(x, own, site);
}

Tensor unfolded(const Tensor& x, const UnfoldFuncOptions& options, CallSite site) {
  const OpCall call("im2col", site, x);
  if (x.dim() != 3 && x.dim() != 4) fail("needs images of 3 or 4 dims, got shape {}", x.sizes());
  return without_base(
      windows_of(constant_pad_nd(x, margins_of(options.padding(), 1)), options).flatten(-3, -2).contiguous());
}

// Unfolding an image of positions tells where each value is added.
Tensor folded(const Tensor& x, const FoldFuncOptions& options, CallSite site) {
  const OpCall call("col2im", site, x);
  const int64_t height = options.output_size()->at(0) + 2 * options.padding()->at(0),
                width = options.output_size()->at(1) + 2 * options.padding()->at(1);
  const Tensor places =
      windows_of(arange(engine::checked_mul(height, width), x.device()).view({height, width}), options);
  if ((x.dim() != 2 && x.dim() != 3) || x.size(-1) != places.size(1) || x.size(-2) % places.size(0) != 0)
    fail("needs an input [..., channels * {}, {}], got shape {}", places.size(0), places.size(1), x.sizes());
  const Tensor terms = x.unflatten(-2, {x.size(-2) / places.size(0), places.size(0)}).flatten(-2);
  const Tensor sums = x.new_zeros(engine::with_size(terms.sizes(), terms.dim() - 1, height * width))
                          .index_add_(-1, places.flatten(), terms);
  return constant_pad_nd(sums.unflatten(-1, {height, width}), margins_of(options.padding(), -1));
}

Tensor triplet_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative, const LossOptions& o,
                    CallSite site) {
  const OpCall call("triplet_margin_loss", site, anchor, positive, negative);
  const auto distance = [&](const Tensor& other) { return anchor.pairwise_distance(other, o.p(), o.eps()); };
  return reduced_loss((distance(positive) - distance(negative) + o.margin().value_or(1)).relu(), reduction_of(o, site));
}

Tensor ranking_loss(const Tensor& a, const Tensor& b, const Tensor& signs, const LossOptions& o, CallSite site) {
  const OpCall call("margin_ranking_loss", site, a, b, signs);
  return reduced_loss((signs * (b - a) + o.margin().value_or(0)).clamp_min(0), reduction_of(o, site));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TW_LIST(...) __VA_ARGS__ __VA_OPT__(, )
#define TW_FUNCTIONAL(name, Stem, Options, tensors, ...) \
  Tensor name(const Tensor& x, TW_LIST tensors const Options& o, CallSite site) { return __VA_ARGS__; }
// NOLINTEND(bugprone-macro-parentheses)
#include "torch/nn/functional.def"

}  // namespace torch::nn::functional
