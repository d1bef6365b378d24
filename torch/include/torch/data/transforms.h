// What a dataset's map() takes.
#pragma once

#include <functional>

#include "torch/data/datasets.h"

namespace torch::data::transforms {

template <class InputBatch, class OutputBatch>
struct BatchTransform {
  using InputBatchType = InputBatch;
  using OutputBatchType = OutputBatch;
  virtual ~BatchTransform() = default;
  virtual OutputBatch apply_batch(InputBatch batch) = 0;
};

// Changes each example on its own.
template <class Input, class Output>
struct Transform : BatchTransform<std::vector<Input>, std::vector<Output>> {
  using InputType = Input;
  using OutputType = Output;
  virtual Output apply(Input example) = 0;

  std::vector<Output> apply_batch(std::vector<Input> batch) override {
    std::vector<Output> results;
    results.reserve(batch.size());
    for (Input& example : batch) results.push_back(apply(std::move(example)));
    return results;
  }
};

// Changes each example's data.
template <class Target = Tensor>
struct TensorTransform : Transform<Example<Tensor, Target>, Example<Tensor, Target>> {
  virtual Tensor operator()(Tensor data) = 0;

  Example<Tensor, Target> apply(Example<Tensor, Target> example) override {
    example.data = (*this)(std::move(example.data));
    return example;
  }
};

// These three make a transform of a function.
template <class Input, class Output = Input>
struct BatchLambda : BatchTransform<Input, Output> {
  explicit BatchLambda(std::function<Output(Input)> given) : function(std::move(given)) {}
  Output apply_batch(Input batch) override { return function(std::move(batch)); }
  std::function<Output(Input)> function;
};

template <class Input, class Output = Input>
struct Lambda : Transform<Input, Output> {
  explicit Lambda(std::function<Output(Input)> given) : function(std::move(given)) {}
  Output apply(Input example) override { return function(std::move(example)); }
  std::function<Output(Input)> function;
};

template <class Target = Tensor>
struct TensorLambda : TensorTransform<Target> {
  explicit TensorLambda(std::function<Tensor(Tensor)> given) : function(std::move(given)) {}
  Tensor operator()(Tensor data) override { return function(std::move(data)); }
  std::function<Tensor(Tensor)> function;
};

// Takes a mean and a deviation for each channel of an image, or one for all.
template <class Target = Tensor>
struct Normalize : TensorTransform<Target> {
  Normalize(ArrayRef<double> means, ArrayRef<double> deviations, TAPEWATCH_SITE)
      : mean(tensor(means, kFloat32, site).view({-1, 1, 1}, site)),
        stddev(tensor(deviations, kFloat32, site).view({-1, 1, 1}, site)),
        where(site) {}
  Tensor operator()(Tensor data) override { return data.sub(mean, 1, where).div(stddev, where); }
  Tensor mean, stddev;
  detail::CallSite where;
};

// Joins the examples of a batch into one value.
template <class Joined, class Batch = std::vector<Joined>>
using Collation = BatchTransform<Batch, Joined>;
template <class Joined, class Batch = std::vector<Joined>>
using Collate = BatchLambda<Batch, Joined>;

template <class Joined = Example<>>
struct Stack : Collation<Joined> {
  Stack(TAPEWATCH_SITE) : where(site) {}
  Joined apply_batch(std::vector<Joined> examples) override {
    const auto stacked = [&](Tensor Joined::*part) {
      std::vector<Tensor> parts;
      parts.reserve(examples.size());
      for (const Joined& example : examples) parts.push_back(example.*part);
      return stack(parts, 0, where);
    };
    if constexpr (std::is_void_v<typename Joined::TargetType>) {
      return stacked(&Joined::data);
    } else {
      return {stacked(&Joined::data), stacked(&Joined::target)};
    }
  }
  detail::CallSite where;
};

}  // namespace torch::data::transforms
