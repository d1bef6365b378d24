// The collectives on raw memory, and the exchange that precedes each call. See Note [Agreement].
#include "mpi/communicator.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <sstream>
#include <thread>

#include "core/frame.h"

namespace tapewatch::detail {
namespace {

constexpr int64_t kMostPerMessage = 1 << 28;  // MPI's counts are ints
constexpr const char* kLeaving = "leaving";

constinit std::atomic<bool> given_up{false};

// FNV-1a. Unlike std::hash, it gives the same value in every build.
uint64_t hash_of(const std::string& text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return hash;
}

std::string text_of(const Communicator::Request& request) {
  std::string text = request.call + "\n" + printable(request.problem) + "\n";
  for (const std::string& item : request.items) text += item + "\n";
  return text;
}

Communicator::Request request_in(const std::string& text) {
  Communicator::Request request;
  std::istringstream lines(text);
  std::getline(std::getline(lines, request.call), request.problem);
  for (std::string item; std::getline(lines, item);) request.items.push_back(item);
  return request;
}

[[noreturn]] void fail_on_difference(const std::vector<std::string>& texts) {
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    const Communicator::Request request = request_in(texts[rank]);
    if (request.call == kLeaving) fail("rank {} has left its World, by an error or with fewer steps", rank);
    if (!request.problem.empty()) fail("on rank {}: {}", rank, request.problem);
  }
  const auto rank =
      std::ranges::find_if(texts, [&](const std::string& text) { return text != texts[0]; }) - texts.begin();
  const Communicator::Request first = request_in(texts[0]), other = request_in(texts.at(rank));
  if (first.call != other.call)
    fail("the ranks disagree: rank 0 calls {}, and rank {} calls {}", first.call, rank, other.call);
  if (first.items.size() != other.items.size())
    fail("the ranks disagree: rank 0 has {} tensors, and rank {} has {}", first.items.size(), rank, other.items.size());
  const auto [ours, theirs] = std::ranges::mismatch(first.items, other.items);
  fail("the ranks disagree on tensor {}: rank 0 has {}, and rank {} has {}", ours - first.items.begin(), *ours, rank,
       *theirs);
}

}  // namespace

bool has_given_up() { return given_up; }

void check_mpi(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed to {}: {}", action, printable(text.data()));
}

Communicator::Communicator(MPI_Comm parent) {
  if (parent == MPI_COMM_NULL) return;
  check_mpi(MPI_Comm_dup(parent, &handle_), "duplicate the communicator");
  MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN);
  MPI_Comm_rank(handle_, &rank_);
  MPI_Comm_size(handle_, &size_);
}

Communicator::~Communicator() {
  int has_ended = 0;
  if (handle_ == MPI_COMM_NULL || MPI_Finalized(&has_ended) != MPI_SUCCESS || has_ended != 0) return;
  try {
    // Until all ranks are leaving, each round answers one call of the remaining ranks, and makes that call throw.
    // During an exception the wait is limited: the others may be stuck elsewhere, and the error must still be printed.
    while (!gather_if_different(text_of({kLeaving, {}, ""}), std::uncaught_exceptions() == 0).empty()) continue;
  } catch (const std::exception&) {
    given_up = true;
    return;
  }
  MPI_Comm_free(&handle_);
}

std::vector<std::string> Communicator::gather_if_different(const std::string& own, bool waits_forever) const {
  // One MPI_MAX gives the largest hash and, through the complement, the smallest. If they are equal, all are.
  const uint64_t hash = hash_of(own);
  using Summary = std::array<uint64_t, 3>;
  auto buffer = std::make_unique<Summary>(Summary{hash, ~hash, own.size()});
  MPI_Request request = MPI_REQUEST_NULL;
  const char* const action = "compare the ranks' calls";
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, buffer->data(), buffer->size(), MPI_UINT64_T, MPI_MAX, handle_, &request),
            action);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  for (int is_done = 0; !waits_forever && is_done == 0; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), action);
    if (is_done != 0 || std::chrono::steady_clock::now() < deadline) continue;
    static_cast<void>(buffer.release());  // NOLINT(bugprone-unused-return-value): MPI may still write to it
    fail("the other ranks do not answer");
  }
  check_mpi(MPI_Wait(&request, MPI_STATUS_IGNORE), action);
  const Summary& most = *buffer;
  if (most[0] == ~most[1]) return {};
  const size_t length = most[2] + 1;
  std::string padded = own, all(length * size_, '\0');
  padded.resize(length);
  check_mpi(MPI_Allgather(padded.data(), static_cast<int>(length), MPI_CHAR, all.data(), static_cast<int>(length),
                          MPI_CHAR, handle_),
            "gather the ranks' calls");
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) texts.emplace_back(all.c_str() + rank * length);
  return texts;
}

void Communicator::agree(const Request& request) const {
  const std::vector<std::string> texts = size_ > 1 ? gather_if_different(text_of(request)) : std::vector<std::string>();
  if (!texts.empty()) fail_on_difference(texts);
  if (!request.problem.empty()) throw_error(request.problem);
}

void Communicator::broadcast(void* data, int64_t bytes, int root) const {
  for (int64_t done = 0; done < bytes; done += kMostPerMessage) {
    const auto count = static_cast<int>(std::min(bytes - done, kMostPerMessage));
    check_mpi(MPI_Bcast(static_cast<char*>(data) + done, count, MPI_BYTE, root, handle_), "broadcast");
  }
}

void Communicator::sum(void* data, int64_t count, ScalarType dtype) const {
  MPI_Datatype type = dtype == kInt32 ? MPI_INT32_T : by_float_type(dtype, MPI_FLOAT, MPI_DOUBLE);
  for (int64_t done = 0; done < count; done += kMostPerMessage) {
    void* const start = static_cast<char*>(data) + done * size_of(dtype);
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, start, static_cast<int>(std::min(count - done, kMostPerMessage)), type,
                            MPI_SUM, handle_),
              "sum");
  }
}

}  // namespace tapewatch::detail
