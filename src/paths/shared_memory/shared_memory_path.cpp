#include "paths/shared_memory/shared_memory_path.h"

#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

// Up to here, a second step costs more than reading every rank's whole input.
constexpr size_t kAtOnceBytes = 2 * kKiB;
constexpr size_t kAtOnceTotalBytes = 16 * kKiB;
// From here, threads save more by not copying than they pay for the closing step.
constexpr size_t kPeerBufferBytes = 2 * kKiB;
// A very large cache is shared with many other cores, and often with other machines' guests.
constexpr size_t kMostCachePerRank = 16 * kMiB;

bool run_alone(Job& job, size_t /*step*/) {
  if (job.block != 0) job.deliver(job.call->out, job.call->in, job.block);
  return false;
}

}  // namespace

SharedMemoryPath::SharedMemoryPath(Lockstep& lockstep, const Health& health, Counters& counters)
    : counters_(counters),
      job_(lockstep, health),
      one_process_(health.roster().in_one_process()),
      cache_per_rank_(std::min(kMostCachePerRank, last_level_cache_bytes() / job_.size)),
      longest_slot_(round_down(Lockstep::kAreaBytes / job_.size, kCacheLine)) {}

void SharedMemoryPath::start(const Call& call) {
  job_.call = &call;
  job_.block = call.block_bytes();
  const CollectiveInfo& collective = info(call.collective);
  const size_t in_bytes = job_.block * block_count(collective.in, job_.size);
  const size_t out_bytes = job_.block * block_count(collective.out, job_.size);
  job_.streaming = in_bytes + out_bytes > cache_per_rank_;
  if (call.whole == nullptr) counters_.add(UNISONO_SHARED_MEMORY_BYTES, std::max(in_bytes, out_bytes));
  job_.lockstep.begin(call);
  algorithm_ = choose_algorithm(call.collective);
  step_ = 0;
}

// The choice rests only on the signature and the roster, which all ranks share.
Algorithm SharedMemoryPath::choose_algorithm(Collective collective) {
  if (job_.size == 1) return run_alone;
  if (job_.block == 0) return copying::barrier;
  if (one_process_ && job_.block >= kPeerBufferBytes) return run_in_peer_buffers;
  job_.piece = longest_slot_;
  switch (collective) {
    case Collective::all_reduce:
      if (job_.block <= Lockstep::kNoteBytes ||
          (job_.block <= kAtOnceBytes && job_.block * job_.size <= kAtOnceTotalBytes))
        return copying::all_reduce_at_once;
      job_.piece = std::min(longest_slot_, round_up(divide_up(job_.block, job_.size), kCacheLine));
      return copying::all_reduce;
    case Collective::reduce_scatter: return copying::reduce_scatter;
    case Collective::all_to_all: return copying::all_to_all;
    case Collective::all_gather: job_.piece = Lockstep::kAreaBytes / 4; return copying::all_gather;
    case Collective::broadcast: job_.piece = Lockstep::kAreaBytes / 4; return copying::broadcast;
    default: return copying::barrier;
  }
}

Progress SharedMemoryPath::advance() {
  for (Progress progress = Progress::stuck;; progress = Progress::moved) {
    if (step_ != 0 && !job_.lockstep.all_posted()) return progress;
    if (!algorithm_(job_, step_++)) return Progress::done;
    job_.lockstep.post();
  }
}

void SharedMemoryPath::abandon() noexcept { Loan::wait_for_return(job_.health); }

}  // namespace unisono::impl
