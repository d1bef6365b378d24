// Optional: data-parallel training over MPI. Link tapewatch::mpi.
#pragma once

#include <mpi.h>

#include <memory>

#include "tapewatch/module.h"

namespace tapewatch::mpi {

// All ranks must make the same calls, in the same order and from one thread, with tensors of the same shapes and
// dtypes. Each call checks that first. If they differ, or a rank has left, every rank throws an Error that says how.
class World {
 public:
  // A world of all ranks. Initialises and finalises MPI, unless the program has already initialised it. Without a
  // launcher such as mpirun, the world has one rank and does not use MPI.
  explicit World(TAPEWATCH_SITE);
  // Duplicates the communicator, so that the world's messages never mix with the program's.
  explicit World(MPI_Comm communicator, TAPEWATCH_SITE);
  // Waits for all ranks to destroy their worlds. During an exception it waits for only 5 seconds, and then does not
  // finalise MPI.
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const;
  int size() const;

  // Gives every rank the root's values, in place.
  void broadcast(TensorList tensors, int root = 0, TAPEWATCH_SITE) const;
  // Broadcasts the module's parameters and buffers.
  void broadcast(const nn::Module& module, int root = 0, TAPEWATCH_SITE) const;
  // Replaces each grad() with its mean over the ranks. A gradient that some ranks lack counts as zeros there.
  void average_gradients(TensorList parameters, TAPEWATCH_SITE) const;
  // Replaces floating-point tensors with their mean over the ranks, in place: a detached loss, or running statistics.
  void average(TensorList tensors, TAPEWATCH_SITE) const;
  void barrier(TAPEWATCH_SITE) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tapewatch::mpi
