#pragma once

// Marks functions that the kernels of every back end call. A device back end defines it first, with its own
// qualifiers. Inlining is forced so that no copy built for one instruction set can stand in for another's.
#ifndef TW_PORTABLE
#define TW_PORTABLE [[gnu::always_inline]] inline
#endif
