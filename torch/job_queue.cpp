// The data loader's workers.
#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "core/generator.h"
#include "torch/data/dataloader.h"
#include "torch/support.h"

namespace torch::detail {

using tapewatch::detail::RandomPosition;

struct JobQueue::State {
  using Task = std::packaged_task<std::shared_ptr<void>(size_t)>;

  State(const data::DataLoaderOptions& given, CallSite where) : options(given), site(where) {}

  void work(const std::stop_token& stop, size_t worker) {
    std::unique_lock lock(mutex);
    while (changed.wait(lock, stop, [&] { return !waiting.empty(); }) && !stop.stop_requested()) {
      Task task = take_task();
      lock.unlock();
      task(worker);
      task = {};
      lock.lock();
    }
  }

  Task take_task() {
    Task task = std::move(waiting.front());
    waiting.pop_front();
    return task;
  }

  data::DataLoaderOptions options;
  CallSite site;
  uint64_t next_seed = 0;
  std::deque<std::future<std::shared_ptr<void>>> results;
  std::mutex mutex;  // guards `waiting`
  std::condition_variable_any changed;
  std::deque<Task> waiting;
  std::vector<std::jthread> workers;  // last, so that they end first
};

JobQueue::JobQueue(const data::DataLoaderOptions& options, CallSite site)
    : state_(std::make_unique<State>(options, site)) {
  if (options.batch_size() == 0) refuse("the batch size must be positive", site);
  for (size_t worker = 0; worker < options.workers(); ++worker)
    state_->workers.emplace_back(std::bind_front(&State::work, state_.get()), worker);
}

JobQueue::~JobQueue() = default;

// A job that has begun goes on, and its result is dropped.
void JobQueue::restart() {
  const tapewatch::detail::Override untimed(tapewatch::detail::tape.may_be_timed, false);
  state_->next_seed = randint(INT64_MAX, {}).item<uint64_t>();
  const std::lock_guard lock(state_->mutex);
  state_->waiting.clear();
  state_->results.clear();
}

bool JobQueue::has_room() const {
  return state_->results.size() < std::max<size_t>(state_->options.max_jobs().value_or(2 * state_->workers.size()), 1);
}

void JobQueue::push(Job job) {
  State::Task task([job = std::move(job), position = RandomPosition{state_->next_seed++, 0}](size_t worker) mutable {
    const tapewatch::detail::Override own_numbers(tapewatch::detail::own_sequence, &position);
    return job(worker);
  });
  state_->results.push_back(task.get_future());
  const std::lock_guard lock(state_->mutex);
  state_->waiting.push_back(std::move(task));
  state_->changed.notify_one();
}

std::shared_ptr<void> JobQueue::pop() {
  State& state = *state_;
  if (state.results.empty()) return nullptr;
  if (state.workers.empty()) state.take_task()(0);
  const optional<std::chrono::milliseconds> timeout = state.options.timeout();
  if (timeout && state.results.front().wait_for(*timeout) == std::future_status::timeout)
    refuse(str("the data loader has waited ", timeout->count(), " ms for a batch"), state.site);
  auto result = std::move(state.results.front());
  state.results.pop_front();
  if (state.workers.empty()) return result.get();
  try {
    return result.get();
  } catch (const std::exception& error) {
    throw data::WorkerException(str("a worker of the data loader has thrown: ", error.what()),
                                std::current_exception());
  }
}

}  // namespace torch::detail
