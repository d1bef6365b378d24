#pragma once

#include <memory>

#include "autograd/regions.h"

namespace tapewatch::detail {

// What has arrived so far for one result of one node: a dense part, and regions not yet added to it.
// See Note [Regions].
class GradientSum {
 public:
  bool has_regions() const { return deferred_ != nullptr; }

  // Takes the gradient over if it can use it.
  void add(Tensor&& gradient) {
    if (dense_.defined()) return add_to_dense(std::move(gradient));
    dense_ = std::move(gradient);
  }
  // Regions are kept apart for a node that `forwards_regions` its gradient, as a view does.
  void add(Region region, const OutputSpec& spec, bool forwards_regions);

  // Leaves only the dense part.
  void densify(const OutputSpec& spec) {
    if (deferred_) add_deferred(spec);
  }
  const Tensor& dense() const { return dense_; }
  Tensor take_dense() { return std::move(dense_); }
  Regions take_regions();

 private:
  struct Deferred : pool::Allocated {
    Regions regions;
    int64_t elements = 0;
  };
  void add_to_dense(Tensor&& gradient);
  void add_indexed(const Region& region, const OutputSpec& spec);
  void add_deferred(const OutputSpec& spec);
  void add_strided(std::span<const Region> regions, const OutputSpec& spec);

  Tensor dense_;
  std::unique_ptr<Deferred> deferred_;
};

Tensor zeros_for(const OutputSpec& spec);

}  // namespace tapewatch::detail
