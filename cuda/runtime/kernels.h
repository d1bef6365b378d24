// The kernels that are not a whole call of Backend. Each function queues its work and returns.
#pragma once

#include "core/kernels/functor_list.h"
#include "cuda/cuda_backend.h"

namespace tapewatch::detail::gpu {

void integer_gemm(const StreamGuard& work, const GemmCall& call);

// Our own convolutions, for any geometry. The first does the forward pass and the input's gradient.
void conv_direct(const StreamGuard& work, const ConvCall& call);
void conv_backward_weight_direct(const StreamGuard& work, const ConvCall& call);
// The same for the usual shapes of depthwise convolution.
bool has_depthwise_kernel(const ConvCall& call);
void conv_depthwise(const StreamGuard& work, const ConvCall& call);
void conv_backward_weight_depthwise(const StreamGuard& work, const ConvCall& call);

// Replaces each value with the sum of those before it.
void exclusive_scan(const StreamGuard& work, int64_t* values, int64_t count);

struct KeyValue {
  uint64_t key;
  int64_t value;
};
// Stable, for keys of that many bits. It uses both arrays, and returns the one that holds the result.
KeyValue* sort_by_key(const StreamGuard& work, KeyValue* items, KeyValue* spare, int64_t count, int bits);

}  // namespace tapewatch::detail::gpu
