// Holds the library to Note [Asynchronous devices].
#include <array>
#include <cstring>
#include <vector>

#include "core/backend.h"
#include "tests/support/targets.h"

namespace testing {
namespace {

using namespace tapewatch;
using namespace tapewatch::detail;

// Turns a host address into one that faults, and back.
template <class T>
T* flip(T* pointer) {
  constexpr uintptr_t kTag = uintptr_t{1} << 54;
  return pointer == nullptr
             ? nullptr
             : reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) ^ kTag);  // NOLINT(performance-no-int-to-ptr)
}

// A copy of strides that may be null.
class KeptStrides {
 public:
  KeptStrides() = default;
  KeptStrides(const int64_t* strides, IntArrayRef sizes)
      : given_(strides != nullptr), values_(IntArrayRef(strides, given_ ? sizes.size() : 0)) {}
  const int64_t* get() const { return given_ ? values_.data() : nullptr; }

 private:
  bool given_ = false;
  Dims values_;
};

class DeferredBackend final : public Backend {
 public:
  using Backend::Backend;
  size_t queued() const { return queue_.size(); }

  void* allocate(size_t bytes) override { return flip(std::memset(host_.allocate(bytes), 0xFF, bytes)); }
  void deallocate(void* data, size_t bytes) noexcept override {
    queue_.emplace_back([=, this] { host_.deallocate(flip(data), bytes); });
  }
  void copy_from_host(void* to, const void* from, size_t bytes) override {
    const auto* first = static_cast<const char*>(from);
    queue_.emplace_back(
        [to, staged = std::vector(first, first + bytes)] { std::memcpy(flip(to), staged.data(), staged.size()); });
  }
  void copy_to_host(void* to, const void* from, size_t bytes) override {
    synchronize();
    std::memcpy(to, flip(from), bytes);
  }
  void synchronize() override { wait_quietly(); }
  void wait_quietly() noexcept override {
    for (const auto& call : queue_) call();
    queue_.clear();
  }

  void map(const MapCall& given) override {
    const MapLayout layout = given.layout != nullptr ? *given.layout : MapLayout{given.numel, nullptr, {}};
    std::array<Element, kMaxMapInputs> numbers{};
    std::array<KeptStrides, kMaxMapInputs> strides;
    for (int i = 0; i < given.kernel.arity; ++i) {
      if (contains(given.numbers, i)) std::memcpy(numbers[i].bytes, given.inputs[i], size_of(given.dtype));
      strides[i] = KeptStrides(layout.input_strides[i], layout.sizes);
    }
    queue_.emplace_back(
        [=, this, sizes = Dims(layout.sizes), out_strides = KeptStrides(layout.out_strides, layout.sizes)] {
          MapLayout kept{sizes, out_strides.get(), {}};
          MapCall call{given.kernel, given.dtype, given.numel, flip(given.out), {}, given.numbers, &kept};
          for (int i = 0; i < call.kernel.arity; ++i) {
            call.inputs[i] = contains(call.numbers, i) ? numbers[i].bytes : flip(given.inputs[i]);
            kept.input_strides[i] = strides[i].get();
          }
          host_.map(call);
        });
  }
  void convert(IntArrayRef sizes, StridedArray out, StridedArray in) override {
    queue_.emplace_back(
        [=, this, kept = Dims(sizes), to = KeptStrides(out.strides, sizes), from = KeptStrides(in.strides, sizes)] {
          host_.convert(kept, {flip(out.data), out.dtype, to.get()}, {flip(in.data), in.dtype, from.get()});
        });
  }
  void sequence(void* out, ScalarType dtype, int64_t count, Scalar start, Scalar step) override {
    queue_.emplace_back([=, this] { host_.sequence(flip(out), dtype, count, start, step); });
  }
  void random(const RandomCall& given) override {
    RandomCall call = given;
    call.out = flip(call.out);
    queue_.emplace_back([=, this] { host_.random(call); });
  }
  void sum(const SumCall& call) override {
    queue_.emplace_back([=, this, sizes = Dims(call.sizes), strides = KeptStrides(call.in.strides, call.sizes)] {
      host_.sum(
          {sizes, {flip(call.in.data), call.in.dtype, strides.get()}, call.reduced, call.divisor, flip(call.out)});
    });
  }
  const char* product(const ProductCall& given) override {
    ProductCall call = given;
    for (const void** pointer : {&call.a.data, &call.b.data, &call.bias}) *pointer = flip(*pointer);
    call.out = flip(call.out);
    queue_.emplace_back([=, this] { host_.product(call); });
    return "deferred";
  }
  const char* convolve(const ConvCall& call) override {
    queue_.emplace_back([=, this] {
      host_.convolve({call.pass, call.dtype, call.shape, flip(call.x), flip(call.w), flip(call.y), flip(call.bias)});
    });
    return "deferred";
  }

 private:
  Backend& host_ = host_backend();
  std::vector<std::function<void()>> queue_;
};

DeferredBackend& backend(int index) {
  static const auto backends = [] {
    std::array<DeferredBackend*, 2> added{};
    for (DeferredBackend*& entry : added)
      add_device_backend(*(entry = new DeferredBackend(Device(kCUDA, cuda::device_count()))));
    return added;
  }();
  // A leak checker cannot follow the pointers of calls that are still queued.
  static const struct Drain {
    ~Drain() {
      for (DeferredBackend* entry : backends) entry->wait_quietly();
    }
  } drain;
  return *backends.at(index);
}

}  // namespace

Device deferred_device(int index) { return backend(index).device(); }
size_t queued_calls(int index) { return backend(index).queued(); }

}  // namespace testing
