// The data loader's threads, and MNIST's files.
#include <torch/torch.h>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/scratch_folder.h"

using namespace testing;

namespace {

// An example is its index plus a random fraction.
struct Noisy : torch::data::Dataset<Noisy, torch::data::TensorExample> {
  explicit Noisy(std::function<void(size_t)> given = [](size_t /*index*/) {}) : on_get(std::move(given)) {}
  torch::data::TensorExample get(size_t index) override { return on_get(index), torch::rand({}) + index; }
  torch::optional<size_t> size() const override { return 40; }
  std::function<void(size_t)> on_get;
};

template <class Sampler = torch::data::samplers::RandomSampler>
auto loader_of(const Noisy& dataset, const torch::data::DataLoaderOptions& options) {
  return torch::data::make_data_loader<Sampler>(
      dataset.map(torch::data::transforms::Stack<torch::data::TensorExample>()), options);
}

}  // namespace

TEST_CASE("a seed fixes the order and all random numbers, with any number of worker threads") {
  const auto two_epochs = [](size_t workers) {
    torch::manual_seed(4);
    const auto loader = loader_of(Noisy(), torch::data::DataLoaderOptions(4).workers(workers));
    static_cast<void>(loader->begin());  // an epoch that is left early
    Tensors seen;
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const auto& batch : *loader) seen.push_back(torch::stack({batch.data, torch::rand({4})}));
    }
    return torch::cat(seen, 1);
  };
  const Tensor serial = two_epochs(0), first = serial[0].slice(0, 0, 40);
  CHECK(matches(std::get<0>(first.floor().sort()), torch::arange(40)));
  CHECK_FALSE(first.floor().equal(serial[0].slice(0, 40).floor()));
  CHECK(std::get<0>(torch::unique_dim((serial[0] % 1 * 1e4).round(), 0)).numel() > 70);
  for (const size_t workers : {1, 3}) CHECK(two_epochs(workers).equal(serial));
}

TEST_CASE("worker threads make batches ahead, up to a limit") {
  std::atomic<size_t> made = 0;
  const std::thread::id caller = std::this_thread::get_id();
  auto loader = loader_of(Noisy([&](size_t /*index*/) { made += std::this_thread::get_id() != caller ? 1 : 100; }),
                          torch::data::DataLoaderOptions(1).workers(2).max_jobs(5));
  static_cast<void>(loader->begin());
  for (int waited = 0; made < 5 && waited < 60'000; ++waited) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  loader.reset();
  CHECK(made == 5);
}

TEST_CASE("a worker thread's exception reaches the caller in its turn, and the loader stays usable") {
  std::atomic<bool> fails = true;
  const Noisy dataset([&](size_t index) {
    if (index == 9 && fails.exchange(false)) throw std::range_error("no example 9");
  });
  const auto loader =
      loader_of<torch::data::samplers::SequentialSampler>(dataset, torch::data::DataLoaderOptions(4).workers(2));
  auto batch = loader->begin();
  ++batch;
  try {
    ++batch;
    FAIL("nothing was thrown");
  } catch (const torch::data::WorkerException& error) {
    CHECK(mentions(error.what(), "no example 9"));
    CHECK_THROWS_AS(std::rethrow_exception(error.original_exception), std::range_error);
  }
  CHECK(std::distance(loader->begin(), loader->end()) == 10);
  CHECK(FAILS("the batch size must be positive", torch::data::make_data_loader(dataset, 0)));
}

TEST_CASE("MNIST reads IDX files, and refuses one that is cut short or packed") {
  using torch::data::datasets::MNIST;
  using namespace std::string_literals;
  const ScratchFolder folder;
  const std::string root = folder / "", images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x33\x66\xff"s;
  folder.write("t10k-images-idx3-ubyte", images);
  folder.write("t10k-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x02\x07\x03"s);
  MNIST test(root, MNIST::Mode::kTest);
  CHECK(matches(test.get(1).data, leaf({0.4, 1}, {1, 1, 2}), 1e-7));
  CHECK(holds(test.targets(), {7, 3}));
  folder.write("train-images-idx3-ubyte", images.substr(0, images.size() - 1));
  CHECK(FAILS("truncated", MNIST(root)));
  folder.write("train-images-idx3-ubyte", "\x1f\x8b\x08\x08");
  CHECK(FAILS("unpack it", MNIST(root)));
}
