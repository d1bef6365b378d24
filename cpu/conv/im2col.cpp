// Convolutions with few positions or with large strides, as one GEMM with a matrix of the windows (im2col). The matrix
// is small then, the weights need no packing of their own, and the batch fills the vectors.
#include "cpu/conv/passes.h"
#include "cpu/cpu_backend.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kOnPadding = -1;

template <class T>
class Im2colConv {
 public:
  Im2colConv(CpuBackend& backend, const ConvCall& call) : backend_(backend), call_(call) {
    const Axes& axes = arrays_.axes;
    int64_t* next = sources_.data();
    const auto source = [&](int axis, int64_t out, int64_t tap) {
      const int64_t index = out * axes[axis].stride + tap * axes[axis].dilation - axes[axis].padding;
      return index >= 0 && index < axes[axis].in ? index : kOnPadding;
    };
    for_each_tap(axes, {0, 1}, [&](int64_t /*channel*/, int64_t d, int64_t h, int64_t w) {
      for (int64_t row = 0; row < axes[0].out * axes[1].out; ++row) {
        const int64_t z = source(0, row / axes[1].out, d), y = source(1, row % axes[1].out, h);
        for (int64_t column = 0; column < axes[2].out; ++column) {
          const int64_t x = source(2, column, w);
          *next++ = std::min({z, y, x}) < 0 ? kOnPadding : (z * axes[1].in + y) * axes[2].in + x;
        }
      }
    });
  }

  void run() const {
    const int64_t channels = arrays_.group_out;
    if (call_.pass != ConvPass::InputGradient) gather_windows();
    if (call_.pass != ConvPass::Forward)
      for_each_output([&](int64_t /*channel*/, const T* y, T* row) { std::copy_n(y, positions_, row); });
    if (call_.pass == ConvPass::Forward) {
      multiply(channels, columns_, rows_, {arrays_.w.data, rows_, 1}, {windows_.data(), columns_, 1}, outputs_.data());
      const auto* const bias = static_cast<const T*>(call_.bias);
      for_each_output([&](int64_t channel, T* y, const T* row) {
        std::transform(row, row + positions_, y, [&](T sum) { return bias != nullptr ? sum + bias[channel] : sum; });
      });
    } else if (call_.pass == ConvPass::InputGradient) {
      multiply(rows_, columns_, channels, {arrays_.w.data, 1, rows_}, {outputs_.data(), columns_, 1}, windows_.data());
      scatter_windows();
    } else {
      multiply(channels, rows_, columns_, {outputs_.data(), columns_, 1}, {windows_.data(), 1, columns_},
               arrays_.w.data);
    }
  }

 private:
  void multiply(int64_t m, int64_t n, int64_t k, Matrix<T> a, Matrix<T> b, void* out) const {
    const auto batch_of = [](Matrix<T> x) {
      return MatrixBatch{
          .data = x.data, .batch_stride = 0, .row_stride = x.row_stride, .column_stride = x.column_stride};
    };
    backend_.run(GemmCall{call_.dtype, 1, m, n, k, batch_of(a), batch_of(b), nullptr, out});
  }

  // Calls `visit(channel, its positions in y, the same in the matrix)`.
  template <class Visitor>
  void for_each_output(const Visitor& visit) const {
    parallel_ranges(arrays_.group_out, columns_, [&](Range channels) {
      T* row = &outputs_[channels.begin * columns_];
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        for (int64_t item = 0; item < call_.shape.batch; ++item, row += positions_)
          visit(channel, arrays_.y.at(item, channel), row);
      }
    });
  }

  // Calls `visit(a channel of one item, the sources of a tap, their place in the matrix)`.
  template <class Visitor>
  void for_each_window_row(const Visitor& visit) const {
    const int64_t batch = call_.shape.batch;
    parallel_ranges(arrays_.group_in * batch, taps_ * positions_, [&](Range planes) {
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        const int64_t channel = plane / batch, item = plane % batch;
        for (int64_t tap = 0; tap < taps_; ++tap)
          visit(arrays_.x.at(item, channel), &sources_[tap * positions_],
                &windows_[(channel * taps_ + tap) * columns_ + item * positions_]);
      }
    });
  }

  void gather_windows() const {
    for_each_window_row([positions = positions_](const T* x, const int64_t* sources, T* row) {
      for (int64_t i = 0; i < positions; ++i) row[i] = sources[i] != kOnPadding ? x[sources[i]] : 0;
    });
  }

  void scatter_windows() const {
    std::fill_n(arrays_.x.data, call_.shape.batch * arrays_.x.strides[0], 0);
    for_each_window_row([positions = positions_](T* x, const int64_t* sources, const T* row) {
      for (int64_t i = 0; i < positions; ++i) {
        if (sources[i] != kOnPadding) x[sources[i]] += row[i];
      }
    });
  }

  CpuBackend& backend_;
  const ConvCall& call_;
  ConvArrays<T> arrays_{call_};
  int64_t taps_ = arrays_.w.strides[1], positions_ = arrays_.y.strides[1];
  int64_t rows_ = arrays_.w.strides[0], columns_ = call_.shape.batch * positions_;
  host_cache::Scratch<int64_t> sources_{taps_ * positions_};      // [tap, position]: offsets within a channel of x
  host_cache::Scratch<T> windows_{rows_ * columns_};              // [in channel, tap, item, position]
  host_cache::Scratch<T> outputs_{arrays_.group_out * columns_};  // [out channel, item, position]
};

}  // namespace

// With more columns than these, packing the weights costs less than the matrix does. But the matrix of large windows
// that do not overlap, such as the patches of a vision transformer, is no larger than the input.
bool suits_im2col(const ConvShape& shape) {
  const int64_t channels = shape.out_channels, most_columns = channels >= 192 ? channels * 3 / 2 : 16;
  if (shape.groups > 1 || channels < 16) return false;
  const auto are_apart = [](const ConvAxis& axis) { return axis.stride >= axis.kernel; };
  constexpr int64_t kMaxCachedPlane = 1 << 17;
  const bool has_patches = volume_of(shape.axes, &ConvAxis::kernel) >= 16 && std::ranges::all_of(shape.axes, are_apart);
  if (has_patches && channels >= 32 && volume_of(shape.axes, &ConvAxis::in) <= kMaxCachedPlane) return true;
  return shape.batch * volume_of(shape.axes, &ConvAxis::out) <= most_columns;
}

void conv_im2col(CpuBackend& backend, const ConvCall& call) {
  dispatch<Floats>(call.dtype, [&]<class T>(T) { Im2colConv<T>(backend, call).run(); });
}

}  // namespace tapewatch::detail::cpu
