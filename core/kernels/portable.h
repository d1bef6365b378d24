// The qualifier of functions that are compiled for both the CPU and the device.
#pragma once

// The CUDA back end defines TW_PORTABLE first, with its own qualifiers. Inlining is forced so that the linker cannot
// pick a copy that was compiled for another instruction set.
#ifndef TW_PORTABLE
#define TW_PORTABLE [[gnu::always_inline]] inline
#endif

// A loop that is unrolled in full, so that the arrays it indexes can stay in registers. With a sanitizer's checks that
// takes minutes to compile.
// NOLINTBEGIN(bugprone-macro-parentheses)
#ifdef __CUDACC__
#define TW_UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TW_UNROLLED(index, count) for (int index = 0; index < (count); ++index)
#else
#define TW_UNROLLED(index, count) _Pragma("GCC unroll 32") for (int index = 0; index < (count); ++index)
#endif
// NOLINTEND(bugprone-macro-parentheses)
