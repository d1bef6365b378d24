// Layers, with PyTorch's names, layouts and initialisation. Parameters start on the CPU, in the default dtype.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tapewatch/graph.h"
#include "tapewatch/module.h"
#include "tapewatch/sampling.h"

namespace tapewatch::detail {

// As the first member of an options struct, forces callers to use designated initialisers.
struct ByNameOnly {
  ByNameOnly() = default;
};

}  // namespace tapewatch::detail

namespace tapewatch::nn {

// One size for each axis, or one for all.
template <size_t kAxes>
struct Sizes {
  Sizes(int64_t each) { values.fill(each); }
  template <class... Integers>
  requires(kAxes > 1 && sizeof...(Integers) == kAxes) Sizes(Integers... sizes)
      : values{static_cast<int64_t>(sizes)...} {}
  operator IntArrayRef() const { return {values.data(), kAxes}; }
  std::array<int64_t, kAxes> values{};
};

struct LinearOptions {
  bool bias = true;
};

class Linear final : public Layer {
 public:
  Linear(int64_t in_features, int64_t out_features, LinearOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight, bias;  // [out, in] and [out]

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
};

template <size_t kAxes>
struct ConvOptions {
  detail::ByNameOnly by_name_only{};  // otherwise {2, 2} would mean a stride and a padding
  Sizes<kAxes> stride = 1, padding = 0;
  Sizes<kAxes> output_padding = 0;  // only for transposed convolutions
  Sizes<kAxes> dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

template <size_t kAxes, bool kIsTransposed>
class Convolution final : public Layer {
 public:
  Convolution(int64_t in_channels, int64_t out_channels, Sizes<kAxes> kernel, ConvOptions<kAxes> options = {},
              TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight, bias;  // [out, in / groups, ...], or transposed [in, out / groups, ...]; and [out]

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  ConvOptions<kAxes> options_;
};

using Conv1d = Convolution<1, false>;
using Conv2d = Convolution<2, false>;
using Conv3d = Convolution<3, false>;
using ConvTranspose1d = Convolution<1, true>;
using ConvTranspose2d = Convolution<2, true>;
using ConvTranspose3d = Convolution<3, true>;

struct BatchNormOptions {
  double eps = 1e-5;
  std::optional<double> momentum = 0.1;  // with nullopt, the running statistics are cumulative averages
  bool affine = true;
  bool track_running_stats = true;
};

// Takes [batch, channels, ...], with any number of further dims.
class BatchNorm final : public Layer {
 public:
  explicit BatchNorm(int64_t channels, BatchNormOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight, bias;
  Tensor running_mean, running_var, num_batches_tracked;

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  BatchNormOptions options_;
};

using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
using BatchNorm3d = BatchNorm;

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

// Takes [batch, channels, ...] with kAxes more dims, or the same without the batch.
template <size_t kAxes>
class InstanceNorm final : public Layer {
 public:
  explicit InstanceNorm(int64_t channels, InstanceNormOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight, bias;
  Tensor running_mean, running_var, num_batches_tracked;  // the count stays 0, as in PyTorch

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  InstanceNormOptions options_;
};

using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

struct NormOptions {
  double eps = 1e-5;
  bool affine = true;
  bool bias = true;
};

// Normalises over the last dims, which must have the given shape.
class LayerNorm final : public Layer {
 public:
  explicit LayerNorm(IntArrayRef shape, NormOptions options = {}, TAPEWATCH_SITE);
  explicit LayerNorm(std::initializer_list<int64_t> shape, NormOptions options = {}, TAPEWATCH_SITE)
      : LayerNorm(IntArrayRef(shape), options, site) {}
  void list(Members& members) override;

  Tensor weight, bias;

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  std::vector<int64_t> shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps{};  // by default, the dtype's machine epsilon
  bool affine = true;
};

class RMSNorm final : public Layer {
 public:
  explicit RMSNorm(IntArrayRef shape, RMSNormOptions options = {}, TAPEWATCH_SITE);
  explicit RMSNorm(std::initializer_list<int64_t> shape, RMSNormOptions options = {}, TAPEWATCH_SITE)
      : RMSNorm(IntArrayRef(shape), options, site) {}
  void list(Members& members) override;

  Tensor weight;

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  std::vector<int64_t> shape_;
  std::optional<double> eps_;
};

class GroupNorm final : public Layer {
 public:
  GroupNorm(int64_t groups, int64_t channels, NormOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight, bias;

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  int64_t groups_;
  double eps_;
};

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx{};  // that row starts as zeros, and gets no gradient
};

// A lookup table: maps indices [...] to rows of the weight, giving [..., width].
class Embedding final : public Layer {
 public:
  Embedding(int64_t count, int64_t width, EmbeddingOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor weight;

 private:
  Tensor compute(const Tensor& indices, CallSite site) const override;
  std::optional<int64_t> padding_;
};

// graph_conv as a module, with the names and initialisation of PyTorch Geometric's GCNConv. For the same results, pass
// the edge weights from gcn_norm.
class GraphConv final : public Module {
 public:
  GraphConv(int64_t in_channels, int64_t out_channels, LinearOptions options = {}, TAPEWATCH_SITE);
  void list(Members& members) override;

  Tensor forward(const Tensor& x, const Graph& graph, const Tensor& edge_weight = {}, TAPEWATCH_SITE) const;
  Tensor operator()(const Tensor& x, const Graph& graph, const Tensor& edge_weight = {}, TAPEWATCH_SITE) const {
    return forward(x, graph, edge_weight, site);
  }

  Linear lin;  // without a bias
  Tensor bias;
};

// Give either the size or the scale factor, with one value for all axes or one for each.
struct UpsampleOptions {
  detail::ByNameOnly by_name_only{};
  std::vector<int64_t> size{};
  std::vector<double> scale_factor{};
  int64_t mode = Interpolation::Nearest;
  bool align_corners = false;
};

// Takes [batch, channels, ...] with 1 to 3 more dims.
class Upsample final : public Layer {
 public:
  explicit Upsample(UpsampleOptions options, TAPEWATCH_SITE);
  void list(Members& /*members*/) override {}

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  UpsampleOptions options_;
};

class Dropout final : public Layer {
 public:
  explicit Dropout(double probability = 0.5, TAPEWATCH_SITE);
  void list(Members& /*members*/) override {}

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
  double probability_;
};

// Layers without state, for a Sequential. Any other function can go there as a lambda.
enum class PlainOp : uint8_t { Relu, Gelu, Silu, Tanh, Sigmoid, Flatten };

template <PlainOp kOp>
class PlainLayer final : public Layer {
 public:
  void list(Members& /*members*/) override {}

 private:
  Tensor compute(const Tensor& x, CallSite site) const override;
};

using ReLU = PlainLayer<PlainOp::Relu>;
using GELU = PlainLayer<PlainOp::Gelu>;
using SiLU = PlainLayer<PlainOp::Silu>;
using Tanh = PlainLayer<PlainOp::Tanh>;
using Sigmoid = PlainLayer<PlainOp::Sigmoid>;
using Flatten = PlainLayer<PlainOp::Flatten>;  // flattens all dims but the first

}  // namespace tapewatch::nn
