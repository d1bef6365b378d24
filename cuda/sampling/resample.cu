// Resizing along one axis. One kernel tabulates the windows, and a second gives each element of the result a thread.
#include "core/kernels/interpolation.h"
#include "cuda/runtime/kernel.cuh"

namespace tapewatch::detail::gpu {
namespace {

template <class T>
struct MakeWindows {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    if (thread_number() < call.size) windows[thread_number()] = {call, thread_number()};
  }

  ResampleCall call;
  ResampleWindow<T>* windows;
};

// The gradient gathers too, from the windows that hold its element.
template <class T>
struct Resample {
  static constexpr int kThreads = 256;

  __device__ void operator()() const {
    int64_t outer = thread_number();
    const int64_t column = inner.divmod(outer), row = rows.divmod(outer);
    if (outer >= call.shape.outer) return;
    const T* const in = static_cast<const T*>(call.in) +
                        outer * (call.is_transposed ? call.size : call.shape.extent) * inner.value() + column;
    double sum = 0;
    const auto add = [&](int64_t source, T weight) { sum += weight != 0 ? weight * in[source * inner.value()] : 0; };
    if (call.is_transposed) {
      int64_t i = first_where(0, call.size, [&](int64_t candidate) { return windows[candidate].end > row; });
      for (; i < call.size && windows[i].first <= row; ++i) add(i, windows[i].weight_of(row));
    } else {
      for (int64_t j = windows[row].first; j < windows[row].end; ++j) add(j, windows[row].weight_of(j));
    }
    static_cast<T*>(call.out)[thread_number()] = static_cast<T>(sum);
  }

  ResampleCall call;
  const ResampleWindow<T>* windows;
  FastDivmod rows, inner;
};

}  // namespace

void CudaBackend::run(const ResampleCall& call) {
  const StreamGuard guard(*this);
  const int64_t rows = call.is_transposed ? call.shape.extent : call.size;
  dispatch<Floats>(call.dtype, [&]<class T>(T) {
    const Scratch<ResampleWindow<T>> windows(guard, call.size);
    launch(guard, MakeWindows<T>{call, windows.data()}, call.size);
    launch(guard, Resample<T>{call, windows.data(), rows, call.shape.inner},
           call.shape.outer * rows * call.shape.inner);
  });
}

}  // namespace tapewatch::detail::gpu
