// MNIST, and the samplers.
#include "torch/data/datasets.h"

#include <numeric>

#include "io/formats.h"
#include "torch/data/samplers.h"
#include "torch/support.h"

namespace torch::data {

using namespace torch::detail;

namespace {

// An IDX file has the type and the rank in its first four bytes, and then big-endian sizes.
Tensor read_idx(const std::string& path, int rank) {
  tapewatch::detail::InputFile file(path);
  const auto next_number = [&] {
    const std::string bytes = file.read_text(4, "the header");
    return static_cast<int64_t>(tapewatch::detail::little_endian(std::string(bytes.rbegin(), bytes.rend())));
  };
  if (next_number() != 0x800 + rank)
    file.refuse("it is not an IDX file of bytes with {} dims; if it is compressed, unpack it", rank);
  Dims sizes;
  while (sizes.size() < rank) sizes.push_back(next_number());
  file.expect(tapewatch::detail::checked_numel(sizes), "the data");
  Tensor values = empty(sizes, kUInt8);
  file.read(tapewatch::detail::impl(values).data(), values.numel(), "the data");
  return values;
}

}  // namespace

datasets::MNIST::MNIST(const std::string& root, Mode mode, CallSite site) : mode_(mode) {
  const OpCall call("MNIST", site);
  const std::string start = root + (is_train() ? "/train" : "/t10k");
  images_ = read_idx(start + "-images-idx3-ubyte", 3).unsqueeze(1).to(kFloat32).div_(255);
  targets_ = read_idx(start + "-labels-idx1-ubyte", 1).to(kInt64);
  if (images_.size(0) != targets_.size(0)) fail("there are {} images and {} labels", images_.size(0), targets_.size(0));
}

namespace samplers {

void SequentialSampler::reset(optional<size_t> new_size) {
  size_ = new_size.value_or(size_);
  index_ = 0;
}

optional<std::vector<size_t>> SequentialSampler::next(size_t batch_size) {
  if (index_ >= size_) return nullopt;
  std::vector<size_t> indices(std::min(batch_size, size_ - index_));
  std::iota(indices.begin(), indices.end(), index_);
  index_ += indices.size();
  return indices;
}

void RandomSampler::reset(optional<size_t> new_size) {
  SequentialSampler::reset(new_size);
  const tapewatch::detail::Override untimed(tapewatch::detail::tape.may_be_timed, false);
  order_ = randperm(static_cast<int64_t>(size_));
}

optional<std::vector<size_t>> RandomSampler::next(size_t batch_size) {
  optional<std::vector<size_t>> indices = SequentialSampler::next(batch_size);
  const auto* const order = order_.const_data_ptr<int64_t>();
  for (size_t i = 0; indices && i < indices->size(); ++i) (*indices)[i] = static_cast<size_t>(order[(*indices)[i]]);
  return indices;
}

}  // namespace samplers
}  // namespace torch::data
