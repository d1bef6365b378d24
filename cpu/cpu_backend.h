#pragma once

#include "core/backend/backend.h"

namespace tapewatch::detail::cpu {

// Runs each call before it returns. The methods are defined by family, in the files beside this one.
class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(kCPU) {}

  int threads() const override;
  int64_t spin(ScalarType dtype) override;
  void* allocate(size_t bytes) override;
  void deallocate(void* data, size_t bytes) noexcept override;
  void copy_from_host(void* to, const void* from, size_t bytes) override;
  void copy_to_host(void* to, const void* from, size_t bytes) override;
  void synchronize() override {}
  void wait_quietly() noexcept override {}

  void map(const ElementwiseCall& call) override;
  void convert(IntArrayRef sizes, StridedArray out, StridedArray in) override;
  void sequence(void* out, ScalarType dtype, int64_t count, Scalar start, Scalar step) override;
  void random(const RandomCall& call) override;
  void sum(const SumCall& call) override;
  void extremum(const AxisCall& call, bool largest) override;
  void multiply(const AxisCall& call, const void* gradient) override;
  void cumsum(const AxisCall& call, bool backwards) override;
  void sort(const AxisCall& call, bool descending, int64_t kept) override;
  void max_pool_indices(const MaxPoolIndicesCall& call) override;
  void nonzero(const bool* mask, IntArrayRef sizes, int64_t* out) override;
  FusedLines* fused_lines() override;
  void locate(const RavelIndexCall& call) override;
  void find_offsets(const IndexCall& call, const Layout& table, int64_t* offsets) override;
  void gather(const IndexCall& call) override;
  void scatter(const IndexCall& call, ReduceOp combine, bool* is_last) override;
  void solve(const SolveCall& call) override;
  void cholesky(ScalarType dtype, int64_t batch, int64_t n, void* matrices) override;
  void group(const CooToCsrCall& call) override;
  void spmm(const EdgeCall& call, ReduceOp combine) override;
  void sddmm(const EdgeCall& call) override;
  void rasterize_points(const RasterCall& call) override;
  void composite(const RasterCall& call) override;
  void composite_backward(const RasterCall& call, const RasterGradients& gradients) override;
  void update(const OptimizerStepCall& call) override;
  const char* product(const GemmCall& call) override;
  const char* convolve(const ConvCall& call) override;
};

}  // namespace tapewatch::detail::cpu
