// Examples, and the datasets that supply them.
#pragma once

#include "torch/ops.h"

namespace torch::data {

namespace example {
using NoTarget = void;
}

template <class Data = Tensor, class Target = Tensor>
struct Example {
  using DataType = Data;
  using TargetType = Target;
  Example() = default;
  Example(Data given_data, Target given_target) : data(std::move(given_data)), target(std::move(given_target)) {}
  Data data;
  Target target;
};

template <class Data>
struct Example<Data, example::NoTarget> {
  using DataType = Data;
  using TargetType = example::NoTarget;
  Example() = default;
  Example(Data given) : data(std::move(given)) {}
  operator Data&() { return data; }
  operator const Data&() const { return data; }
  Data data;
};
using TensorExample = Example<Tensor, example::NoTarget>;

namespace datasets {

template <class Source, class Transform>
class MapDataset;

// Supplies whole batches.
template <class Self, class Batch = std::vector<Example<>>, class BatchRequest = ArrayRef<size_t>>
class BatchDataset {
 public:
  using SelfType = Self;
  using BatchType = Batch;
  using BatchRequestType = BatchRequest;
  virtual ~BatchDataset() = default;

  virtual Batch get_batch(BatchRequest request) = 0;
  virtual optional<size_t> size() const = 0;

  template <class Transform>
  MapDataset<Self, Transform> map(Transform transform) const& {
    return {static_cast<const Self&>(*this), std::move(transform)};
  }
  template <class Transform>
  MapDataset<Self, Transform> map(Transform transform) && {
    return {static_cast<Self&&>(*this), std::move(transform)};
  }
};

// Supplies one example at a time.
template <class Self, class Single = Example<>>
class Dataset : public BatchDataset<Self, std::vector<Single>> {
 public:
  using ExampleType = Single;
  virtual Single get(size_t index) = 0;

  std::vector<Single> get_batch(ArrayRef<size_t> indices) override {
    std::vector<Single> batch;
    batch.reserve(indices.size());
    for (const size_t index : indices) batch.push_back(get(index));
    return batch;
  }
};

template <class Source, class Transform>
class MapDataset : public BatchDataset<MapDataset<Source, Transform>, typename Transform::OutputBatchType,
                                       typename Source::BatchRequestType> {
 public:
  MapDataset(Source source, Transform transform) : source_(std::move(source)), transform_(std::move(transform)) {}

  typename Transform::OutputBatchType get_batch(typename Source::BatchRequestType request) override {
    return transform_.apply_batch(source_.get_batch(request));
  }
  optional<size_t> size() const override { return source_.size(); }
  Source& dataset() { return source_; }

 private:
  Source source_;
  Transform transform_;
};

// The slices of a tensor along its first dim.
struct TensorDataset : Dataset<TensorDataset, TensorExample> {
  explicit TensorDataset(Tensor given) : tensor(std::move(given)) {}
  explicit TensorDataset(const std::vector<Tensor>& tensors, TAPEWATCH_SITE) : tensor(stack(tensors, 0, site)) {}
  TensorExample get(size_t index) override { return tensor[index]; }
  optional<size_t> size() const override { return tensor.size(0); }
  Tensor tensor;
};

// Reads the unpacked IDX files in `root`. The images are [1, 28, 28], from 0 to 1.
class MNIST : public Dataset<MNIST> {
 public:
  enum class Mode : uint8_t { kTrain, kTest };
  explicit MNIST(const std::string& root, Mode mode = Mode::kTrain, TAPEWATCH_SITE);

  Example<> get(size_t index) override { return {images_[index], targets_[index]}; }
  optional<size_t> size() const override { return images_.size(0); }
  bool is_train() const { return mode_ == Mode::kTrain; }
  const Tensor& images() const { return images_; }
  const Tensor& targets() const { return targets_; }

 private:
  Mode mode_;
  Tensor images_, targets_;
};

}  // namespace datasets

using datasets::BatchDataset, datasets::Dataset;  // NOLINT(misc-unused-using-decls)

}  // namespace torch::data
