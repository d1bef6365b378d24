#pragma once

#include "core/backend/backend.h"
#include "cpu/runtime/kernels.h"

namespace tapewatch::detail::cpu {

// On this thread, with register tiles straight from a, and from a panel of b that stays in the first-level cache.
// The product is added to the output if `accumulate`, and else to the bias of each column, which may be null.
// If the operands are `uncached`, what follows in memory is fetched during the arithmetic.
template <class T>
void gemm_tiled(const GemmBlock<T>& block, const T* bias, bool accumulate, bool uncached = false);

// On this thread too, for a block of some hundred rows and columns.
template <class T>
void gemm_packed(const GemmBlock<T>& block, const T* bias);

// Where k and n are at most this.
inline constexpr int64_t kTinyFactor = 4;
template <class T>
void gemm_small(const GemmCall& call);

}  // namespace tapewatch::detail::cpu
