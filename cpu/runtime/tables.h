// The parts of one instruction set's table. TW_ISA names the set. See Note [Instruction sets].
#pragma once

#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu::TW_ISA {

extern const InstructionSet kInstructionSet;
extern const ForReals<RealKernels> kRealKernels;
extern const ForReals<PlaneKernels> kPlaneKernels;
extern const ForReals<EdgeKernels> kEdgeKernels;
extern const ForReals<EigenKernels> kEigenKernels;
extern const ForReals<FactorKernels> kFactorKernels;
extern const ForReals<ReductionKernels> kReductionKernels;
extern const ForReals<NormKernels> kNormKernels;

}  // namespace tapewatch::detail::cpu::TW_ISA
