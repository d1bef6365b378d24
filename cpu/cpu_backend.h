#pragma once

#include "core/backend.h"

namespace tapewatch::detail::cpu {

// Runs each call before it returns. The methods are defined by family, in the files beside this one.
class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(kCPU) {}

  int threads() const override;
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
  void gather(const LookupCall& call) override;
  void scatter_add(const LookupCall& call) override;
  const char* product(const ProductCall& call) override;
  const char* convolve(const ConvCall& call) override;
};

}  // namespace tapewatch::detail::cpu
