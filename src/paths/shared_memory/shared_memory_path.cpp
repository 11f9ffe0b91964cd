#include "paths/shared_memory/shared_memory_path.h"

#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/loan.h"

namespace unisono::impl {
namespace {

// From here, threads save more by not copying than they pay for the closing step.
constexpr size_t kPeerBufferBytes = 2 * kKiB;
// Beyond this, two ranks gain more by halving the work than by saving a step.
constexpr size_t kMostReducedTwice = 32 * kKiB;
// More per step would push the caller's buffers out of a core's own cache.
constexpr size_t kBytesPerStep = Lockstep::kAreaBytes / 4;

// Many ranks read many slots side by side, and do better with less; but each piece must be worth its step.
size_t longest_reduced_piece(int ranks) {
  const size_t cached = ranks == 2 ? kBytesPerStep : std::max(8 * kKiB, kBytesPerStep / ranks);
  return round_down(std::min(cached, Lockstep::kAreaBytes / ranks), kCacheLine);
}

Outcome run_alone(Job& job, size_t /*step*/) {
  job.deliver(job.call->out, job.call->in, job.block);
  return Outcome::complete;
}

}  // namespace

SharedMemoryPath::SharedMemoryPath(Lockstep& lockstep, const Health& health, Counters& counters)
    : counters_(counters),
      job_(lockstep, health),
      one_process_(health.roster().in_one_process()),
      cache_per_rank_(std::min(cache_habits().most_cached, last_level_cache_bytes() / job_.size)) {}

void SharedMemoryPath::start(const Call& call) {
  job_.call = &call;
  job_.block = call.block_bytes();
  const CollectiveInfo& collective = info(call.collective);
  const size_t in_bytes = job_.block * block_count(collective.in, job_.size);
  const size_t out_bytes = job_.block * block_count(collective.out, job_.size);
  // The windows of a staged call use the same few buffers over and over.
  job_.exceeds_cache = call.whole == nullptr && in_bytes + out_bytes >= cache_per_rank_;
  job_.streaming = job_.exceeds_cache && cache_habits().streams;
  if (call.whole == nullptr) counters_.add(UNISONO_SHARED_MEMORY_BYTES, std::max(in_bytes, out_bytes));
  job_.lockstep.begin(call);
  algorithm_ = choose_algorithm(call.collective);
  job_.received = 0;
  step_ = 0;
  outcome_ = Outcome::posted;
}

// The choice rests on what all ranks share, except that each knows only of its own buffers whether they are in its
// heap.
Algorithm SharedMemoryPath::choose_algorithm(Collective collective) {
  if (job_.size == 1) return run_alone;
  if (job_.block >= kPeerBufferBytes && (one_process_ || offers_heap())) return run_in_peer_buffers;
  return choose_copying(collective);
}

bool SharedMemoryPath::offers_heap() {
  const SharedHeap* const heap = SharedHeap::holding(job_.call->in);
  if (heap == nullptr || heap != SharedHeap::holding(job_.call->out) || heaps_ == Heaps::unreachable) return false;
  job_.bases[job_.rank] = uintptr_t(heap->base());
  job_.lockstep.set_mark(true);
  return true;
}

void SharedMemoryPath::map_heaps() {
  const Roster& roster = job_.health.roster();
  bool all_mapped = true;
  for (int rank = 0; rank < job_.size; ++rank) {
    if (roster.members[rank].process == roster.members[job_.rank].process) {
      job_.bases[rank] = job_.bases[job_.rank];
      continue;
    }
    const auto& places = *reinterpret_cast<const BufferPlaces*>(job_.lockstep.inbox(rank, sizeof(BufferPlaces)));
    job_.bases[rank] = uintptr_t(mappings_.emplace_back(SharedHeap::map(roster.members[rank].pid, places.heap)).get());
    all_mapped &= job_.bases[rank] != 0;
  }
  *job_.lockstep.outbox(1) = std::byte{all_mapped};
}

// After a call's first step, which has changed no input. Unless all ranks offered their heaps and can map them, the
// call starts again. Returns whether a post is due first.
bool SharedMemoryPath::settle_sharing() {
  bool shares = !job_.lockstep.marks_differed();
  if (shares && (algorithm_ != run_in_peer_buffers || one_process_ || heaps_ == Heaps::mapped)) return false;
  if (shares && heaps_ == Heaps::unknown) {
    map_heaps();
    heaps_ = Heaps::being_mapped;
    return true;
  }
  if (heaps_ == Heaps::being_mapped) {
    for (int rank = 0; rank < job_.size; ++rank) shares &= *job_.lockstep.inbox(rank, 1) != std::byte{};
    heaps_ = shares ? Heaps::mapped : Heaps::unreachable;
  }
  job_.lockstep.set_mark(false);
  if (!shares) algorithm_ = choose_copying(job_.call->collective);
  step_ = 0;
  return false;
}

Algorithm SharedMemoryPath::choose_copying(Collective collective) {
  job_.piece = job_.lockstep.slot_bytes();
  switch (collective) {
    case Collective::all_reduce:
      if (job_.size == 2 && job_.block <= kMostReducedTwice) return copying::all_reduce_of_two;
      job_.piece = std::min(longest_reduced_piece(job_.size), round_up(divide_up(job_.block, job_.size), kCacheLine));
      return copying::all_reduce;
    case Collective::reduce_scatter: return copying::reduce_scatter;
    case Collective::all_to_all: return copying::all_to_all;
    case Collective::all_gather:
      if (job_.size == 2) return copying::all_gather_of_two;
      job_.piece = kBytesPerStep;
      return copying::all_gather;
    default: job_.piece = kBytesPerStep; return copying::broadcast;
  }
}

Progress SharedMemoryPath::advance() {
  for (Progress progress = Progress::stuck;; progress = Progress::moved) {
    if (step_ != 0 && outcome_ == Outcome::posted) {
      if (!job_.lockstep.all_posted()) return progress;
      if (step_ == 1 && job_.block >= kPeerBufferBytes && settle_sharing()) {
        job_.lockstep.post();
        continue;
      }
      progress = Progress::moved;
    }
    outcome_ = algorithm_(job_, step_);
    if (outcome_ != Outcome::posted) return outcome_ == Outcome::complete ? Progress::done : progress;
    ++step_;
  }
}

std::vector<int> SharedMemoryPath::awaited() const {
  return outcome_ == Outcome::awaits_root ? std::vector{job_.call->root} : job_.lockstep.missing();
}

void SharedMemoryPath::abandon() noexcept { Loan::wait_for_return(job_.health); }

}  // namespace unisono::impl
