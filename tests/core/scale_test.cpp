// Tests with over 2^31 elements or a million steps. `scripts/test --full` runs them; they need 14 GB of memory.
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/scratch_folder.h"

using namespace testing;

namespace {

// kCount exceeds 2^31, and the last rows start beyond that offset.
constexpr int64_t kRows = (1 << 16) + 3, kColumns = (1 << 15) + 1, kCount = kRows * kColumns;

Tensor at(const std::vector<int64_t>& positions) { return tw::tensor(positions); }

// A tensor of ones whose last element is 7.
Tensor marked(const Index& sizes, tw::ScalarType dtype) {
  tw::cpu::empty_cache();
  Tensor ones = tw::ones(sizes, dtype);
  ones.view({-1})[-1] = 7;
  return ones;
}

// Ones, with a last column of 7s. It is one expanded row, which leaves memory for a full-size result.
Tensor repeated_rows() { return marked({kColumns}, tw::kFloat32).expand({kRows, kColumns}); }

int64_t resident_bytes() {
  int64_t total = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace

TEST_CASE("elementwise ops past 2^31 and 2^32 elements", "[.scale]") {
  const Tensor bytes = marked({2 * kRows, kColumns}, tw::kUInt8);
  CHECK(holds((bytes + bytes[-1])[-1].slice(0, -2), {2, 14}));
  CHECK(holds((bytes.t() * 2)[-1].slice(0, -2), {2, 14}));
  CHECK(holds(bytes.flip({0})[0].slice(0, -2), {1, 7}));
  CHECK(holds((bytes > 1).nonzero(), {2 * kRows - 1, kColumns - 1}));
  CHECK(holds(bytes.sum(), {2 * kCount + 6}));
  CHECK(holds(bytes.slice(1, 0, kColumns, 2).add_(1)[-1].slice(0, -2), {2, 8}));
}

TEST_CASE("reductions past 2^31 elements", "[.scale]") {
  const Tensor x = marked({kRows, kColumns}, tw::kFloat32);
  CHECK(holds(x.mean(), {1 + 6.0 / kCount}, 1e-7));
  CHECK(holds(x.sum(0).slice(0, -2), {kRows, kRows + 6}));
  CHECK(holds(x.sum(1).slice(0, -2), {kColumns, kColumns + 6}));
  CHECK(holds(x.amax(0).slice(0, -2), {1, 7}));
  CHECK(holds(x.argmax(), {kCount - 1}));
  CHECK(holds(x.argmax(1).slice(0, -2), {0, kColumns - 1}));
  CHECK(holds(x.mm(tw::ones({kColumns, 2}))[-1], {kColumns + 6, kColumns + 6}));
}

TEST_CASE("indexing past 2^31 elements", "[.scale]") {
  const Tensor x = marked({kRows, kColumns}, tw::kFloat32), values = x.view({-1});
  CHECK(holds(x.index_select(0, at({kRows - 1, 0})).select(1, -1), {7, 1}));
  CHECK(holds(values.index({at({kCount - 1, -2})}), {7, 1}));
  CHECK(holds(x.gather(1, tw::full({kRows, 1}, kColumns - 1)).slice(0, -2), {1, 7}));
  values.index_add_(0, at({kCount - 2, kCount - 2}), tw::ones({2})).scatter_(0, at({kCount - 3}), 5);
  CHECK(holds(values.slice(0, -4), {1, 5, 3, 7}));
}

TEST_CASE("gradients past 2^31 elements", "[.scale]") {
  const auto end_of_gradient = [](const auto& function) {
    const Tensor x = repeated_rows().requires_grad_();
    const Tensor loss = function(x).sum();
    loss.backward();
    return x.grad()[-1].slice(0, -2).clone();
  };
  CHECK(holds(end_of_gradient([](const Tensor& x) { return x.square(); }), {2, 14}));
  CHECK(holds(end_of_gradient([](const Tensor& x) { return x[-1][-1]; }), {0, 1}));
  CHECK(holds(end_of_gradient([](const Tensor& x) { return x.index_select(0, at({kRows - 1, kRows - 1})); }), {2, 2}));
  CHECK(holds(end_of_gradient([](const Tensor& x) {
                return x.gather(1, tw::full({kRows, 1}, kColumns - 1));
              }),
              {0, 1}));
}

TEST_CASE("files past 2^32 elements and bytes", "[.scale]") {
  const Tensor bytes = marked({2 * kRows, kColumns}, tw::kUInt8);
  for (const std::string name : {"x.npy", "x.npz", "x.safetensors"}) {
    INFO(name);
    const ScratchFolder folder;
    if (name == "x.npy") {
      tw::save_tensor(bytes, folder / name);
    } else {
      tw::save_tensors({{"arr_0", bytes}, {"later", bytes[-1]}}, folder / name);
    }
    const tw::StateDict loaded = tw::load_tensors(folder / name);
    CHECK(loaded.at("arr_0").equal(bytes));
    if (name != "x.npy") CHECK(loaded.at("later").equal(bytes[-1]));
  }
}

TEST_CASE("memory is flat over a million steps", "[.scale]") {
  constexpr int kWarmSteps = 20'000, kSteps = 1'000'000;
  tw::cpu::empty_cache();
  const Tensor weight = tw::randn({4, 40}, tw::requires_grad()), data = tw::randn({12, 40});
  tw::optim::Adam adam({weight}, tw::optim::AdamOptions(1e-3));
  const tw::Profiler profiler;
  int64_t warm = 0;
  for (int step = 0; step < kWarmSteps + kSteps; ++step) {
    if (step == kWarmSteps) warm = resident_bytes();
    const tw::Scope scope("model");
    const Tensor batch = data.slice(0, 0, 1 + step % 12).clone().requires_grad_();
    const Tensor hidden = tw::checkpoint([&](const Tensors& in) { return tw::linear(in[0], weight).tanh(); }, {batch});
    hidden.register_hook([](const Tensor& gradient) { return gradient.clamp(-1, 1); });
    const Tensor slope = tw::autograd::grad({hidden.sum()}, {batch}, {}, true, true)[0];
    adam.zero_grad();
    (hidden.square().mean() + slope.clone()[0].mul_(2).square().sum()).backward();
    adam.step();
  }
  const int64_t growth = resident_bytes() - warm;
  WARN("grew by " << growth << " bytes");
  CHECK(growth < kSteps / 4);
}
