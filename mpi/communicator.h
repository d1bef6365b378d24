// A communicator whose ranks first agree on each call.
//
// Note [Agreement]
// A collective hangs, or mixes up memory, if ranks differ in what they pass. So each call starts with one small
// exchange of fixed size, in which the ranks compare a hash of their requests. A rank with a bad argument takes part
// too, and so does one that is leaving. Only if the hashes differ are the requests sent as text, for the message.
#pragma once

#include <mpi.h>

#include <string>
#include <vector>

#include "core/dtype.h"

namespace tapewatch::detail {

class Communicator {
 public:
  // With MPI_COMM_NULL there is one rank, and nothing is sent.
  explicit Communicator(MPI_Comm parent);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  struct Request {
    std::string call;
    std::vector<std::string> items;  // a description of each tensor
    std::string problem;             // what is wrong with this rank's arguments, or empty
  };
  // Throws on every rank if the ranks' requests differ, or if one has a problem.
  void agree(const Request& request) const;

  // broadcast and sum, an all-reduce, work in place on host memory.
  void broadcast(void* data, int64_t bytes, int root) const;
  void sum(void* data, int64_t count, ScalarType dtype) const;

 private:
  // Returns every rank's text, or nothing if all are equal. Without `waits_forever`, throws after five seconds.
  std::vector<std::string> gather_if_different(const std::string& own, bool waits_forever = true) const;

  MPI_Comm handle_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
};

// Whether this rank has timed out waiting for the others. MPI_Finalize would then hang. Exiting without it makes the
// launcher end the other ranks.
bool has_given_up();

// Throws if `status` is an MPI error. `action` completes "MPI failed to".
void check_mpi(int status, const char* action);

}  // namespace tapewatch::detail
