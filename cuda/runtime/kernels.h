// The kernels that are not a whole call of Backend. Each function queues its work and returns.
#pragma once

#include "core/kernels/functor_list.h"
#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {

void multiply_integers(const Submission& work, const ProductCall& call);

// Our own convolutions, for any geometry. The first does the forward pass and the input's gradient.
void correlate_directly(const Submission& work, const ConvCall& call);
void find_weight_gradient_directly(const Submission& work, const ConvCall& call);
// The same for the usual shapes of depthwise convolution.
bool has_depthwise_kernel(const ConvCall& call);
void correlate_depthwise(const Submission& work, const ConvCall& call);
void find_weight_gradient_depthwise(const Submission& work, const ConvCall& call);

// Replaces each value with the sum of those before it.
void exclusive_scan(const Submission& work, int64_t* values, int64_t count);

struct Keyed {
  uint64_t key;
  int64_t value;
};
// Stable, for keys of that many bits. It uses both arrays, and returns the one that holds the result.
Keyed* sort_by_key(const Submission& work, Keyed* items, Keyed* spare, int64_t count, int bits);

}  // namespace tapewatch::detail::gpu
