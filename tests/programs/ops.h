// The ops that programs are made of, on the engine that this file is compiled for.
#pragma once

#include "tests/programs/run.h"

#ifdef PROGRAMS_LIBTORCH
#include <torch/torch.h>
#define PROGRAMS_ENGINE libtorch
namespace tw = torch;
#else
#include <tapewatch/tapewatch.h>
#define PROGRAMS_ENGINE ours
namespace tw = tapewatch;
#endif

namespace programs::PROGRAMS_ENGINE {

using tw::Tensor;

inline constexpr int64_t kMaxElements = 150'000;

struct Arguments {
  Tensor a, b;
  int64_t dim, dim2;  // of a; they differ if it has several
  int64_t size;       // a.size(dim)
  int64_t extent;
  int64_t n, m;  // below 1000
  bool flag;
};

struct Op {
  const char* text;
  unsigned traits;
  Tensor (*call)(const Arguments&);
};
const std::vector<Op>& all_ops();

// In float64 on the CPU, from -1 to 1.
Tensor noise(const Sizes& sizes, uint64_t seed);
// A copy, made of differentiable ops.
Tensor with_strides(const Tensor& values, Strides strides);

}  // namespace programs::PROGRAMS_ENGINE
