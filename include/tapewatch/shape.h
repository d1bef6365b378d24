// Views, which share their input's memory, and the ops that join and rearrange tensors.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tapewatch/tensor.h"

namespace tapewatch {

// reshape and flatten copy when the strides allow no view.
inline Tensor reshape(const Tensor& x, IntArrayRef sizes, TAPEWATCH_SITE) { return x.reshape(sizes, site); }
inline Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1, TAPEWATCH_SITE) {
  return x.flatten(start_dim, end_dim, site);
}
inline Tensor squeeze(const Tensor& x, TAPEWATCH_SITE) { return x.squeeze(site); }
inline Tensor squeeze(const Tensor& x, int64_t dim, TAPEWATCH_SITE) { return x.squeeze(dim, site); }
inline Tensor squeeze(const Tensor& x, IntArrayRef dims, TAPEWATCH_SITE) { return x.squeeze(dims, site); }
inline Tensor unsqueeze(const Tensor& x, int64_t dim, TAPEWATCH_SITE) { return x.unsqueeze(dim, site); }
inline Tensor permute(const Tensor& x, IntArrayRef dims, TAPEWATCH_SITE) { return x.permute(dims, site); }
inline Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1, TAPEWATCH_SITE) {
  return x.transpose(dim0, dim1, site);
}
inline Tensor t(const Tensor& x, TAPEWATCH_SITE) { return x.t(site); }
inline Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1, TAPEWATCH_SITE) {
  return x.diagonal(offset, dim1, dim2, site);
}
inline Tensor select(const Tensor& x, int64_t dim, int64_t index, TAPEWATCH_SITE) { return x.select(dim, index, site); }
inline Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length, TAPEWATCH_SITE) {
  return x.narrow(dim, start, length, site);
}
inline Tensor slice(const Tensor& x, int64_t dim = 0, std::optional<int64_t> start = std::nullopt,
                    std::optional<int64_t> end = std::nullopt, int64_t step = 1, TAPEWATCH_SITE) {
  return x.slice(dim, start, end, step, site);
}
inline std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t dim = 0, TAPEWATCH_SITE) {
  return x.split(size, dim, site);
}
inline std::vector<Tensor> split(const Tensor& x, IntArrayRef sizes, int64_t dim = 0, TAPEWATCH_SITE) {
  return x.split(sizes, dim, site);
}
inline std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t dim = 0, TAPEWATCH_SITE) {
  return x.chunk(chunks, dim, site);
}
inline std::vector<Tensor> unbind(const Tensor& x, int64_t dim = 0, TAPEWATCH_SITE) { return x.unbind(dim, site); }
// Expands each vector along the dims of the others. With the indexing "xy" in place of "ij", the first two dims swap.
std::vector<Tensor> meshgrid(TensorList vectors, std::string_view indexing = "ij", TAPEWATCH_SITE);
inline Tensor clone(const Tensor& x, TAPEWATCH_SITE) { return x.clone(site); }

Tensor cat(TensorList tensors, int64_t dim = 0, TAPEWATCH_SITE);
Tensor stack(TensorList tensors, int64_t dim = 0, TAPEWATCH_SITE);

inline Tensor flip(const Tensor& x, IntArrayRef dims, TAPEWATCH_SITE) { return x.flip(dims, site); }
inline Tensor tril(const Tensor& x, int64_t diagonal = 0, TAPEWATCH_SITE) { return x.tril(diagonal, site); }
inline Tensor triu(const Tensor& x, int64_t diagonal = 0, TAPEWATCH_SITE) { return x.triu(diagonal, site); }
// `pad` has a (before, after) pair for each dim, starting from the last dim. A negative width crops.
Tensor constant_pad_nd(const Tensor& x, IntArrayRef pad, Scalar value = 0, TAPEWATCH_SITE);
// `mode` is "constant", "reflect", "replicate" or "circular". Only the first takes a value.
Tensor pad(const Tensor& x, IntArrayRef widths, std::string_view mode = "constant", std::optional<double> value = {},
           TAPEWATCH_SITE);
// Shifts cyclically. Without dims, it shifts the flattened tensor.
inline Tensor roll(const Tensor& x, IntArrayRef shifts, IntArrayRef dims = {}, TAPEWATCH_SITE) {
  return x.roll(shifts, dims, site);
}
// Repeats each slice along `dim`, or without one each element. With a tensor of counts it synchronises on a device.
inline Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int64_t> dim = {}, TAPEWATCH_SITE) {
  return x.repeat_interleave(repeats, dim, site);
}
inline Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int64_t> dim = {},
                                TAPEWATCH_SITE) {
  return x.repeat_interleave(repeats, dim, site);
}
// Puts the last dim of x on a diagonal of two new dims. diag does that for a vector, and copies a matrix's diagonal.
inline Tensor diag_embed(const Tensor& x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1, TAPEWATCH_SITE) {
  return x.diag_embed(offset, dim1, dim2, site);
}
inline Tensor diag(const Tensor& x, int64_t diagonal = 0, TAPEWATCH_SITE) { return x.diag(diagonal, site); }

}  // namespace tapewatch
