// A program that prints no report of its own, for the tests that profile from outside. Its argument says where backward
// runs.
#include <sched.h>
#include <sys/wait.h>
#include <tapewatch/tapewatch.h>
#include <unistd.h>

#include <barrier>
#include <csignal>
#include <iostream>
#include <thread>

namespace tw = tapewatch;

namespace {

void train() {
  const tw::Tensor x = tw::ones({3}, tw::requires_grad());
  for (int step = 0; step < 3; ++step) x.exp().sum().backward();
}

// Carries its state without detach(), so the graph keeps all earlier steps.
void grow() {
  const tw::Tensor x = tw::ones({3}, tw::requires_grad());
  tw::Tensor state = x;
  for (int step = 0; step < 8; ++step) (state = state + x).sum().backward();
}

// Forward runs on a thread for each step and on one that lasts, and backward on the main thread.
void train_with_helpers() {
  const tw::Tensor x = tw::ones({256, 256}, tw::requires_grad());
  tw::Tensor lasting, passing;
  std::barrier turn(2);
  const std::jthread helper([&] {
    for (int step = 0; step < 4; ++step) {
      lasting = x.mm(x);
      turn.arrive_and_wait();
      turn.arrive_and_wait();
    }
  });
  for (int step = 0; step < 4; ++step) {
    std::thread([&] { passing = x.cos(); }).join();
    turn.arrive_and_wait();
    (lasting + passing).sum().backward();
    turn.arrive_and_wait();
  }
}

// Repeated layers in float64 with a strided operand, and a loss that compares all pairs.
void train_layers() {
  const tw::Tensor x = tw::ones({128, 128}, tw::dtype(tw::kFloat64).requires_grad(true));
  const tw::Tensor target = tw::ones({128}, tw::kFloat64);
  for (int step = 0; step < 4; ++step) {
    tw::Tensor h = x;
    for (int block = 0; block < 12; ++block) {
      const tw::Scope scope("block" + std::to_string(block));
      h = h.t().tanh().sin();
    }
    (h.sum(1, true) - target).square().mean().backward();
  }
}

void train_until(int signal) {
  train();
  // Programs save and restore a handler like this, which loses its flags.
  static_cast<void>(std::signal(signal, std::signal(signal, SIG_IGN)));
  static_cast<void>(std::raise(signal));
  _exit(0);
}

// One child trains in another way, and one only exits.
void train_and_fork() {
  train();
  for (const bool trains : {true, false}) {
    if (fork() == 0) {
      if (trains) grow();
      std::exit(0);
    }
    wait(nullptr);
  }
}

// The second count is that of a child which has one core.
void print_threads() {
  std::cout << "threads: " << tw::get_num_threads() << std::flush;
  if (fork() == 0) {
    cpu_set_t own{};
    CPU_SET(sched_getcpu(), &own);
    sched_setaffinity(0, sizeof own, &own);
    std::cout << ", pinned: " << tw::get_num_threads() << '\n' << std::flush;
    _exit(0);
  }
  wait(nullptr);
}

tw::Tensor outlives_the_runtime;

void train_on_device() {
  outlives_the_runtime = tw::ones({3}, tw::device(tw::kCUDA).requires_grad(true));
  for (int step = 0; step < 3; ++step) outlives_the_runtime.exp().sum().backward();
  tw::cuda::synchronize();
}

// Profilers may come and go while the program ends.
struct Late {
  ~Late() {
    const tw::Profiler second;
    std::cout << "late steps: " << second.report().steps << '\n';
  }
  tw::Profiler first;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::string where = argc > 1 ? argv[1] : "main";
  // A shell makes its background jobs ignore SIGINT.
  static_cast<void>(std::signal(SIGINT, SIG_DFL));
  if (where == "handling") static_cast<void>(std::signal(SIGTERM, [](int /*signal*/) { _exit(7); }));
  static const tw::Tensor kFreedAtExit = tw::ones({2}, tw::requires_grad()).sin();
  if (where == "late") static const Late kLate;
  if (where == "main" || where == "both") train();
  if (where == "growing") grow();
  if (where == "layers") train_layers();
  if (where == "helpers") train_with_helpers();
  if (where == "terminated" || where == "handling") train_until(SIGTERM);
  if (where == "interrupted") train_until(SIGINT);
  if (where == "fork") train_and_fork();
  if (where == "threads") print_threads();
  if (where == "device") train_on_device();
  if (where == "thread" || where == "both") std::thread(train).join();
  std::cout << "ran on " << tw::cpu::instruction_set() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
