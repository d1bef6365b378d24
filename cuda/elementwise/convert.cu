// Copies from one dtype to another.
#include "cuda/runtime/offset_calculator.cuh"

namespace tapewatch::detail::gpu {
namespace {

template <class To, class From>
struct Convert {
  static constexpr int kThreads = 256;
  static constexpr int kSize = 4;

  __device__ void operator()() const {
    if (thread_number() >= walk.packs()) return;
    const auto place = walk.locate(thread_number());
    const Pack<From, kSize> given = load_pack<kSize>(in + place.offsets[1], walk.step(1), place.count);
    Pack<To, kSize> converted;
#pragma unroll
    for (int i = 0; i < kSize; ++i) converted.values[i] = convert<To>(given.values[i]);
    store_pack(converted, out + place.offsets[0], walk.step(0), place.count);
  }

  OffsetCalculator<2> walk;
  To* out;
  const From* in;
};

}  // namespace

void CudaBackend::run(const ConvertCall& call) {
  const StreamGuard work(*this);
  dispatch<AllTypes>(call.out_dtype, [&]<class To>(To) {
    dispatch<AllTypes>(call.in_dtype, [&]<class From>(From) {
      if constexpr (!std::is_same_v<To, From>) {
        using Kernel = Convert<To, From>;
        const OffsetCalculator<2> walk(call.shape, Kernel::kSize);
        launch(work, Kernel{walk, static_cast<To*>(call.out), static_cast<const From*>(call.in)}, walk.packs());
      }
    });
  });
}

}  // namespace tapewatch::detail::gpu
