// The kernel tables of the instruction set that TW_ISA names. See Note [Instruction sets].
#pragma once

#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu::TW_ISA {

extern const InstructionSet kInstructionSet;
extern const PerFloatType<FloatKernels> kFloatKernels;
extern const PerFloatType<PlaneKernels> kPlaneKernels;
extern const PerFloatType<EdgeKernels> kEdgeKernels;
extern const PerFloatType<EigenKernels> kEigenKernels;
extern const PerFloatType<FactorKernels> kFactorKernels;
extern const PerFloatType<ReductionKernels> kReductionKernels;
extern const PerFloatType<NormKernels> kNormKernels;
extern const NarrowKernels kNarrowKernels;
extern const WinogradKernels kWinogradKernels;
void factorise(const FactoriseCall& call, int64_t begin, int64_t end);
void random_bits(uint64_t seed, uint64_t first_block, int64_t blocks, RandomBits* out);
void sample_linear(const LinearSampleJob& job);

}  // namespace tapewatch::detail::cpu::TW_ISA
