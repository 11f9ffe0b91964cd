#include "mpi/roll_call.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace unisono::dropin {
namespace {

using namespace std::chrono_literals;

constexpr int kBranches = 4;
// A rank that is late for the first round may finish it when others have given up. They then miss the second.
constexpr int kRounds = 2;

// Only time in which this process has run counts.
bool arrive_in_time(int count, MPI_Request* receives) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPatience = 10s;
  Clock::duration waited{};
  for (auto last = Clock::now(); waited < kPatience;) {
    int done = 0;
    require(underneath.Testall(count, receives, &done, MPI_STATUSES_IGNORE));
    if (done != 0) return true;
    waited < 100ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
    const auto now = Clock::now();
    waited += std::min<Clock::duration>(now - last, 100ms);
    last = now;
  }
  return false;
}

}  // namespace

int highest_tag() {
  int* tag = nullptr;
  int found = 0;
  require(PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&tag), &found));
  return found != 0 ? *tag : 32767;
}

RollCall::RollCall() : tag_(highest_tag()) {
  int size = 0;
  require(PMPI_Comm_rank(MPI_COMM_WORLD, &rank_));
  require(PMPI_Comm_size(MPI_COMM_WORLD, &size));
  for (int child = rank_ * kBranches + 1; child <= (rank_ + 1) * kBranches && child < size; ++child)
    neighbours_.push_back(child);
  if (rank_ != 0) neighbours_.push_back((rank_ - 1) / kBranches);
  for (int round = 0; round < kRounds; ++round) {
    for (const int other : neighbours_)
      require(underneath.Irecv(nullptr, 0, MPI_BYTE, other, tag_, MPI_COMM_WORLD, &receives_.emplace_back()));
  }
}

RollCall::~RollCall() {
  for (MPI_Request& receive : receives_) {
    if (receive != MPI_REQUEST_NULL) underneath.Cancel(&receive);
    underneath.Wait(&receive, MPI_STATUS_IGNORE);
  }
}

// It must not wait for a rank that never receives.
void RollCall::tell(int rank) const {
  MPI_Request send = MPI_REQUEST_NULL;
  require(underneath.Isend(nullptr, 0, MPI_BYTE, rank, tag_, MPI_COMM_WORLD, &send));
  require(underneath.Request_free(&send));
}

bool RollCall::run_round(MPI_Request* receives) {
  const int children = int(neighbours_.size()) - (rank_ != 0 ? 1 : 0);
  if (!arrive_in_time(children, receives)) return false;
  if (rank_ != 0) {
    tell(neighbours_.back());
    if (!arrive_in_time(1, receives + children)) return false;
  }
  for (int child = 0; child < children; ++child) tell(neighbours_[child]);
  return true;
}

bool RollCall::all_answer() {
  for (int round = 0; round < kRounds && !neighbours_.empty(); ++round) {
    if (!run_round(&receives_[round * neighbours_.size()])) return false;
  }
  return true;
}

}  // namespace unisono::dropin
