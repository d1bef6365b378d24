// The qualifier of functions that are compiled for both the CPU and the device.
#pragma once

// The CUDA back end defines TW_PORTABLE first, with its own qualifiers. Inlining is forced so that the linker cannot
// pick a copy that was compiled for another instruction set.
#ifndef TW_PORTABLE
#define TW_PORTABLE [[gnu::always_inline]] inline
#endif
