// Note [Thread pool]
// The calling thread runs tasks itself, and invites workers to help. Task i is reserved for thread i, which then finds
// its part of a tensor in its own cache again; later tasks go to whoever is free. A thread that runs out of tasks
// steals those of workers that have not started. So the caller waits only for tasks that are running, and never for a
// worker that has no core, as it would at an OpenMP barrier.
#pragma once

#include <cstdint>

namespace tapewatch::detail::cpu {

inline constexpr int kMaxThreads = 1024;

using TaskFunction = void (*)(const void* task, int64_t index);

// Calls `run(task, i)` for each i in [0, count) on up to `threads` threads, and rethrows an exception. The pool serves
// one call at a time. It returns false and runs nothing while it is busy, as it is for a call from one of its tasks.
bool try_to_run_on_pool(int threads, int64_t count, TaskFunction run, const void* task);

}  // namespace tapewatch::detail::cpu
