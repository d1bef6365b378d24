#pragma once

#include <tapewatch/device.h>

// What this machine can do on all threads, per second: the best of several tries.
struct Ceilings {
  double flops;  // float32 multiply-adds in registers
  double bytes;  // read and written, in arrays far larger than the caches
};

Ceilings measure_ceilings(tapewatch::Device device);
