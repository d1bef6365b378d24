// A signal handler may do next to nothing, so it only wakes a thread. That thread lives as long as any OnInterrupt, so
// that it neither keeps the process alive nor outlives a plug-in's code.
#include "profile/interrupt.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <vector>

#include "autograd/timer/timer.h"

namespace tapewatch::detail {
namespace {

constexpr int kSignals[] = {SIGINT, SIGTERM};

struct Watcher {
  pid_t process = getpid();
  std::mutex mutex;  // held by the thread from a signal until the process ends
  std::vector<const std::function<void()>*> actions;
  pthread_t thread{};
  std::atomic<bool> has_thread{false};
  sem_t wake{};
  std::atomic<int> signal{0};
};

// Null until the first use. A child of fork() has no such thread, so it starts from null too.
constinit std::atomic<Watcher*> watcher{nullptr};
constinit std::atomic<bool> is_changing{false};
[[maybe_unused]] const int kForgetsWatcher = pthread_atfork(nullptr, nullptr, [] {
  watcher = nullptr;
  is_changing = false;
});

void on_signal(int number) {
  // A handler that the program has installed since may pass the signal on to this one. The program then decides.
  if (struct sigaction now{}; sigaction(number, nullptr, &now) != 0 || now.sa_handler != on_signal) return;
  static_cast<void>(std::signal(number, SIG_DFL));
  Watcher* own = watcher;
  if (own == nullptr || !own->has_thread) return static_cast<void>(raise(number));
  own->signal = number;
  sem_post(&own->wake);
  // The program must not go on as if nothing had happened, so this thread waits here for the end. But it may hold a
  // lock that the report needs: inside the library it goes on at once, and elsewhere after a while.
  const int error = errno;
  if (thread_state.frame == nullptr) sleep(3);
  errno = error;
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kSignals) {
    struct sigaction action {};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART | SA_NODEFER;
    sigaction(number, &action, nullptr);
  }
}

void* watch(void* argument) {
  Watcher& own = *static_cast<Watcher*>(argument);
  while (sem_wait(&own.wake) != 0) continue;
  if (own.signal == 0) return nullptr;
  leave_thread_untimed();
  own.mutex.lock();
  for (const auto* action : own.actions) (*action)();
  kill(own.process, own.signal);
  for (;;) pause();
}

// Serialises starting and stopping the thread. It is no mutex, because fork() must be able to reset it.
struct Changing {
  Changing() {
    while (is_changing.exchange(true)) is_changing.wait(true);
  }
  ~Changing() {
    is_changing = false;
    is_changing.notify_one();
  }
  Changing(const Changing&) = delete;
  Changing& operator=(const Changing&) = delete;
};

}  // namespace

OnInterrupt::OnInterrupt(std::function<void()> action) : action_(std::move(action)) {
  const Changing alone;
  if (watcher == nullptr) {
    auto* const first = new Watcher;  // never destroyed, because a signal can come at any time
    sem_init(&first->wake, 0, 0);
    watcher = first;
  }
  Watcher& own = *watcher;
  const std::lock_guard lock(own.mutex);
  own.actions.push_back(&action_);
  if (own.has_thread) return;
  // The thread inherits this mask, so that the program's signals go to its own threads.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  own.has_thread = pthread_create(&own.thread, nullptr, watch, &own) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (own.has_thread) replace_handlers(SIG_DFL, on_signal);
}

OnInterrupt::~OnInterrupt() {
  const Changing alone;
  Watcher* own = watcher;
  if (own == nullptr) return;
  std::unique_lock lock(own->mutex);
  // After a signal, this action must stay until the thread has run it and ended the process.
  const bool is_last = own->signal != 0 || (std::erase(own->actions, &action_) > 0 && own->actions.empty());
  lock.unlock();
  if (!is_last || !own->has_thread) return;
  replace_handlers(on_signal, SIG_DFL);
  sem_post(&own->wake);
  pthread_join(own->thread, nullptr);
  own->has_thread = false;
}

}  // namespace tapewatch::detail
