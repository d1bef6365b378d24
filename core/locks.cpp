// The shared mutexes, and the handlers that hold them across fork(). A local static that another thread is initialising
// would hang the child too, so each is first used either under one of these mutexes or while the library loads.
#include "core/locks.h"

#include <pthread.h>

namespace tapewatch::detail {
namespace {

// Each mutex has its own cache line, to avoid false sharing.
struct alignas(64) PaddedMutex : std::mutex {};
constinit PaddedMutex mutexes[static_cast<size_t>(Lock::FileNames) + 1];

void lock_all() {
  for (std::mutex& each : mutexes) each.lock();
}

void unlock_all() {
  for (std::mutex& each : mutexes) each.unlock();
}

[[maybe_unused]] const int kLocksAroundFork = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

std::mutex& mutex_of(Lock lock) { return mutexes[static_cast<size_t>(lock)]; }

}  // namespace tapewatch::detail
