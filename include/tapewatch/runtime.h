// Settings of the process: the default dtype, threads, instruction set and cached memory.
#pragma once

#include <string>

#include "tapewatch/call_site.h"
#include "tapewatch/dtype.h"

namespace tapewatch {

// The dtype of new parameters, and of floating-point tensors for which nothing else decides it. It starts as float32.
TypeMeta get_default_dtype();
void set_default_dtype(ScalarType dtype, TAPEWATCH_SITE);

// The number of threads for CPU kernels. The default is OpenMP's count, limited by the process's affinity and CPU quota
// unless OMP_NUM_THREADS is set. Results do not depend on the number.
int get_num_threads();
void set_num_threads(int count, TAPEWATCH_SITE);

namespace cpu {

// "baseline", "avx2" or "avx512": the widest that the processor has, unless TAPEWATCH_ISA names one.
std::string instruction_set(TAPEWATCH_SITE);

// Returns cached buffers to the system.
void empty_cache();

}  // namespace cpu
}  // namespace tapewatch
