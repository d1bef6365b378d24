// Elementwise calls on any layout. The kernels know only contiguous arrays and repeated elements, so other layouts go
// through small buffers. That keeps one loop per formula, vectorised for every layout.
#include "cpu/cpu_backend.h"
#include "cpu/instruction_sets.h"
#include "cpu/walk.h"

namespace tapewatch::detail::cpu {
namespace {

constexpr int64_t kBufferElements = 512;
constexpr int64_t kLongRun = 64;  // worth a kernel call of its own

struct alignas(64) Buffer {
  std::byte bytes[kBufferElements * sizeof(double)];
};

// Moves the bits of an element of any dtype.
template <size_t kBytes>
struct [[gnu::may_alias]] alignas(kBytes) Bits {
  std::byte bytes[kBytes];
};

class Stream {
 public:
  Stream() = default;
  Stream(const void* data, int64_t element_bytes, const Layout& layout)
      : data_(static_cast<std::byte*>(const_cast<void*>(data))),
        element_bytes_(element_bytes),
        layout_(layout),
        buffered_(layout.strides.back() > 1 || (layout.rank() > 1 && layout.sizes.back() < kLongRun)) {}

  bool repeats() const { return !buffered_ && layout_.strides.back() == 0; }

  // The most elements from `position` on that one kernel call can take.
  int64_t reach(int64_t position) const {
    return buffered_ ? kBufferElements : layout_.sizes.back() - position % layout_.sizes.back();
  }

  void* place(Range range, Buffer& buffer) const {
    return buffered_ ? buffer.bytes : data_ + offset_of(layout_, range.begin) * element_bytes_;
  }
  const void* read(Range range, Buffer& buffer) const {
    move<true>(range, buffer);
    return place(range, buffer);
  }
  void write_back(Range range, Buffer& buffer) const { move<false>(range, buffer); }

 private:
  template <bool kGather>
  void move(Range range, Buffer& buffer) const {
    if (!buffered_) return;
    const auto move_as = [&]<class T>(T* packed) {
      const int64_t stride = layout_.strides.back();
      for_each_run(layout_, range, [&](int64_t offset, int64_t count) {
        T* spread = reinterpret_cast<T*>(data_) + offset;
        kGather ? copy_run(packed, 1, spread, stride, count) : copy_run(spread, stride, packed, 1, count);
        packed += count;
      });
    };
    if (element_bytes_ == 1) move_as(reinterpret_cast<Bits<1>*>(buffer.bytes));
    if (element_bytes_ == 4) move_as(reinterpret_cast<Bits<4>*>(buffer.bytes));
    if (element_bytes_ == 8) move_as(reinterpret_cast<Bits<8>*>(buffer.bytes));
  }

  std::byte* data_ = nullptr;
  int64_t element_bytes_ = 0;
  Layout layout_;
  bool buffered_ = false;
};

// Calls the kernel on pieces that together are the whole.
void stream(int64_t numel, const Stream& out, ArrayRef<Stream> inputs, MapFunction kernel) {
  const int64_t parts = parts_for(numel);
  parallel_for(parts, true, [&](int64_t part) {
    // Cut at multiples of 64 elements, so that threads share no cache line and vectors stay aligned.
    const Range blocks = share_of(ceil_div(numel, kLongRun), parts, part);
    const int64_t end = std::min(blocks.end * kLongRun, numel);
    Buffer buffers[1 + kMaxMapInputs];
    for (int64_t position = blocks.begin * kLongRun; position < end;) {
      int64_t count = std::min(end - position, out.reach(position));
      for (const Stream& input : inputs) count = std::min(count, input.reach(position));
      const Range piece{position, position + count};
      const void* pointers[kMaxMapInputs];
      unsigned repeated = 0;
      for (size_t i = 0; i < inputs.size(); ++i) {
        pointers[i] = inputs[i].read(piece, buffers[1 + i]);
        repeated |= inputs[i].repeats() ? 1U << i : 0;
      }
      kernel(count, out.place(piece, buffers[0]), pointers, repeated);
      out.write_back(piece, buffers[0]);
      position = piece.end;
    }
  });
}

MapFunction kernel_for(const InstructionSet& set, const MapCall& call) {
  return set.functors[call.kernel.functor].formulas[call.kernel.formula][static_cast<int>(call.dtype)];
}

[[gnu::noinline]] void map_in_pieces(const MapCall& call) {
  const MapLayout layout = call.layout != nullptr ? *call.layout : MapLayout{call.numel, nullptr, {}};
  Stream inputs[kMaxMapInputs];
  for (int i = 0; i < call.kernel.arity; ++i) {
    inputs[i] = Stream(
        call.inputs[i], contains(call.kernel.mask_inputs, i) ? 1 : size_of(call.dtype),
        contains(call.numbers, i) ? Layout{{call.numel}, {0}, 0} : walkable(layout.sizes, layout.input_strides[i]));
  }
  const Stream out(call.out, call.kernel.mask_output ? 1 : size_of(call.dtype),
                   walkable(layout.sizes, layout.out_strides));
  stream(call.numel, out, {inputs, call.kernel.arity}, kernel_for(kernels(), call));
}

template <class To, class From>
void convert_kernel(int64_t count, void* out, const void* const* inputs, unsigned repeated) {
  auto* to = static_cast<To*>(out);
  const auto* from = static_cast<const From*>(inputs[0]);
  if (repeated != 0) {
    std::fill_n(to, count, detail::convert<To>(*from));
  } else {
    std::transform(from, from + count, to, [](From value) { return detail::convert<To>(value); });
  }
}

}  // namespace

void CpuBackend::map(const MapCall& call) {
  const InstructionSet* set = chosen_instruction_set.load(std::memory_order_relaxed);
  if (set == nullptr || call.layout != nullptr || call.numel >= kParallelElements) return map_in_pieces(call);
  kernel_for(*set, call)(call.numel, call.out, call.inputs, call.numbers);
}

void CpuBackend::convert(IntArrayRef sizes, StridedArray out, StridedArray in) {
  const MapFunction kernel = visit_dtype(out.dtype, [&]<class To>(To) {
    return visit_dtype(in.dtype, []<class From>(From) -> MapFunction { return convert_kernel<To, From>; });
  });
  stream(numel_of(sizes), Stream(out.data, size_of(out.dtype), walkable(sizes, out.strides)),
         Stream(in.data, size_of(in.dtype), walkable(sizes, in.strides)), kernel);
}

}  // namespace tapewatch::detail::cpu
