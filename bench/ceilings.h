#pragma once

#include <tapewatch/device.h>

// What this machine can do on all threads, per second: the best of several tries.
struct Ceilings {
  double flops = 0;       // float32 multiply-adds in registers
  double tf32_flops = 0;  // on a device's tensor cores
  double bytes = 0;       // read and written, in arrays far larger than the caches
};

// An emulator gets tiny arrays.
Ceilings measure_ceilings(tapewatch::Device device, bool is_emulated);
