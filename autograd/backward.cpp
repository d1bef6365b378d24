// BackwardContext's access to saved tensors, and how it fits gradients to their inputs.
#include "autograd/backward.h"

#include "autograd/hooks.h"
#include "autograd/subgraph.h"
#include "core/backend/raw.h"

namespace tapewatch::detail {
namespace {

[[gnu::noinline]] Tensor conform(const Tensor& gradient, const OutputSpec& spec, size_t input) {
  if (!broadcasts_to(spec.sizes(), gradient.sizes())) {
    fail("the gradient of input {} has shape {}, but that input has shape {}", input, gradient.sizes(), spec.sizes());
  }
  return gradient.sum_to_size(spec.sizes()).to(spec.backend->device(), spec.dtype);
}

}  // namespace

Storage& BackwardContext::snapshot_for(const SavedTensor& entry) {
  const uint32_t version = entry.storage->version(), expected = Storage::version_in(entry.stamp);
  if (Storage* snapshot = entry.storage->snapshot(); snapshot != nullptr && version == expected) return *snapshot;
  fail(
      "a tensor that it saved ({} {}) has been changed in place since: version {}, expected {}. Change a clone() "
      "instead, or do so after backward",
      entry.dtype, entry.layout.sizes(), version, expected);
}

Tensor BackwardContext::saved(size_t slot) const {
  const SavedTensor& entry = node_->saved()[slot];
  if (!entry.storage) return {};
  Tensor tensor = alias(Ref<Storage>::share(&unchanged(entry)), entry.dtype, entry.layout.unpack());
  if (tape.recording && entry.role.kind != SavedRole::Kind::Constant) {
    const bool is_input = entry.role.kind == SavedRole::Kind::Input;
    set_grad_fn(impl(tensor),
                is_input ? node_->inputs()[entry.role.index] : Edge{Ref<Node>::share(node_), entry.role.index});
  }
  return tensor;
}

void BackwardContext::set(size_t input, Tensor gradient) {
  const OutputSpec& spec = input_spec(input);
  const TensorImpl& given = impl(gradient);
  if (given.dtype != spec.dtype || &given.backend() != spec.backend || given.sizes() != spec.sizes()) {
    gradient = conform(gradient, spec, input);
  }
  set_exact(input, std::move(gradient));
}

void BackwardContext::set_region(size_t input, Layout where, Tensor values) {
  if (const DimSet repeated = where.repeated_dims(); repeated != 0) {
    where = first_slice(where, repeated);
    values = values.sum_to_size(where.sizes);
  }
  const auto [dim, parts] = where.first_overlap();
  if (parts == 1) return hand_on(input, {where, std::move(values)});
  // The windows of unfold() overlap, but every so many of them do not.
  for (int64_t first = 0; first < std::min(parts, where.sizes[dim]); ++first) {
    Layout part = where;
    slice_in(part, dim, first, {}, parts);
    set_region(input, part, values.slice(dim, first, {}, parts));
  }
}

void BackwardContext::set_indexed(size_t input, Indices indices, Tensor values) {
  regions_.emplace_back(input, Region{{}, std::move(values), std::move(indices)});
}

bool BackwardContext::must_visit_views() const {
  return (pruning_ != nullptr && pruning_->has_views_as_targets()) || any_view_has_listeners();
}

bool BackwardContext::leads_to_target(const Node* node) const { return pruning_->wants(node); }

}  // namespace tapewatch::detail
