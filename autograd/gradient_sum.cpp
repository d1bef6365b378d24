// Accumulates dense gradients and regions, in place where that is safe.
#include "autograd/gradient_sum.h"

#include "autograd/record.h"
#include "core/backend/raw.h"

namespace tapewatch::detail {
namespace {

[[gnu::always_inline]] inline bool can_accumulate_into(const Tensor& gradient) {
  return (impl(gradient).contiguous || keeps_channels_last(impl(gradient))) && is_sole_owner(impl(gradient));
}

// Along dims in which both operands are expanded, as the gradient of a sum is, the result stays expanded.
Tensor add_out_of_place(const TensorImpl& a, const TensorImpl& b) {
  const DimSet repeated = a.contiguous ? 0 : a.layout.repeated_dims() & b.layout.repeated_dims();
  if (repeated != 0) {
    const Tensor part = add_out_of_place(impl(distinct_part(a, repeated)), impl(distinct_part(b, repeated)));
    return alias(impl(part), {a.sizes(), broadcast_strides(impl(part).layout, a.sizes()), 0});
  }
  Tensor sum = allocate_gradient_like(a);
  raw::elementwise<functors::Add>(sum, {a, b});
  return sum;
}

// A region that covers everything is a permutation or a reshape, which views undo without a copy.
Tensor as_dense(const Region& region, const OutputSpec& spec) {
  if (!region.where.is_contiguous()) return region.values.permute(dims_by_stride(region.where)).reshape(spec.sizes());
  return region.values.sizes() == spec.sizes() ? region.values : region.values.reshape(spec.sizes());
}

}  // namespace

Tensor zeros_for(const OutputSpec& spec) { return raw::full(*spec.backend, spec.dtype, spec.sizes(), 0); }

void GradientSum::count_narrow_additions(int64_t count) {
  constexpr int64_t kMaxNarrowAdditions = 3;
  if (!deferred_) deferred_ = std::make_unique<Deferred>();
  deferred_->narrow_additions += count;
  if (deferred_->narrow_additions > kMaxNarrowAdditions) dense_ = dense_.to(kFloat32);
}

void GradientSum::add_to_dense(Tensor&& gradient) {
  if (is_narrow(impl(gradient).dtype)) [[unlikely]] {
    count_narrow_additions(1);
    gradient = gradient.to(dense_.dtype());
  }
  if (records(dense_, gradient)) {
    dense_ = dense_.add(gradient);
    return;
  }
  if (!can_accumulate_into(dense_)) {
    if (!can_accumulate_into(gradient)) {
      dense_ = add_out_of_place(impl(dense_), impl(gradient));
      return;
    }
    std::swap(dense_, gradient);
  }
  const TensorImpl &sum = impl(dense_), &term = impl(gradient);
  if (!term.contiguous || !sum.contiguous || sum.numel == 0)
    return raw::elementwise<functors::Add>(dense_, {sum, term});
  raw::DenseElementwise add(kElementwiseKernel<functors::Add>, sum.dtype);
  add.set_array(0, sum.buffer());
  add.set_array(1, term.buffer());
  add.run(sum);
}

void GradientSum::add(Region region, const OutputSpec& spec, bool forwards_regions) {
  // Adding the region now would allocate a dense gradient, unless there is one already.
  const bool is_deferred = forwards_regions && !(dense_.defined() && impl(dense_).contiguous);
  const bool is_indexed = region.indices.positions.defined();
  if (is_indexed && !(is_deferred && region.indices.are_sparse())) return add_indexed(region, spec);
  const int64_t elements = region.values.numel();
  const int64_t total = numel_of(spec.sizes());
  if (elements == total) {
    Tensor whole = as_dense(region, spec);
    region.values = {};
    return add(std::move(whole));
  }
  if (!tape.recording && !is_deferred) return add_strided({&region, 1}, spec);

  // Under create_graph all regions are deferred, so that a single node adds them.
  if (!deferred_) deferred_ = std::make_unique<Deferred>();
  deferred_->regions.push_back(std::move(region));
  deferred_->elements += elements;
  if (!tape.recording && deferred_->elements > total) add_deferred(spec);  // the dense form has become the smaller
}

Regions GradientSum::take_regions() {
  if (!deferred_) return {};
  Regions regions = std::exchange(deferred_->regions, {});
  deferred_->elements = 0;
  if (deferred_->narrow_additions == 0) deferred_ = nullptr;
  return regions;
}

void GradientSum::finish(const OutputSpec& spec) {
  add_deferred(spec);
  if (std::exchange(deferred_, nullptr) != nullptr) dense_ = dense_.to(spec.dtype);
}

void GradientSum::add_deferred(const OutputSpec& spec) {
  Regions regions = take_regions();
  const auto is_indexed = [](const Region& region) { return region.indices.positions.defined(); };
  for (const Region& region : regions) {
    if (is_indexed(region)) add_indexed(region, spec);
  }
  std::erase_if(regions, is_indexed);
  if (!regions.empty()) add_strided(regions, spec);
}

void GradientSum::add_indexed(const Region& region, const OutputSpec& spec) {
  if (!dense_.defined()) dense_ = zeros_for(spec);
  if (is_narrow(spec.dtype)) count_narrow_additions(1);
  const Tensor values = region.values.to(dense_.dtype());
  dense_ = put(std::move(dense_), region.indices, values, ReduceOp::Add);
}

void GradientSum::add_strided(std::span<Region> regions, const OutputSpec& spec) {
  if (!dense_.defined()) dense_ = zeros_for(spec);
  if (is_narrow(spec.dtype)) {
    count_narrow_additions(std::ssize(regions));
    for (Region& region : regions) region.values = region.values.to(dense_.dtype());
  }
  dense_ = add_regions(std::move(dense_), regions);
}

}  // namespace tapewatch::detail
