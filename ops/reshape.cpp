// Views that keep all the elements and arrange them anew.
#include <algorithm>

#include "autograd/views.h"
#include "ops/operands.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

Dims resolved_sizes(IntArrayRef wanted, const TensorImpl& x) {
  Dims sizes = wanted;
  int64_t* const open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) {
    if (std::ranges::count(sizes, -1) > 1) fail("only one size can be -1, got {}", wanted);
    *open = 1;
    const int64_t known = checked_numel(sizes);
    if (known == 0) fail("the -1 in {} could be any size, because another size is 0", wanted);
    *open = x.numel / known;
  }
  if (checked_numel(sizes) != x.numel)
    fail("shape {} does not fit the {} elements of shape {}", wanted, x.numel, x.sizes());
  return sizes;
}

// Returns an undefined tensor if the strides allow no view.
Tensor try_view(const Tensor& x, const Dims& sizes) {
  const TensorImpl& in = impl(x);
  const Layout logical = Layout::contiguous(sizes);
  const auto physical =
      in.contiguous ? std::optional(Layout{sizes, logical.strides, in.layout.offset}) : composed(logical, in.layout);
  if (!physical) return {};
  return make_view(x, *physical, records(x) ? &logical : nullptr);
}

Tensor squeezed(const Tensor& x, DimSet dims) {
  return make_view(x, [&](Layout layout) {
    for (int d = layout.rank() - 1; d >= 0; --d) {
      if (contains(dims, d) && layout.sizes[d] == 1) layout.erase_dim(d);
    }
    return layout;
  });
}

}  // namespace

Tensor Tensor::view(IntArrayRef sizes, CallSite site) const {
  const OpCall call("view", site, *this);
  Tensor result = try_view(*this, resolved_sizes(sizes, checked(*this)));
  if (!result.defined()) {
    fail("shape {} with strides {} cannot be viewed as {}; use reshape(), which copies", impl_->sizes(), strides(),
         sizes);
  }
  return result;
}

Tensor Tensor::reshape(IntArrayRef sizes, CallSite site) const {
  const OpCall call("reshape", site, *this);
  const Dims resolved = resolved_sizes(sizes, checked(*this));
  const Tensor result = try_view(*this, resolved);
  return result.defined() ? result : without_base(try_view(contiguous(), resolved));
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim, CallSite site) const {
  const OpCall call("flatten", site, *this);
  const TensorImpl& x = checked(*this);
  const int first = wrap_dim(start_dim, x.rank()), last = wrap_dim(end_dim, x.rank());
  if (first > last) fail("start_dim {} comes after end_dim {}", start_dim, end_dim);
  if (x.rank() == 0) return reshape({1});
  Dims sizes = x.sizes();
  for (int d = last; d > first; --d) {
    sizes[first] *= sizes[d];
    sizes.erase(d);
  }
  return reshape(sizes);
}

Tensor Tensor::squeeze(CallSite site) const {
  const OpCall call("squeeze", site, *this);
  return squeezed(*this, ~DimSet{0});
}

Tensor Tensor::squeeze(int64_t dim, CallSite site) const { return squeeze(IntArrayRef(dim), site); }

Tensor Tensor::squeeze(IntArrayRef dims, CallSite site) const {
  const OpCall call("squeeze", site, *this);
  return squeezed(*this, to_dim_set(dims, checked(*this).rank()));
}

Tensor Tensor::unsqueeze(int64_t dim, CallSite site) const {
  const OpCall call("unsqueeze", site, *this);
  const int d = wrap_dim(dim, checked(*this).rank() + 1);
  return make_view(*this, [&](Layout layout) {
    layout.strides.insert(d, d < layout.rank() ? layout.sizes[d] * layout.strides[d] : 1);
    layout.sizes.insert(d, 1);
    return layout;
  });
}

Tensor Tensor::permute(IntArrayRef dims, CallSite site) const {
  const OpCall call("permute", site, *this);
  const int rank = checked(*this).rank();
  if (rank_of(dims) != rank) fail("the order {} must name each dim of shape {} once", dims, impl_->sizes());
  to_dim_set(dims, rank);
  Dims order;
  for (const int64_t dim : dims) order.push_back(wrap_dim(dim, rank));
  return make_view(*this, [&](const Layout& layout) { return permuted(layout, order); });
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1, CallSite site) const {
  const OpCall call("transpose", site, *this);
  const int a = wrap_dim(dim0, checked(*this).rank()), b = wrap_dim(dim1, impl_->rank());
  return make_view(*this, [&](Layout layout) {
    if (a == b) return layout;
    std::swap(layout.sizes[a], layout.sizes[b]);
    std::swap(layout.strides[a], layout.strides[b]);
    return layout;
  });
}

Tensor Tensor::t(CallSite site) const {
  const OpCall call("t", site, *this);
  if (checked(*this).rank() > 2) fail("needs at most 2 dims, got shape {}; use transpose()", impl_->sizes());
  return transpose(0, -1);
}

Tensor Tensor::expand(IntArrayRef sizes, CallSite site) const {
  const OpCall call("expand", site, *this);
  const TensorImpl& x = checked(*this);
  Dims target = sizes;
  const int lead = target.size() - x.rank();
  for (int d = std::max(lead, 0); d < target.size(); ++d) {
    if (target[d] == -1) target[d] = x.layout.sizes[d - lead];
  }
  checked_numel(target);
  if (!broadcasts_to(x.sizes(), target))
    fail("shape {} cannot be expanded to {}: only sizes of 1 grow", x.sizes(), sizes);
  return make_view(*this, [&](const Layout& layout) {
    return Layout{target, broadcast_strides(layout, target), layout.offset};
  });
}

std::vector<Tensor> meshgrid(TensorList vectors, std::string_view indexing, CallSite site) {
  const OpCall call("meshgrid", site, vectors);
  if (indexing != "ij" && indexing != "xy") fail(R"(the indexing must be "ij" or "xy", got "{}")", printable(indexing));
  if (vectors.empty()) fail("the list of tensors is empty");
  std::vector<Tensor> grids = vectors.vec();
  const auto dim_of = [&](int i) { return indexing == "xy" && i < 2 && grids.size() > 1 ? 1 - i : i; };
  Dims sizes;
  for (int i = 0; i < std::ssize(grids); ++i) {
    Tensor first = vectors[0], vector = vectors[dim_of(i)];
    if (checked(vector).rank() > 1) fail("needs tensors of at most 1 dim, got shape {}", vector.sizes());
    if (first.defined()) unify_operands({&first, &vector});
    sizes.push_back(vector.numel());
  }
  for (int i = 0; i < sizes.size(); ++i) grids[i] = along_dim(grids[i], dim_of(i), sizes.size()).expand(sizes);
  return grids;
}

}  // namespace tapewatch
