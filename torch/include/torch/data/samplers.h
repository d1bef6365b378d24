// Samplers choose the indices of each batch.
#pragma once

#include "torch/archives.h"

namespace torch::data::samplers {

template <class BatchRequest = std::vector<size_t>>
struct Sampler {
  using BatchRequestType = BatchRequest;
  virtual ~Sampler() = default;

  // Starts an epoch.
  virtual void reset(optional<size_t> new_size) = 0;
  // Returns nothing at the end of the epoch.
  virtual optional<BatchRequest> next(size_t batch_size) = 0;
  virtual void save(serialize::OutputArchive& /*archive*/) const { detail::refuse("this sampler cannot be saved"); }
  virtual void load(serialize::InputArchive& /*archive*/) { detail::refuse("this sampler cannot be loaded"); }
};

class SequentialSampler : public Sampler<> {
 public:
  explicit SequentialSampler(size_t size) : size_(size) {}
  void reset(optional<size_t> new_size = nullopt) override;
  optional<std::vector<size_t>> next(size_t batch_size) override;
  size_t index() const { return index_; }

 protected:
  size_t size_, index_ = 0;
};

class RandomSampler : public SequentialSampler {
 public:
  explicit RandomSampler(size_t size, Dtype /*of_the_indices*/ = kInt64) : SequentialSampler(size) {
    RandomSampler::reset();
  }
  void reset(optional<size_t> new_size = nullopt) override;
  optional<std::vector<size_t>> next(size_t batch_size) override;

 private:
  Tensor order_;
};

}  // namespace torch::data::samplers
