// cat and stack.
#include <algorithm>

#include "autograd/record.h"
#include "core/backend/raw.h"
#include "tapewatch/shape.h"

namespace tapewatch {

using namespace detail;

namespace {

class ConcatenationNode final : public Node {
 public:
  ConcatenationNode(int dim, bool stacked, pool::Vector<int64_t> offsets)
      : dim_(dim), stacked_(stacked), offsets_(std::move(offsets)) {}

  void backward(BackwardContext& pass) override {
    for (size_t i = 0; i < inputs().size(); ++i) {
      if (!pass.needs(i)) continue;
      if (numel_of(pass.input_spec(i).sizes()) == 0) {
        pass.set_zero(i);
      } else {
        pass.set(i, stacked_ ? pass.grad().select(dim_, offsets_[i])
                             : pass.grad().slice(dim_, offsets_[i], offsets_[i + 1]));
      }
    }
  }

 private:
  int dim_;
  bool stacked_;
  pool::Vector<int64_t> offsets_;
};

void check_list(TensorList tensors) {
  if (tensors.empty()) fail("the list of tensors is empty");
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) fail("tensor {} is undefined", i);
    check_same_device(impl(tensors[0]), impl(tensors[i]));
  }
}

// Tensor i goes to [starts[i], starts[i + 1]) along `dim`.
Tensor concatenate(TensorList tensors, IntArrayRef sizes, int dim, bool stacked, pool::Vector<int64_t> offsets) {
  ScalarType dtype = kBool;
  for (const Tensor& tensor : tensors) dtype = promote(dtype, impl(tensor).dtype);
  Tensor result = allocate(impl(tensors[0]).backend(), dtype, sizes);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (impl(tensors[i]).numel == 0) continue;
    Layout place = impl(result).layout;
    place.offset = offsets[i] * place.strides[dim];
    place.sizes[dim] = offsets[i + 1] - offsets[i];
    if (stacked) place.erase_dim(dim);
    raw::copy(impl(alias(impl(result), place)), impl(tensors[i]));
  }
  if (!records_any(tensors)) return result;
  pool::Vector<const Tensor*> inputs;
  for (const Tensor& tensor : tensors) inputs.push_back(&tensor);
  attach(Node::make<ConcatenationNode>(*tape.origin, {inputs.size()}, dim, stacked, std::move(offsets)), result, inputs,
         {});
  return result;
}

}  // namespace

Tensor cat(TensorList tensors, int64_t dim, CallSite site) {
  const OpCall call("cat", site, tensors, dim);
  check_list(tensors);
  // As in libtorch, the shape [0] goes with any other, so that a loop can start from it.
  const auto is_counted = [](const Tensor& tensor) { return tensor.sizes() != IntArrayRef{0}; };
  const Tensor* reference = std::ranges::find_if(tensors, is_counted);
  const IntArrayRef shape = reference == tensors.end() ? tensors[0].sizes() : reference->sizes();
  if (shape.empty()) fail("tensors without dims cannot be concatenated; use stack()");
  const int d = reference == tensors.end() ? 0 : wrap_dim(dim, rank_of(shape));

  Dims sizes = shape;
  pool::Vector<int64_t> offsets = {0};
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorImpl& tensor = impl(tensors[i]);
    sizes[d] = is_counted(tensors[i]) && tensor.rank() > d ? tensor.layout.sizes[d] : 0;
    if (is_counted(tensors[i]) && tensor.sizes() != sizes) {
      fail("tensor {} has shape {}, which differs from {} outside dim {}", i, tensor.sizes(), shape, d);
    }
    offsets.push_back(checked_add(offsets.back(), sizes[d]));
  }
  sizes[d] = offsets.back();
  return concatenate(tensors, sizes, d, false, std::move(offsets));
}

Tensor stack(TensorList tensors, int64_t dim, CallSite site) {
  const OpCall call("stack", site, tensors, dim);
  check_list(tensors);
  Dims sizes = tensors[0].sizes();
  pool::Vector<int64_t> offsets = {0};
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].sizes() != sizes)
      fail("tensor {} has shape {}, but tensor 0 has shape {}", i, tensors[i].sizes(), sizes);
    offsets.push_back(offsets.back() + 1);
  }
  const int d = wrap_dim(dim, sizes.size() + 1);
  sizes.insert(d, offsets.back());
  return concatenate(tensors, sizes, d, true, std::move(offsets));
}

}  // namespace tapewatch
