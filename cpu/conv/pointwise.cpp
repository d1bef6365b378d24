// A 1x1x1 convolution is a matrix product for each sample and group, on the arrays as they are.
#include "cpu/conv/split_k.h"
#include "cpu/gemm/gemm.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kWantedTasks = 16;
constexpr int64_t kBlockRows = 192, kBlockColumns = 256;
constexpr int64_t kPiece = 1024, kMostPiecesInFloat = 64;  // of the positions that a weight's gradient sums over

// out[channels, positions] = weights[channels, depth] in[depth, positions]
template <class T>
void mix_channels(const ConvArrays<T>& arrays, bool forward, const T* bias) {
  const View5d<T> in = forward ? arrays.x : arrays.y, out = forward ? arrays.y : arrays.x;
  const int64_t channels = forward ? arrays.group_out : arrays.group_in,
                depth = forward ? arrays.group_in : arrays.group_out;
  const int64_t positions = in.strides[1], down = ceil_div(channels, kBlockRows),
                across = ceil_div(positions, kBlockColumns);
  const int64_t blocks = arrays.shape.batch * arrays.shape.groups * down * across,
                tasks = std::min(blocks, 2 * kWantedTasks);
  const int64_t row_stride = forward ? arrays.group_in : 1, depth_stride = forward ? 1 : arrays.group_in;
  parallel_for(tasks, arrays.is_worth_threads(), [&](int64_t task) {
    const Range mine = partition(blocks, tasks, task);
    for (int64_t block = mine.begin; block < mine.end; ++block) {
      const Range rows = partition(channels, down, block % down);
      const int64_t first = block / down % across * kBlockColumns, length = std::min(kBlockColumns, positions - first);
      const int64_t item = block / down / across / arrays.shape.groups,
                    group = block / down / across % arrays.shape.groups;
      const int64_t channel = group * channels + rows.begin;
      T* corner = out.at(item, channel) + first;
      for (int64_t row = 0; row < rows.size() && bias != nullptr; ++row)
        std::fill_n(corner + row * positions, length, bias[channel + row]);
      gemm_tiled<T>({rows.size(),
                     length,
                     depth,
                     {arrays.w.at(group * arrays.group_out, 0) + rows.begin * row_stride, row_stride, depth_stride},
                     {in.at(item, group * depth) + first, positions, 1},
                     corner,
                     positions},
                    nullptr, bias != nullptr);
    }
  });
}

// w[out, in] = y[out, positions] x[in, positions]', summed over the samples.
template <class T>
void correlate_channels(const ConvArrays<T>& arrays) {
  const int64_t positions = arrays.x.strides[1], cuts = ceil_div(positions, kPiece), pieces = arrays.shape.batch * cuts;
  const int64_t down = ceil_div(arrays.group_out, kBlockRows), across = ceil_div(arrays.group_in, kBlockColumns);
  const int64_t blocks = arrays.shape.groups * down * across;
  const int64_t shares = std::min(
      pieces, std::max(ceil_div(kWantedTasks, blocks), arrays.shape.batch * positions / (kPiece * kMostPiecesInFloat)));
  const SplitK<T> results(arrays, shares);
  parallel_for(blocks * shares, arrays.is_worth_threads(), [&](int64_t task) {
    const int64_t group = task % blocks / down / across, share = task / blocks;
    const Range rows = partition(arrays.group_out, down, task % down), mine = partition(pieces, shares, share);
    const int64_t first_in = task / down % across * kBlockColumns, first_out = group * arrays.group_out + rows.begin;
    for (int64_t piece = mine.begin; piece < mine.end; ++piece) {
      const int64_t item = piece / cuts, first = piece % cuts * kPiece;
      gemm_tiled<T>({rows.size(),
                     std::min(kBlockColumns, arrays.group_in - first_in),
                     std::min(kPiece, positions - first),
                     {arrays.y.at(item, first_out) + first, positions, 1},
                     {arrays.x.at(item, group * arrays.group_in + first_in) + first, 1, positions},
                     results.of(share) + first_out * arrays.group_in + first_in,
                     arrays.group_in},
                    nullptr, piece > mine.begin);
    }
  });
  results.add_up();
}

}  // namespace

template <class T>
void convolve_pointwise(const ConvArrays<T>& arrays, ConvPass pass, const T* bias) {
  pass == ConvPass::WeightGradient ? correlate_channels(arrays) : mix_channels(arrays, pass == ConvPass::Forward, bias);
}

template void convolve_pointwise(const ConvArrays<float>&, ConvPass, const float*);
template void convolve_pointwise(const ConvArrays<double>&, ConvPass, const double*);

}  // namespace tapewatch::detail::cpu
