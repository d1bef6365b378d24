// Compositing of each pixel's fragments, and its backward pass. See Note [Splats].
// Backward has two kernels, so that it needs no atomic adds. First each pixel computes the gradients of its fragments.
// Then each point gathers the gradients of its own fragments from the pixels in its bounding box.
#include "core/kernels/splats.h"
#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

constexpr int kChannelsPerThread = 4;

template <class T>
struct Pixels {
  explicit Pixels(const RasterCall& call) : splats{call}, rows(call.height), columns(call.width) {}
  __host__ __device__ int64_t count() const { return splats.clouds * splats.height * splats.width; }

  __device__ void find_centre(int64_t pixel, T& x, T& y) const {
    x = splats.x_of(columns.divmod(pixel));
    y = splats.y_of(rows.divmod(pixel));
  }

  Splats<T> splats;
  FastDivmod rows, columns;
};

// A thread for each channel of each pixel.
template <class T>
struct Composite : Pixels<T> {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t pixel = thread_number();
    const int64_t channel = channels.divmod(pixel);
    if (pixel >= this->count()) return;
    T x, y;
    this->find_centre(pixel, x, y);
    this->splats.template blend<1>(pixel, x, y, channel);
  }

  FastDivmod channels;
};

// What BackwardPerPixel passes to BackwardPerPoint.
template <class T>
struct FragmentGradients {
  T *weights, *gradients;  // [pixels, slots]: a fragment's blending weight, and the gradient of its alpha
  int* is_kept;            // for each point, whether any pixel keeps it, so that hidden points are skipped
};

template <class T>
struct BackwardPerPixel : Pixels<T> {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    const int64_t pixel = thread_number(), first = pixel * this->splats.slots;
    if (pixel >= this->count()) return;
    T x, y;
    this->find_centre(pixel, x, y);
    const int64_t count =
        this->splats.differentiate(pixel, x, y, fragments.weights + first, fragments.gradients + first);
    for (int64_t k = 0; k < count; ++k) atomicExch(fragments.is_kept + this->splats.idx[first + k], 1);
  }

  FragmentGradients<T> fragments;
};

// A thread for each point and each group of channels. The whole warp cooperates on a point with a large box.
template <class T>
struct BackwardPerPoint {
  static constexpr int kThreads = 128, kResidentBlocks = 4;
  static constexpr int64_t kMaxPixelsPerThread = 64;
  // The gradients of x, y, the radius and the channels.
  static constexpr int kSums = 3 + kChannelsPerThread;

  struct Task {
    int64_t point, cloud, channel;
    PixelBox box;
  };

  __device__ Task task_of(int64_t thread) const {
    const int64_t channel = channel_groups.divmod(thread) * kChannelsPerThread;
    int64_t cloud = thread;
    points_per_cloud.divmod(cloud);
    return {thread, cloud, channel,
            cloud < splats.clouds && fragments.is_kept[thread] != 0 ? splats.box(thread) : PixelBox{}};
  }

  // Accumulates over the pixels first, first + step, and so on, of the box in row-major order.
  template <class Total>
  __device__ void add_pixels(Total (&sums)[kSums], const Task& task, int first, int step) const {
    const Splat<T> splat = splats.splat(task.point);
    const int width = task.box.right - task.box.left;
    for (int row = task.box.top, across = first; true; across += step) {
      for (; across >= width; across -= width) ++row;
      if (row >= task.box.bottom) return;
      const T x = splats.x_of(task.box.left + across), y = splats.y_of(row);
      if (!splat.covers(x, y)) continue;
      const int64_t pixel = (task.cloud * splats.height + row) * splats.width + task.box.left + across;
      int64_t slot = pixel * splats.slots;
      const int64_t last = slot + splats.slots - 1;
      while (slot < last && splats.idx[slot] != task.point) ++slot;
      if (splats.idx[slot] != task.point) continue;
      splat.add_gradient(fragments.gradients[slot], x, y, sums[0], sums[1], sums[2]);
      TW_UNROLLED (c, kChannelsPerThread) {
        if (task.channel + c < splats.channels)
          sums[3 + c] += fragments.weights[slot] * splats.pixel_at(pixel)[task.channel + c];
      }
    }
  }

  __device__ void store(const T (&sums)[kSums], const Task& task) const {
    TW_UNROLLED (c, kChannelsPerThread) {
      if (out.features != nullptr && task.channel + c < splats.channels)
        static_cast<T*>(out.features)[task.point * splats.channels + task.channel + c] = sums[3 + c];
    }
    if (task.channel > 0) return;
    if (out.radii != nullptr) static_cast<T*>(out.radii)[task.point] = sums[2];
    TW_UNROLLED (axis, 3) {
      if (out.points != nullptr) static_cast<T*>(out.points)[3 * task.point + axis] = axis < 2 ? sums[axis] : 0;
    }
  }

  __device__ void operator()() const {
    const Task own = task_of(thread_number());
    const bool is_large = own.box.area() > kMaxPixelsPerThread;
    T sums[kSums] = {};
    if (!is_large && !own.box.is_empty()) add_pixels(sums, own, 0, 1);
    for (unsigned pending = __ballot_sync(kFullMask, is_large); pending != 0; pending &= pending - 1) {
      const int lane = __popc(~pending & (pending - 1));  // the lowest set bit
      double partial_sums[kSums] = {};
      add_pixels(partial_sums, task_of(thread_number() - lane_number() + lane), lane_number(), kWarpSize);
      TW_UNROLLED (i, kSums) {
        const double total = warp_sum(partial_sums[i]);
        if (lane == lane_number()) sums[i] = static_cast<T>(total);
      }
    }
    if (own.cloud < splats.clouds) store(sums, own);
  }

  Splats<T> splats;
  FastDivmod channel_groups, points_per_cloud;
  FragmentGradients<T> fragments;
  RasterGradients out;
};

}  // namespace

void CudaBackend::run(const CompositeCall& call) {
  const StreamGuard guard(*this);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Pixels<T> pixels(call);
    launch(guard, Composite<T>{pixels, call.channels}, pixels.count() * call.channels);
  });
}

void CudaBackend::run(const CompositeBackwardCall& call) {
  const StreamGuard guard(*this);
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Pixels<T> pixels(call);
    const int64_t fragment_count = pixels.count() * call.slots;
    const int64_t groups = call.gradients.features != nullptr ? ceil_div(call.channels, kChannelsPerThread) : 1;
    const Scratch<T> memory(guard, 2 * fragment_count);
    const int64_t points = call.clouds * call.points_per_cloud;
    const Scratch<int> is_kept(guard, points);
    check(cudaMemsetAsync(is_kept.data(), 0, points * sizeof(int), guard.stream()), "clear memory");
    const FragmentGradients<T> fragments{memory.data(), memory.data() + fragment_count, is_kept.data()};
    launch(guard, BackwardPerPixel<T>{pixels, fragments}, pixels.count());
    launch(guard, BackwardPerPoint<T>{{call}, groups, call.points_per_cloud, fragments, call.gradients},
           points * groups);
  });
}

}  // namespace tapewatch::detail::gpu
