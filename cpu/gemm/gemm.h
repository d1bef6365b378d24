// The GEMM algorithms that gemm.cpp chooses from.
#pragma once

#include "core/backend/backend.h"
#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

// A single-threaded GEMM that reads a in place, and b in panels that fit the L1 cache. The result is added to the
// output if `accumulate`, and otherwise to the column's bias, which may be null. `uncached` turns on prefetching.
template <class T>
void gemm_tiled(const GemmBlock<T>& block, const T* bias, bool accumulate, bool uncached = false);

// A single-threaded GEMM with packed panels, for a block of a few hundred rows and columns.
template <class T>
void gemm_packed(const GemmBlock<T>& block, const T* bias);

// A whole call whose k and n are at most kMaxSmallGemm.
inline constexpr int64_t kMaxSmallGemm = 4;
template <class T>
void gemm_small(const GemmCall& call);

}  // namespace tapewatch::detail::cpu
