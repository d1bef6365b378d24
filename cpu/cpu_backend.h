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

  void map(const MapCall& call) override;
  void convert(IntArrayRef sizes, StridedArray out, StridedArray in) override;
  void sequence(void* out, ScalarType dtype, int64_t count, Scalar start, Scalar step) override;
  void random(const RandomCall& call) override;
  void sum(const SumCall& call) override;
  void extremum(const LinesCall& call, bool largest) override;
  void multiply(const LinesCall& call, const void* gradient) override;
  void running_sum(const LinesCall& call, bool backwards) override;
  void sort(const LinesCall& call, bool descending, int64_t kept) override;
  void find_window_maxima(const WindowCall& call) override;
  void list_true(const bool* mask, IntArrayRef sizes, int64_t* out) override;
  FusedLines* fused_lines() override;
  void locate(const LocateCall& call) override;
  void find_offsets(const LookupCall& call, const Layout& table, int64_t* offsets) override;
  void gather(const LookupCall& call) override;
  void scatter(const LookupCall& call, Combine combine, bool* is_last) override;
  void solve(const SolveCall& call) override;
  void cholesky(ScalarType dtype, int64_t batch, int64_t n, void* matrices) override;
  void group(const GroupCall& call) override;
  void fold_edges(const EdgeCall& call, Combine combine) override;
  void dot_edges(const EdgeCall& call) override;
  void select_splats(const SplatCall& call) override;
  void blend_splats(const SplatCall& call) override;
  void differentiate_splats(const SplatCall& call, const SplatGradients& gradients) override;
  void update(const UpdateCall& call) override;
  const char* product(const ProductCall& call) override;
  const char* convolve(const ConvCall& call) override;
};

}  // namespace tapewatch::detail::cpu
