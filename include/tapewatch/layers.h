// The ops of a network's layers: linear maps, convolution, pooling, normalisation, attention and dropout.
#pragma once

#include <optional>

#include "tapewatch/tensor.h"

namespace tapewatch {

// x [..., in] times the transpose of weight [out, in], plus bias [out].
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, TAPEWATCH_SITE);

// The rows of weight [count, width] that the indices name, as [..., width]. Row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding_idx = -1, TAPEWATCH_SITE);

// In convolution and pooling, x is [batch, channels, ...] or [channels, ...], and a single value applies to every axis.

// The weight is [out, in / groups, ...].
Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1, TAPEWATCH_SITE);
Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1, TAPEWATCH_SITE);
Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1, TAPEWATCH_SITE);

// The weight is [in, out / groups, ...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1, TAPEWATCH_SITE);
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1, TAPEWATCH_SITE);
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1, TAPEWATCH_SITE);

// In pooling, the stride defaults to the size of the kernel.
Tensor max_pool1d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false, TAPEWATCH_SITE);
Tensor max_pool2d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false, TAPEWATCH_SITE);
Tensor max_pool3d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false, TAPEWATCH_SITE);
// The indices of the maxima count through the pooled dims.
ValuesAndIndices max_pool1d_with_indices(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {},
                                         IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false,
                                         TAPEWATCH_SITE);
ValuesAndIndices max_pool2d_with_indices(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {},
                                         IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false,
                                         TAPEWATCH_SITE);
ValuesAndIndices max_pool3d_with_indices(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {},
                                         IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false,
                                         TAPEWATCH_SITE);
Tensor avg_pool1d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor = {},
                  TAPEWATCH_SITE);
Tensor avg_pool2d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor = {},
                  TAPEWATCH_SITE);
Tensor avg_pool3d(const Tensor& x, IntArrayRef kernel, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor = {},
                  TAPEWATCH_SITE);

// Adaptive pools choose their windows to give `size`, which has a value for each axis.
Tensor adaptive_avg_pool1d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);
Tensor adaptive_avg_pool2d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);
Tensor adaptive_avg_pool3d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);
ValuesAndIndices adaptive_max_pool1d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);
ValuesAndIndices adaptive_max_pool2d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);
ValuesAndIndices adaptive_max_pool3d(const Tensor& x, IntArrayRef size, TAPEWATCH_SITE);

// In training, batch_norm updates the running statistics in place, if they are given. The cuDNN flags exist for
// compatibility with libtorch, and have no effect.
Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  const std::optional<Tensor>& running_mean, const std::optional<Tensor>& running_var, bool training,
                  double momentum = 0.1, double eps = 1e-5, bool cudnn_enabled = true, TAPEWATCH_SITE);
Tensor layer_norm(const Tensor& x, IntArrayRef shape, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, bool cudnn_enable = true, TAPEWATCH_SITE);
Tensor group_norm(const Tensor& x, int64_t groups, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, bool cudnn_enabled = true, TAPEWATCH_SITE);
// Normalises each channel of each sample. The running statistics are updated with the batch's averages, or without
// `use_input_stats` take the place of the input's own.
Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& bias = {},
                     const std::optional<Tensor>& running_mean = {}, const std::optional<Tensor>& running_var = {},
                     bool use_input_stats = true, double momentum = 0.1, double eps = 1e-5, bool cudnn_enabled = true,
                     TAPEWATCH_SITE);
// x / sqrt(mean(x^2) + eps) * weight, over the last dims. By default eps is the dtype's machine epsilon.
Tensor rms_norm(const Tensor& x, IntArrayRef shape, const std::optional<Tensor>& weight = {},
                std::optional<double> eps = {}, TAPEWATCH_SITE);

// softmax(query @ key^T * scale + mask) @ value, for query [..., L, E], key [..., S, E] and value [..., S, Ev].
// - The mask broadcasts to [..., L, S]. A bool mask is true where a key may be seen.
// - With `is_causal`, query i sees only the keys 0 to i. A query that sees no key gives zeros.
// - The scale defaults to 1 / sqrt(E).
// - With `enable_gqa`, dim -3 counts the heads, and consecutive query heads share one head of the key and the value.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const std::optional<Tensor>& mask = {}, double dropout_p = 0,
                                    bool is_causal = false, std::optional<double> scale = {}, bool enable_gqa = false,
                                    TAPEWATCH_SITE);

// In training, zeroes each element with that probability, and scales the others to keep the mean.
Tensor dropout(const Tensor& x, double probability, bool train, TAPEWATCH_SITE);
Tensor dropout_(const Tensor& x, double probability, bool train, TAPEWATCH_SITE);

}  // namespace tapewatch
