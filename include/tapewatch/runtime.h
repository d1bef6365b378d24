// Settings of the process: threads, instruction set and cached memory.
#pragma once

#include <string>

#include "tapewatch/call_site.h"

namespace tapewatch {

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
