#include "workloads.h"

#include <sys/resource.h>

#include <cmath>
#include <memory>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "engine.h"
#ifndef BENCH_LIBTORCH
#include "examples/muon/detector.h"
#endif
#ifdef TAPEWATCH_CUSPARSE_FILE
#include "bench/nvidia.h"
#endif

namespace {

// Converts an NCDHW volume to the variant's layout. The variant "nvidia" takes NDHWC.
Tensor in_layout(const Tensor& volume, const std::string& variant) {
  if (variant == "channels_last") return volume.contiguous(tw::MemoryFormat::ChannelsLast3d);
  return variant == "nvidia" ? volume.permute({0, 2, 3, 4, 1}).contiguous() : volume;
}

Tensor filters(const std::vector<int64_t>& sizes, const std::string& variant) {
  return variant == "nvidia" ? in_layout(weights(sizes).detach(), variant).requires_grad_() : weights(sizes);
}

// conv3d with a cubic filter and "same" padding.
Tensor convolve(const Tensor& x, const Tensor& w, [[maybe_unused]] const std::string& variant) {
  const int64_t padding = w.size(2) / 2;
#ifdef TAPEWATCH_CUSPARSE_FILE
  if (variant == "nvidia") return nvidia::conv3d(x, w, padding);
#endif
  return tw::conv3d(x, w, {}, 1, padding, 1, x.size(1) / w.size(1));
}

Tensor dense_layer(const Tensor& x, const Tensor& w, const Tensor& bias, [[maybe_unused]] const std::string& variant) {
#ifdef TAPEWATCH_CUSPARSE_FILE
  if (variant == "nvidia") return nvidia::linear(x, w) + bias;
#endif
  return tw::linear(x, w, bias);
}

// The model of examples/volume, with Adam.
Workload volume(int64_t edge, const std::string& variant) {
  const Tensors w = {filters({6, 2, 5, 5, 5}, variant), filters({6, 6, 3, 3, 3}, variant),
                     filters({6, 6, 3, 3, 3}, variant), filters({2, 6, 1, 1, 1}, variant)};
  const Tensor input = in_layout(noise({1, 2, edge, edge, edge}), variant),
               target = in_layout(noise({1, 2, edge, edge, edge}), variant);
  const auto adam = std::make_shared<tw::optim::Adam>(w, tw::optim::AdamOptions(1e-5));
  const auto loss = [=] {
    Tensor x = convolve(input, w[0], variant);
    for (const Tensor& block : {w[1], w[2]}) x = tw::elu(convolve(x, block, variant)) + x;
    return (convolve(x, w[3], variant) - target).square().mean();
  };
  const int64_t taps = 2 * w[0].numel() + 3 * (w[1].numel() + w[2].numel() + w[3].numel());
  return differentiate(w, loss, 2 * std::pow(edge, 3) * static_cast<double>(taps), 0, [=] { adam->step(); });
}

Workload convolution(const std::vector<int64_t>& sizes, const std::string& variant) {
  const int64_t channels = sizes[1];
  const Tensor x = in_layout(noise(sizes), variant).requires_grad_(),
               w = filters({channels, channels, 3, 3, 3}, variant);
  return differentiate(
      {x, w}, [=] { return convolve(x, w, variant).square().mean(); },
      6 * 27 * static_cast<double>(x.numel() * channels));
}

// A depthwise convolution with no loss, so that the roofline fraction is the kernel's own. Each of the three passes
// moves two arrays.
Workload depthwise(const std::vector<int64_t>& sizes, const std::string& variant) {
  const Tensor x = in_layout(noise(sizes), variant).requires_grad_();
  const Tensor w = filters({sizes[1], 1, 3, 3, 3}, variant), seed = in_layout(noise(sizes), variant);
  const auto count = static_cast<double>(x.numel());
  return differentiate(
      {x, w}, [=] { return convolve(x, w, variant); }, 6 * 27 * count, 6 * sizeof(float) * count, [] {}, seed);
}

Workload mlp(int64_t width, const std::string& variant) {
  constexpr int64_t kBatch = 512;
  const Tensor input = noise({kBatch, width}), target = noise({kBatch, width});
  Tensors leaves;
  for (int layer = 0; layer < 3; ++layer)
    leaves.insert(leaves.end(), {weights({width, width}), noise({width}, 0.1).requires_grad_()});
  const auto loss = [=] {
    Tensor x = input;
    for (size_t i = 0; i < leaves.size(); i += 2) x = dense_layer(x, leaves[i], leaves[i + 1], variant).tanh();
    return (x - target).square().mean();
  };
  return differentiate(leaves, loss, 8 * 2 * static_cast<double>(kBatch * width * width));
}

// Causal attention on 2 samples, with 8 heads of 64 channels.
Workload attention(int64_t length, const std::string& /*variant*/) {
  const std::vector<int64_t> sizes = {2, 8, length, 64};
  const Tensors in = {noise(sizes).requires_grad_(), noise(sizes).requires_grad_(), noise(sizes).requires_grad_()};
  return differentiate(
      in, [=] { return tw::scaled_dot_product_attention(in[0], in[1], in[2], {}, 0, true); },
      6 * static_cast<double>(in[0].numel() * length), 0, [] {}, noise(sizes));
}

// A long chain of 4-element ops, which measures the engine's overhead per node.
Workload op_chain(int64_t nodes, const std::string& /*variant*/) {
  const Tensor gain = (1 + noise({4}, 1e-5)).requires_grad_(), offset = noise({4}).requires_grad_();
  const auto loss = [=] {
    Tensor x = offset;
    for (int64_t node = 0; node < nodes; node += 3) x = x * gain + offset - 0.125;
    return x.sum();
  };
  return differentiate({gain, offset}, loss, 4 * 7 * static_cast<double>(nodes) / 3);
}

// A loop that reads one slice at a time.
Workload frame_loop(int64_t frames, const std::string& /*variant*/) {
  constexpr int64_t kJoints = 25, kFeatures = 64;
  const Tensor clip = noise({frames, kJoints, kFeatures}).requires_grad_(), mixing = noise({kJoints, kJoints}, 0.2);
  const Tensor w = weights({kFeatures, kFeatures});
  const auto loss = [=] {
    Tensors results;
    for (int64_t frame = 0; frame < frames; ++frame) results.push_back(mixing.mm(clip[frame]).mm(w).relu());
    return tw::stack(results).square().mean();
  };
  return differentiate({clip, w}, loss, 2 * static_cast<double>(clip.numel() * (2 * kJoints + 3 * kFeatures)));
}

// Memory-bound elementwise ops. Unfused, forward and backward read or write a full array 14 times.
Workload elementwise(int64_t count, const std::string& /*variant*/) {
  const Tensor a = noise({count}).requires_grad_(), b = noise({count}).requires_grad_();
  return differentiate(
      {a, b}, [=] { return (a * b).sigmoid().sum(); }, 0, 14 * sizeof(float) * static_cast<double>(count));
}

// The edge_index of `links` undirected edges, each stored in both directions.
Tensor edge_index_of(int64_t links, const std::function<std::pair<int64_t, int64_t>(int64_t)>& ends_of) {
  const Tensor ends = tw::empty({2, links}, tw::kInt64);
  auto* const ids = ends.data_ptr<int64_t>();
  for (int64_t link = 0; link < links; ++link) std::tie(ids[link], ids[links + link]) = ends_of(link);
  return tw::cat({ends, ends.flip({0})}, 1).to(device);
}

// Returns a function that computes the weighted sum over each node's neighbours (SpMM). The sparse matrix is built
// here, outside the timed step.
std::function<Tensor()> aggregation(const Tensor& x, const Tensor& edge_index,
                                    [[maybe_unused]] const std::string& variant) {
  const int64_t nodes = x.size(-2);
  const Tensor edge_weight = noise({edge_index.size(1)}).abs();
#ifdef BENCH_LIBTORCH
  if (variant == "scatter") {  // as PyTorch Geometric does it
    return [=] {
      return tw::zeros_like(x).index_add_(-2, edge_index[1],
                                          x.index_select(-2, edge_index[0]) * edge_weight.unsqueeze(1));
    };
  }
  const Tensor matrix = tw::sparse_coo_tensor(edge_index.flip({0}), edge_weight, {nodes, nodes}).coalesce();
  if (variant == "dense") return [=, dense = matrix.to_dense()] { return tw::matmul(dense, x); };
  if (variant == "csr_reduce") return [=, rows = matrix.to_sparse_csr()] { return tw::_sparse_mm(rows, x, "sum"); };
  return [=, rows = matrix.to_sparse_csr()] { return tw::mm(rows, x); };
#else
#ifdef TAPEWATCH_CUSPARSE_FILE
  if (variant == "nvidia") return nvidia::aggregation(x, edge_index, edge_weight);
#endif
  return [=, graph = tw::Graph(edge_index, nodes)] { return tw::aggregate(x, graph, edge_weight); };
#endif
}

// A graph convolution on a batch of poses that share one skeleton.
Workload skeleton(int64_t poses, const std::string& variant) {
  constexpr int64_t kJoints = 25, kChannels = 64;
  const Tensor bones =
      edge_index_of(kJoints - 1, [](int64_t bone) { return std::pair(bone + 1, bone % 5 == 0 ? 0 : bone); });
  const Tensor x = noise({poses, kJoints, kChannels}).requires_grad_(), w = weights({kChannels, kChannels});
  return differentiate(
      {x, w}, [=, sums = aggregation(x, bones, variant)] { return tw::linear(sums(), w); },
      6 * kChannels * static_cast<double>(x.numel()), 10 * sizeof(float) * static_cast<double>(x.numel()), [] {},
      noise(x.sizes().vec()));
}

// Aggregation with no other op. The byte count is a lower bound: each pass moves two arrays and reads the edges.
Workload large_graph(int64_t nodes, const Tensor& edge_index, const std::string& variant) {
  constexpr int64_t kChannels = 128, kEdgeBytes = 20;
  const Tensor x = noise({nodes, kChannels}).requires_grad_();
  const auto edges = static_cast<double>(edge_index.size(1));
  return differentiate(
      {x}, aggregation(x, edge_index, variant), 4 * kChannels * edges,
      4 * sizeof(float) * static_cast<double>(x.numel()) + 2 * kEdgeBytes * edges, [] {}, noise(x.sizes().vec()));
}

// A node has 14 edges on average, and many of them lead to a few hubs.
Workload graph_with_hubs(int64_t edges, const std::string& variant) {
  const int64_t nodes = edges / 14 + 1;
  const auto node_at = [=](double share) { return static_cast<int64_t>(share * static_cast<double>(nodes)); };
  const auto ends_of = [&](int64_t /*link*/) {
    const int64_t hub = node_at(std::pow(next_random(), 3)) * 7919 % nodes;
    return std::pair(hub, node_at(next_random()));
  };
  return large_graph(nodes, edge_index_of((edges + 1) / 2, ends_of), variant);
}

Workload star(int64_t leaves, const std::string& variant) {
  return large_graph(leaves + 1, edge_index_of(leaves, [](int64_t leaf) { return std::pair(leaf + 1, 0); }), variant);
}

#ifndef BENCH_LIBTORCH
// Renders a point cloud that fills the view. The byte count is a lower bound: each pass moves the points, their
// colours, the image and the fragments.
Workload points(int64_t count, const std::string& /*variant*/) {
  const tw::RasterOptions options{.height = 512, .width = 512, .radius = 0.003, .points_per_pixel = 10};
  const Tensor cloud = (noise({1, count, 3}) + tw::tensor({0.F, 0.F, 2.F}, device)).requires_grad_();
  const Tensor colours = noise({1, count, 3}).requires_grad_(), seed = noise({1, options.height, options.width, 3});
  const int64_t numbers = 6 * cloud.numel() + 2 * options.height * options.width * (3 + options.points_per_pixel);
  return differentiate(
      {cloud, colours}, [=] { return tw::render_points(cloud, colours, options); }, 0,
      sizeof(float) * static_cast<double>(numbers), [] {}, seed);
}

// The loss of examples/muon, with five voxels for each muon.
Workload muon(int64_t muons, Loops loops) {
  const Experiment experiment = simulate(muons, std::llround(std::cbrt(5 * muons)), device);
  const Tensor resolution = tw::tensor({1500., 200., 100., 200.}, experiment.noise.options()).requires_grad_();
  return differentiate(
      {resolution}, [=] { return imaging_error(experiment, resolution, loops); }, 0);
}
#endif

}  // namespace

Workload make_workload(const std::string& name, int64_t size, const std::string& variant,
                       const std::string& device_name, const std::string& dtype_name) {
  dtype = dtype_name == "float64" ? tw::kFloat64 : dtype_name == "bfloat16" ? tw::kBFloat16 : tw::kFloat32;
  device = tw::Device(device_name);
  is_replayed = variant == "replay";
  is_transposed = variant == "transposed_op";
#ifdef BENCH_LIBTORCH
  at::globalContext().setBenchmarkCuDNN(true);
  if (variant.ends_with("_op")) at::globalContext().setAllowTF32CuDNN(false);  // compared in full precision
#else
  tw::cuda::set_settings({.allow_tf32 = variant == "tf32"});
#endif
#ifndef TAPEWATCH_CUSPARSE_FILE
  if (variant == "nvidia") throw std::runtime_error("this build did not find cuSPARSE");
#endif
  // Some everyday ops have the name of a workload.
  if (variant.ends_with("_op")) return everyday_op(name, size);
  if (name == "volume") return volume(size, variant);
  if (name == "conv3d") return convolution({2, size, 16, 45, 45}, variant);
  if (name == "unet_layer") return convolution({2, 32, size, size, size}, variant);
  if (name == "depthwise") return depthwise({8, 64, 32, size, size}, variant);
  if (name == "depthwise_tiny") return depthwise({2, 2, size, size, size}, variant);
  if (name == "mlp") return mlp(size, variant);
  if (name == "attention") return attention(size, variant);
  if (name == "op_chain") return op_chain(size, variant);
  if (name == "frame_loop") return frame_loop(size, variant);
  if (name == "elementwise") return elementwise(size, variant);
  if (name == "skeleton") return skeleton(size, variant);
  if (name == "graph" || name == "graph_scatter") return graph_with_hubs(size, variant);
  if (name == "star") return star(size, variant);
#ifndef BENCH_LIBTORCH
  if (name == "points") return points(size, variant);
  if (name == "muon" || name == "muon_naive") return muon(size, {name != "muon", name != "muon"});
  if (name == "op_chain_timed") {
    Workload timed = op_chain(size, variant);
    timed.step = [step = timed.step, profiler = std::make_shared<tw::Profiler>()] { step(); };
    return timed;
  }
#endif
  return everyday_op(name, size);
}

double peak_bytes() {
  if (device.is_cpu()) {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * static_cast<double>(usage.ru_maxrss);
  }
#ifdef BENCH_LIBTORCH
  return 0;
#else
  return static_cast<double>(tw::cuda::memory_stats(device.index()).peak_allocated);
#endif
}
