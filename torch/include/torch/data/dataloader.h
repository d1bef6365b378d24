// The data loader, which makes batches ahead of time on worker threads.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>

#include "torch/data/samplers.h"

namespace torch::data {

struct DataLoaderOptions {
  DataLoaderOptions(size_t batch_size = 1) : batch_size_(batch_size) {}
  TORCH_ARG(size_t, batch_size);
  TORCH_ARG(size_t, workers) = 0;
  TORCH_ARG(optional<size_t>, max_jobs);  // the batches that are made ahead; by default two for each worker
  TORCH_ARG(optional<std::chrono::milliseconds>, timeout);
  TORCH_ARG(bool, enforce_ordering) = true;  // the order is always kept
  TORCH_ARG(bool, drop_last) = false;
};

// What the caller gets for an exception on a worker.
struct WorkerException : std::runtime_error {
  WorkerException(const std::string& message, std::exception_ptr original)
      : runtime_error(message), original_exception(std::move(original)) {}  // NOLINT(bugprone-throw-keyword-missing)
  std::exception_ptr original_exception;
};

}  // namespace torch::data

namespace torch::detail {

// Runs jobs on its workers, or without any in pop(), and returns their results in order. Each job draws from a random
// sequence of its own, so that neither its numbers nor the caller's depend on the threads.
class JobQueue {
 public:
  using Job = std::function<std::shared_ptr<void>(size_t worker)>;

  JobQueue(const data::DataLoaderOptions& options, CallSite site);
  ~JobQueue();
  JobQueue(const JobQueue&) = delete;
  JobQueue& operator=(const JobQueue&) = delete;

  // Drops the jobs of an unfinished epoch.
  void restart();
  bool has_room() const;
  void push(Job job);
  // Null if there is no job.
  std::shared_ptr<void> pop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace torch::detail

namespace torch::data {

template <class Batch>
class Iterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = Batch;
  using difference_type = ptrdiff_t;
  using pointer = Batch*;
  using reference = Batch&;

  Iterator() = default;
  explicit Iterator(std::function<std::shared_ptr<void>()> next) : next_(std::move(next)), batch_(next_()) {}

  Batch& operator*() const {
    TORCH_CHECK(batch_, "the data loader has no more batches");
    return *static_cast<Batch*>(batch_.get());
  }
  Batch* operator->() const { return &**this; }
  Iterator& operator++() {
    TORCH_CHECK(batch_, "the data loader has no more batches");
    batch_ = next_();
    return *this;
  }
  bool operator==(const Iterator& other) const { return batch_ == other.batch_; }

 private:
  std::function<std::shared_ptr<void>()> next_;
  std::shared_ptr<void> batch_;
};

// Each worker has a copy of the dataset.
template <class Dataset, class Sampler>
class StatelessDataLoader {
 public:
  using BatchType = typename Dataset::BatchType;

  StatelessDataLoader(Dataset dataset, Sampler sampler, const DataLoaderOptions& options, TAPEWATCH_SITE)
      : sampler_(std::move(sampler)), options_(options), jobs_(options, site) {
    while (datasets_.size() + 1 < options.workers()) datasets_.push_back(std::make_unique<Dataset>(dataset));
    datasets_.push_back(std::make_unique<Dataset>(std::move(dataset)));
  }

  // Starts a new epoch.
  Iterator<BatchType> begin() {
    jobs_.restart();
    sampler_.reset(nullopt);
    has_more_ = true;
    return Iterator<BatchType>([this] { return next(); });
  }
  Iterator<BatchType> end() { return {}; }
  const DataLoaderOptions& options() const { return options_; }

 private:
  std::shared_ptr<void> next() {
    while (has_more_ && jobs_.has_room()) {
      auto request = sampler_.next(options_.batch_size());
      has_more_ = request && (!options_.drop_last() || request->size() >= options_.batch_size());
      if (has_more_)
        jobs_.push([this, indices = std::move(*request)](size_t worker) {
          return std::make_shared<BatchType>(datasets_[worker]->get_batch(indices));
        });
    }
    return jobs_.pop();
  }

  std::vector<std::unique_ptr<Dataset>> datasets_;
  Sampler sampler_;
  DataLoaderOptions options_;
  bool has_more_ = false;
  detail::JobQueue jobs_;  // last, so that its workers end before the datasets do
};

template <class Dataset, class Sampler>
requires requires { typename Sampler::BatchRequestType; }
auto make_data_loader(Dataset dataset, Sampler sampler, const DataLoaderOptions& options, TAPEWATCH_SITE) {
  return std::make_unique<StatelessDataLoader<Dataset, Sampler>>(std::move(dataset), std::move(sampler), options, site);
}

template <class Sampler = samplers::RandomSampler, class Dataset>
auto make_data_loader(Dataset dataset, const DataLoaderOptions& options = {}, TAPEWATCH_SITE) {
  const optional<size_t> size = dataset.size();
  if (!size) detail::refuse("make_data_loader: the dataset has no size, so it needs a sampler", site);
  return make_data_loader(std::move(dataset), Sampler(*size), options, site);
}

}  // namespace torch::data
