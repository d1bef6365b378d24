// Writing tensor files and checkpoints.
#include <sys/resource.h>
#include <sys/wait.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <thread>

#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/scratch_folder.h"

using namespace testing;
namespace nn = tw::nn;

namespace {

struct Run {
  explicit Run(int64_t width = 8)
      : model(nn::Linear(4, width), nn::BatchNorm(width), nn::Dropout(0.3), nn::Linear(width, 1)) {
    state.add("model", model).add("adam", adam).add("sgd", sgd).add("scale", scale).add("step", step).add("best", best);
  }
  void train_until(int last) {
    for (; step < last; ++step) {
      const Tensor x = tw::randn({16, 4}), loss = tw::mse_loss(scale * model(x), x.sum(1, true));
      model.zero_grad();
      sgd.zero_grad();
      loss.backward();
      adam.step();
      sgd.step();
      adam.set_lr(0.9 * adam.param_groups()[0].options().get_lr());
      best = std::min(best, loss.item<double>());
    }
  }

  nn::Sequential model;
  Tensor scale = tw::ones({1}, tw::requires_grad());
  tw::optim::AdamW adam{model.parameters(), tw::optim::AdamWOptions(0.05).amsgrad(true)};
  tw::optim::SGD sgd{{scale}, tw::optim::SGDOptions(0.01).momentum(0.9).dampening(0.5)};
  int step = 0;
  double best = 1e9;
  tw::TrainingState state;
};

std::string saved_bytes(const Run& run, const ScratchFolder& folder) {
  run.state.save(folder / "scratch");
  return contents_of(folder / "scratch");
}

}  // namespace

TEST_CASE("save_tensors and load_tensors round-trip") {
  const ScratchFolder folder;
  tw::StateDict tensors = {{"", tw::tensor(2.5)},
                           {"empty", tw::ones({0, 3})},
                           {"a/b.c \"\u00e9\"\n", tw::arange(24).view({2, 3, 4}).permute({2, 0, 1})},
                           {"leaf", leaf({NAN, -INFINITY, 1e-320})},
                           {"expanded", tw::tensor({7}, tw::kInt32).expand({3})}};
  for (const tw::ScalarType dtype : {tw::kBool, tw::kUInt8, tw::kFloat32})
    tensors["z" + std::to_string(tensors.size())] = tw::arange(3).to(dtype);
  for (const char* name : {"all.npz", "all.SafeTensors"}) {
    tw::save_tensors(tensors, folder / name);
    const tw::StateDict loaded = tw::load_tensors(folder / name);
    REQUIRE(loaded.size() == tensors.size());
    for (const auto& [key, tensor] : tensors) {
      CHECK(matches(loaded.at(key), tensor));
      CHECK(loaded.at(key).dtype() == tensor.dtype());
    }
    const std::string before = contents_of(folder / name);
    CHECK(FAILS("the tensor \"z\" is undefined", tw::save_tensors({{"a", tensors[""]}, {"z", {}}}, folder / name)));
    CHECK(FAILS("is not valid UTF-8", tw::save_tensors({{"\xff", tensors[""]}}, folder / name)));
    CHECK(contents_of(folder / name) == before);
    tw::save_tensors({}, folder / name);
    CHECK(tw::load_tensors(folder / name).empty());
  }
  CHECK(FAILS("keeps the name", tw::save_tensors({{"__metadata__", tensors[""]}}, folder / "a.safetensors")));
  CHECK(FAILS("too long for a zip archive",
              tw::save_tensors({{std::string(70'000, 'x'), tensors[""]}}, folder / "a.npz")));
  CHECK(FAILS("must end in .safetensors or .npz", tw::save_tensors(tensors, folder / "a.pt")));
  CHECK(folder.file_count() == 2);
}

TEST_CASE("a resumed run is bitwise identical to an uninterrupted one") {
  const ScratchFolder folder;
  const int pause = GENERATE(0, 4);
  Run whole;
  whole.train_until(pause);
  whole.state.save(folder / "run.safetensors");
  whole.train_until(9);
  const std::string expected = saved_bytes(whole, folder);

  tw::manual_seed(UINT64_MAX);
  Run resumed;
  resumed.train_until(2);
  resumed.state.load(folder / "run.safetensors");
  CHECK(resumed.step == pause);
  resumed.train_until(9);
  CHECK(saved_bytes(resumed, folder) == expected);
  const tw::StateDict all_parts = tw::load_tensors(folder / "run.safetensors");
  CHECK(FAILS("use with_prefix_removed", resumed.model.load_state_dict(all_parts)));
  CHECK_NOTHROW(resumed.model.load_state_dict(tw::with_prefix_removed(all_parts, "model.")));
}

TEST_CASE("a checkpoint of format version 1 loads whole") {
  const ScratchFolder folder;
  const std::string path = TEST_DATA "/checkpoint_v1.safetensors";
  Run run;
  run.state.load(path);
  CHECK(run.step == 3);
  run.state.save(folder / "again");
  const tw::StateDict again = tw::load_tensors(folder / "again");
  for (const auto& [name, tensor] : tw::load_tensors(path)) CHECK(again.at(name).equal(tensor));
}

TEST_CASE("writes the checkpoint of this format version", "[.record_checkpoint]") {
  Run run;
  run.train_until(3);
  CHECK_NOTHROW(run.state.save(TEST_DATA "/checkpoint_v1.safetensors"));
}

TEST_CASE("a checkpoint that does not fit is refused, and nothing changes") {
  const ScratchFolder folder;
  Run run, wider(9);
  run.train_until(1);
  wider.train_until(2);
  const std::string other = saved_bytes(wider, folder), before = saved_bytes(run, folder);
  const auto load = [&](const std::string& bytes, TAPEWATCH_SITE) { run.state.load(folder.write("bad", bytes), site); };
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(before).replace(before.find(from), from.size(), to);
  };
  CHECK(FAILS(R"("adam.state.0.exp_avg" is float32 [9, 4], not float32 [8, 4])", load(other)));
  CHECK(FAILS(R"(bad" does not fit this training state, so nothing was changed. Missing: "best". Extra: "bent".)",
              load(with("\"best\"", "\"bent\""))));
  CHECK(FAILS(R"(Missing: "adam.kind.AdamW")", load(with("AdamW", "Other"))));
  CHECK(FAILS("it has version 2 of the format, and this tapewatch reads up to 1",
              load(with(R"(checkpoint":"1")", R"(checkpoint":"2")"))));
  CHECK(FAILS("its version is \"x\"", load(with(R"(checkpoint":"1")", R"(checkpoint":"x")"))));
  CHECK(FAILS("it is not a tapewatch checkpoint", load(contents_of(TEST_DATA "/two_cliques.safetensors"))));
  CHECK(FAILS("the file is truncated", load(before.substr(0, before.size() - 1))));
  CHECK(FAILS("Git LFS pointer", load("version https://git-lfs.github.com/spec/v1\n")));

  tw::StateDict options = run.adam.state_dict();
  options["param_groups.0.beta1"] = tw::tensor(1.0);
  CHECK(FAILS("betas must be in [0, 1)", run.adam.load_state_dict(options)));
  tw::StateDict velocities = run.sgd.state_dict();
  velocities.erase("state.0.momentum_buffer");
  CHECK(FAILS("Missing: \"state.0.momentum_buffer\"", run.sgd.load_state_dict(velocities)));
  CHECK(saved_bytes(run, folder) == before);
  CHECK(FAILS("the name \"step\" is taken", run.state.add("step", run.step)));
  CHECK(FAILS("must not be empty or have a dot", run.state.add("a.b", run.step)));
}

TEST_CASE("a process that is killed while it saves leaves a whole checkpoint") {
  const ScratchFolder folder;
  const std::filesystem::path path = folder / "run.safetensors";
  const Tensor values = tw::zeros({1 << 20});
  int64_t round = 0;
  tw::TrainingState state;
  state.add("values", values).add("round", round);
  state.save(path);
  // The child uses no threads, which it could not after a fork.
  const auto save_next = [&] {
    std::fill_n(values.data_ptr<float>(), values.numel(), static_cast<float>(++round));
    state.save(path);
  };
  const auto check_after = [&](const std::function<void()>& in_child, const std::function<void(pid_t)>& in_parent) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
      try {
        for (in_child();;) save_next();
      } catch (...) {
        _exit(1);
      }
    }
    in_parent(child);
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WIFSIGNALED(status));
    state.load(path);
    CHECK(values.eq(round).all().item<bool>());
  };

  // Kill the child at known file offsets: writing past RLIMIT_FSIZE raises SIGXFSZ.
  for (const rlim_t bytes : {0, 5, 100, 1 << 21, 1 << 22}) {
    const auto limit = [&] {
      const rlimit no_core{0, 0}, size{bytes, bytes};
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &size);
    };
    check_after(limit, [](pid_t /*child*/) {});
    CHECK(round == 0);
  }
  for (int trial = 0; trial < 40; ++trial) {
    check_after([] {},
                [&](pid_t child) {
                  std::this_thread::sleep_for(std::chrono::microseconds(700 * trial));
                  kill(child, SIGKILL);
                });
  }
}

TEST_CASE("saving follows a chain of symlinks to a file that does not exist yet") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  fs::create_directory(folder / "runs");
  fs::create_symlink("runs/best.npz", folder / "latest.npz");
  fs::create_symlink("../stored.npz", folder / "runs/best.npz");
  tw::save_tensors({{"x", tw::arange(3)}}, folder / "latest.npz");
  CHECK((fs::is_symlink(folder / "latest.npz") && fs::is_symlink(folder / "runs/best.npz")));
  CHECK(holds(tw::load_tensor(folder / "stored.npz"), {0, 1, 2}));

  fs::create_symlink("gone/x.npy", folder / "lost.npy");
  fs::create_symlink("loop.npy", folder / "loop.npy");
  for (const char* name : {"lost.npy", "loop.npy"}) {
    CHECK(FAILS("cannot write", tw::save_tensor(tw::ones({1}), folder / name)));
    CHECK(fs::is_symlink(folder / name));
  }
}
