// The mutexes of what all threads share. fork() waits until it holds them all, so that the child finds none of that
// half changed, or locked by a thread that it does not have.
#pragma once

#include <cstdint>
#include <mutex>

namespace tapewatch::detail {

// A thread that holds one may take only later ones.
enum class Lock : uint8_t {
  Ceilings,
  Views,
  Hooks,
  Snapshots,
  Scopes,
  Generator,
  Settings,
  HostCache,
  Pool,
  FileNames
};

std::mutex& mutex_of(Lock lock);

}  // namespace tapewatch::detail
