// The footprints of the calls that can be cut into tiles, and the cutting. The two must agree on what a row is.
#include <algorithm>

#include "replay/forms.h"

namespace tapewatch::detail::replay {
namespace {

// Each tile of a product reads one factor whole, or writes the whole result. That pays only if it fits in L1.
constexpr int64_t kMaxSharedElements = 64 * 64;

enum class GemmRows : uint8_t { None, Batch, M, K };

GemmRows rows_of(const GemmCall& call) {
  if (call.batch > 1) return GemmRows::Batch;
  if (call.m >= call.k) return call.k * call.n <= kMaxSharedElements ? GemmRows::M : GemmRows::None;
  return call.m * call.n <= kMaxSharedElements && call.bias == nullptr && Floats::has(call.dtype) ? GemmRows::K
                                                                                                  : GemmRows::None;
}

// Merges neighbouring dims, so that the first has as many divisors as possible.
void coalesce_sum(SumCall& call) {
  Layout merged;
  DimSet reduced = 0;
  for (int d = 0; d < call.layout.rank(); ++d) {
    const int64_t size = call.layout.sizes[d], stride = call.layout.strides[d];
    if (size == 1) continue;
    const int last = merged.rank() - 1;
    if (last >= 0 && contains(reduced, last) == contains(call.reduced, d) && merged.strides[last] == size * stride) {
      merged.sizes[last] *= size;
      merged.strides[last] = stride;
      continue;
    }
    reduced |= (contains(call.reduced, d) ? 1U : 0U) << merged.rank();
    merged.add_dim(size, stride);
  }
  if (merged.rank() == 0) merged.add_dim(1, 1);
  call.layout = merged;
  call.reduced = reduced;
}

void shrink_shape(LoopShape& shape, int64_t tiles) {
  const int64_t* strides[1 + kMaxElementwiseInputs];
  for (int array = 0; array < shape.arrays; ++array) strides[array] = shape.strides[array];
  shape.sizes[0] /= tiles;
  shape = LoopShape(shape.sizes, {strides, static_cast<size_t>(shape.arrays)});  // drops the dim if one row is left
}

class FootprintFinder {
 public:
  explicit FootprintFinder(Form& form) : form_(form) {}

  void operator()(const auto& /*call*/) const {}

  void operator()(const ElementwiseCall& call) const {
    const LoopShape shape = call.loop_shape();
    const auto width = [&](bool is_mask) { return is_mask ? 1 : size_of(call.dtype); };
    set(&call.out, shape, 0, width(call.kernel.mask_output));
    for (int i = 0; i < call.kernel.arity; ++i)
      set(&call.inputs[i], shape, 1 + i, width(contains(call.kernel.mask_inputs, i)));
  }

  void operator()(const ConvertCall& call) const {
    set(&call.out, call.shape, 0, size_of(call.out_dtype));
    set(&call.in, call.shape, 1, size_of(call.in_dtype));
  }

  void operator()(const SumCall& call) const {
    SumCall merged = call;
    coalesce_sum(merged);
    const int64_t rows = merged.layout.sizes[0], results = dims_of(merged.layout, ~merged.reduced).numel();
    const bool sums_rows = contains(merged.reduced, 0);
    set(&call.in, merged.layout, size_of(call.dtype));
    set_dense(&call.out, rows, sums_rows ? results : results / rows, compute_type(call.dtype), sums_rows);
    // Partial sums of squares could leave the range of the dtype.
    if (sums_rows && (call.terms != SumOf::Values || !Floats::has(call.dtype))) form_.rows = 0;
  }

  void operator()(const GemmCall& call) const {
    const GemmRows rows = rows_of(call);
    // The dims are the batch, m, k and n, with the one that has the rows moved to the front.
    const auto set_matrix = [&](const void* buffer, const Dims& strides) {
      const int first = rows == GemmRows::M ? 1 : rows == GemmRows::K ? 2 : 0;
      Layout layout{{call.batch, call.m, call.k, call.n}, strides, 0};
      std::swap(layout.sizes[0], layout.sizes[first]);
      std::swap(layout.strides[0], layout.strides[first]);
      set(buffer, layout, size_of(call.dtype));
    };
    set_matrix(&call.a.data, {call.a.batch_stride, call.a.row_stride, call.a.column_stride, 0});
    set_matrix(&call.b.data, {call.b.batch_stride, 0, call.b.row_stride, call.b.column_stride});
    set_matrix(&call.bias, {0, 0, 0, 1});
    set_matrix(&call.out, {call.m * call.n, call.n, 0, 1});
    if (rows == GemmRows::None) form_.rows = 0;
  }

  void operator()(const ProdCall& call) const {
    set_axis(&call.in, call, true);
    set_axis(&call.gradient, call, false);
    set_axis(&call.out, call, call.gradient != nullptr);
  }

  void operator()(const SoftmaxCall& call) const {
    set_axis(&call.in, call, true);
    set_axis(&call.gradient, call, true);
    set_axis(&call.out, call, true);
  }

 private:
  void set(const void* buffer, const Layout& layout, int64_t width) const {
    const int operand = form_.operand_at(buffer);
    if (operand < 0) return;
    const Layout distinct = first_slice(layout, layout.repeated_dims());
    form_.rows = layout.sizes[0];
    form_.largest_bytes = std::max(form_.largest_bytes, distinct.numel() * width);
    form_.footprints[operand] = {layout.span() * width, layout.strides[0] * width,
                                 first_slice(layout, 1).span() * width,
                                 distinct.numel() == layout.span() && !distinct.may_overlap_itself()};
  }
  void set(const void* buffer, const LoopShape& shape, int array, int64_t width) const {
    set(buffer, {shape.sizes, IntArrayRef(shape.strides[array], shape.sizes.size()), 0}, width);
  }
  void set_dense(const void* buffer, int64_t rows, int64_t row, ScalarType dtype, bool is_shared = false) const {
    set(buffer, {{rows, row}, {is_shared ? 0 : row, 1}, 0}, size_of(dtype));
  }
  void set_axis(const void* buffer, const AxisCall& call, bool has_axis) const {
    set_dense(buffer, call.shape.outer, (has_axis ? call.shape.extent : 1) * call.shape.inner, call.dtype);
  }

  Form& form_;
};

}  // namespace

void find_footprints(Form& form) { std::visit(FootprintFinder(form), form.call); }

void shrink_to_tile(Call& call, int64_t tiles) {
  std::visit(
      [&]<class Kind>(Kind& own) {
        if constexpr (std::is_same_v<Kind, ElementwiseCall>) {
          own.numel /= tiles;
          if (!own.is_dense()) shrink_shape(own.shape, tiles);
        } else if constexpr (std::is_same_v<Kind, ConvertCall>) {
          shrink_shape(own.shape, tiles);
        } else if constexpr (std::is_same_v<Kind, SumCall>) {
          coalesce_sum(own);
          own.layout.sizes[0] /= tiles;
        } else if constexpr (std::is_same_v<Kind, GemmCall>) {
          const GemmRows rows = rows_of(own);
          (rows == GemmRows::Batch ? own.batch : rows == GemmRows::M ? own.m : own.k) /= tiles;
        } else if constexpr (std::is_base_of_v<AxisCall, Kind>) {
          own.shape.outer /= tiles;
        }
      },
      call);
}

}  // namespace tapewatch::detail::replay
