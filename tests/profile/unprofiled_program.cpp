// A program that prints no report of its own, for the tests that profile from outside. Its argument says where backward
// runs.
#include <sched.h>
#include <sys/wait.h>
#include <tapewatch/tapewatch.h>
#include <unistd.h>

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
  static const tw::Tensor kFreedAtExit = tw::ones({2}, tw::requires_grad()).sin();
  if (where == "late") static const Late kLate;
  if (where == "main" || where == "both") train();
  if (where == "growing") grow();
  if (where == "fork") train_and_fork();
  if (where == "threads") print_threads();
  if (where == "device") train_on_device();
  if (where == "thread" || where == "both") std::thread(train).join();
  std::cout << "ran on " << tw::cpu::instruction_set() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
