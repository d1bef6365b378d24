// A stable argsort. A radix sort orders a row by its keys' leading bits, and is repeated on each run of ties.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/memory/host_cache.h"
#include "cpu/cpu_backend.h"
#include "cpu/runtime/parallel.h"

namespace tapewatch::detail::cpu {
namespace {

// An unsigned number in the order of the values. NaN is the largest, and both zeros are equal.
template <class T>
uint64_t sort_key(T value) {
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  constexpr Bits kSign = Bits{1} << kSignBit;
  const auto bits = std::bit_cast<Bits>(value + 0);
  if constexpr (std::is_integral_v<T>) return bits ^ kSign;
  return std::isnan(value) ? ~Bits{0} : bits ^ (kSign | (0 - (bits >> kSignBit)));
}

// Sorts one row at a time. While a part of it is sorted, an item has some bits of its key above its index.
template <class T>
class RadixSort {
 public:
  explicit RadixSort(const SortCall& call)
      : extent_(call.shape.extent),
        wanted_{call.skipped, call.skipped + call.kept},
        inversion_(call.descending ? ~uint64_t{0} : 0),
        index_bits_(std::bit_width(static_cast<uint64_t>(extent_))),
        items_(extent_),
        spare_(extent_) {}

  void run(const T* row, int64_t* indices) {
    row_ = row;
    std::iota(items_.data(), items_.data() + extent_, 0);
    sort({0, extent_});
    std::copy(&items_[wanted_.begin], items_.data() + wanted_.end, indices);
  }

 private:
  static constexpr int kMaxDigitBits = 11;
  static constexpr int64_t kFewItems = 48;

  uint64_t key_of(uint64_t index) const { return sort_key(row_[index]) ^ inversion_; }

  // The items of `part` are ascending indices.
  void sort(Range part) {
    uint64_t *const items = &items_[part.begin], *const end = items + part.size();
    const int64_t wanted = std::min(part.end, wanted_.end) - std::max(part.begin, wanted_.begin);
    if (wanted <= 0) return;
    const auto comes_first = [&](uint64_t a, uint64_t b) { return std::pair(key_of(a), a) < std::pair(key_of(b), b); };
    // With few to keep, most items lose against the top of a heap, which is a branch that is easy to predict.
    if (wanted_.begin <= part.begin && wanted <= part.size() / 16 + 1)
      return std::partial_sort(items, items + wanted, end, comes_first);
    if (part.size() <= kFewItems) return sort_few(items, part.size(), std::min(part.end, wanted_.end) - part.begin);
    if (std::is_sorted(items, end, comes_first)) return;

    uint64_t least = ~uint64_t{0}, most = 0;
    for (const uint64_t* item = items; item != end; ++item)
      least = std::min(least, key_of(*item)), most = std::max(most, key_of(*item));
    if (least == most) return;
    // `enough` bits leave few ties. Floats need more, since many share an exponent. A selection needs only one digit.
    const int size_bits = std::bit_width(static_cast<uint64_t>(part.size())),
              digit_limit = std::min(size_bits, kMaxDigitBits), range_bits = std::bit_width(most - least);
    const int enough = 4 * wanted < part.size() ? digit_limit : size_bits + (std::is_integral_v<T> ? 6 : 12);
    const int index_bits = index_bits_, most_bits = std::min(range_bits, 64 - index_bits);
    const int passes = (std::min(enough, most_bits) - 1) / digit_limit + 1;
    const int bits = std::min(passes * digit_limit, most_bits), digit_bits = (bits - 1) / passes + 1;

    uint64_t *from = passes % 2 == 0 ? items : &spare_[part.begin], *to = passes % 2 == 0 ? &spare_[part.begin] : items;
    std::transform(items, end, from, [&](uint64_t index) {
      return (key_of(index) - least) >> (range_bits - bits) << index_bits | index;
    });
    for (int pass = 0; pass < passes; ++pass, std::swap(from, to))
      counting_sort(from, part.size(), index_bits + pass * digit_bits, digit_bits, to);

    uint64_t prefix = 0;
    int64_t first = part.begin;
    for (int64_t next = part.begin; next < part.end; ++next) {
      const uint64_t item = items[next - part.begin];
      items[next - part.begin] = item & ((uint64_t{1} << index_bits) - 1);
      if (item >> index_bits == prefix) continue;
      if (next > first + 1) sort({first, next});
      first = next, prefix = item >> index_bits;
    }
    sort({first, part.end});
  }

  // Puts the first `kept` in order. Each key is computed only once.
  [[gnu::noinline]] void sort_few(uint64_t* items, int64_t count, int64_t kept) const {
    struct Entry {
      bool operator<(const Entry& other) const { return key != other.key ? key < other.key : index < other.index; }
      uint64_t key, index;
    } entries[kFewItems];
    for (int64_t i = 0; i < count; ++i) entries[i] = {key_of(items[i]), items[i]};
    4 * kept <= count ? std::partial_sort(entries, entries + kept, entries + count)
                      : std::sort(entries, entries + count);
    for (int64_t i = 0; i < count; ++i) items[i] = entries[i].index;
  }

  [[gnu::noinline]] static void counting_sort(const uint64_t* from, int64_t count, int shift, int bits, uint64_t* to) {
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    int64_t starts[1 << kMaxDigitBits];
    std::fill_n(starts, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++starts[from[i] >> shift & mask];
    for (int64_t digit = 0, start = 0; digit < 1 << bits; ++digit) start += std::exchange(starts[digit], start);
    for (int64_t i = 0; i < count; ++i) to[starts[from[i] >> shift & mask]++] = from[i];
  }

  int64_t extent_;
  Range wanted_;
  uint64_t inversion_;
  int index_bits_;
  host_cache::Scratch<uint64_t> items_, spare_;
  const T* row_ = nullptr;
};

}  // namespace

void CpuBackend::run(const SortCall& call) {
  constexpr int64_t kCostPerElement = 16;
  dispatch<FloatsAndInt64>(call.dtype, [&]<class T>(T) {
    parallel_ranges(call.shape.outer, kCostPerElement * call.shape.extent, [&](Range rows) {
      RadixSort<T> sort(call);
      for (int64_t row = rows.begin; row < rows.end; ++row)
        sort.run(static_cast<const T*>(call.in) + row * call.shape.extent, call.indices + row * call.kept);
    });
  });
}

}  // namespace tapewatch::detail::cpu
