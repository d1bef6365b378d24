// Copies from one dtype to another.
#include "cuda/runtime/offset_calculator.cuh"
#include "cuda/runtime/stored.cuh"

namespace tapewatch::detail::gpu {
namespace {

template <class To, class From>
struct Convert {
  static constexpr int kThreads = 256;
  static constexpr int kSize = 4;

  __device__ void operator()() const {
    if (thread_number() >= indexer.packs()) return;
    const auto location = indexer.get(thread_number());
    const Pack<From, kSize> loaded = load_pack<kSize>(in + location.offsets[1], indexer.step(1), location.count);
    Pack<To, kSize> converted;
    TW_UNROLLED (i, kSize) {
      const Wide<From> value = in_format.widen(loaded.values[i]);
      if constexpr (kIsStoredNarrow<To> && !std::is_same_v<Wide<From>, float>) {
        converted.values[i] = out_format.round<To>(round_to_odd(static_cast<double>(value)));
      } else {
        converted.values[i] = out_format.round<To>(convert<Wide<To>>(value));
      }
    }
    store_pack(converted, out + location.offsets[0], indexer.step(0), location.count);
  }

  OffsetCalculator<2> indexer;
  To* out;
  const From* in;
  Format out_format, in_format;
};

}  // namespace

void CudaBackend::run(const ConvertCall& call) {
  const StreamGuard guard(*this);
  dispatch_stored<AllTypes>(call.out_dtype, [&]<class To>(To) {
    dispatch_stored<AllTypes>(call.in_dtype, [&]<class From>(From) {
      if constexpr (!std::is_same_v<To, From> || kIsStoredNarrow<To>) {
        using Kernel = Convert<To, From>;
        const OffsetCalculator<2> indexer(call.shape, Kernel::kSize);
        launch(guard,
               Kernel{indexer, static_cast<To*>(call.out), static_cast<const From*>(call.in), call.out_dtype,
                      call.in_dtype},
               indexer.packs());
      }
    });
  });
}

}  // namespace tapewatch::detail::gpu
