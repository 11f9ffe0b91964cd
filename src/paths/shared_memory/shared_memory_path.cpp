#include "paths/shared_memory/shared_memory_path.h"

#include "paths/shared_memory/algorithms.h"
#include "paths/shared_memory/lengths.h"
#include "paths/shared_memory/loan.h"
#include "paths/shared_memory/peer_heaps.h"

namespace unisono::impl {
namespace {

// More per step would push the caller's buffers out of a core's own cache.
constexpr size_t kBytesPerStep = Lockstep::kAreaBytes / 4;

// Many ranks read many slots side by side, and do better with less; but each piece must be worth its step.
size_t longest_reduced_piece(int ranks) {
  const size_t cached = ranks == 2 ? kBytesPerStep : std::max(8 * kKiB, kBytesPerStep / ranks);
  return round_down(std::min(cached, Lockstep::kAreaBytes / ranks), kCacheLine);
}

// The rounds are equally long, since a last one with pieces for only some ranks takes as long as a full one.
size_t reduced_piece(size_t block, int ranks) {
  const size_t share = divide_up(block, ranks);
  const size_t rounds = std::max<size_t>(1, divide_up(share, longest_reduced_piece(ranks)));
  return round_up(divide_up(share, rounds), kCacheLine);
}

Outcome run_alone(LocalCall& local, size_t /*step*/) {
  local.deliver(local.call->out, local.call->in, local.block);
  return Outcome::complete;
}

}  // namespace

// All ranks must remember the same root. So that is done here, where one with a GPU buffer comes too, as a step of its
// call; and only for short calls, which never begin again.
bool SharedMemoryPath::suits_one_step(const Call& call) {
  if (call.collective != Collective::reduce) return false;
  const Route if_moved = route(call.signature, wiring_.topology, wiring_.policy, {.root_moves = true});
  if (if_moved.method != Method::one_step) return false;
  if (std::exchange(last_reduce_root_, call.root).value_or(call.root) == call.root) return false;
  *taken_ = if_moved;
  return true;
}

void SharedMemoryPath::start(const Call& call, Route& taken) {
  taken_ = &taken;
  is_in_one_step_ = suits_one_step(call);
  if (is_in_one_step_) return one_step_.start(call, taken);
  local_.begin(call);
  if (shares_heap()) {
    local_.lockstep.set_mark(Lockstep::Mark::peer_buffers);
    reroute({.buffers_are_mapped = true});
  } else if (prefers_kernel()) {
    local_.lockstep.set_mark(Lockstep::Mark::kernel_reads);
    reroute({.kernel_reads_pay = true});
  } else {
    follow_route();
  }
  step_ = 0;
  outcome_ = Outcome::posted;
}

void SharedMemoryPath::reroute(const Facts& facts) {
  *taken_ = route(local_.call->signature, wiring_.topology, wiring_.policy, facts);
  follow_route();
}

void SharedMemoryPath::begin_again_with_slots() {
  local_.lockstep.set_mark(Lockstep::Mark::none);
  reroute({});
  step_ = 0;
}

void SharedMemoryPath::follow_route() {
  const bool of_two = taken_->method == Method::slots_of_two;
  local_.piece = local_.lockstep.slot_bytes();
  if (taken_->method == Method::alone || taken_->method == Method::peer_buffers) {
    algorithm_ = taken_->method == Method::alone ? run_alone : run_in_peer_buffers;
    return;
  }
  switch (const Collective collective = local_.call->collective) {
    case Collective::reduce_scatter:
    case Collective::reduce_scatterv: algorithm_ = copying::reduce_blocks; break;
    case Collective::all_to_all:
    case Collective::all_to_allv:
      algorithm_ = taken_->method == Method::kernel_reads ? run_by_kernel_reads : copying::trade_blocks;
      break;
    case Collective::all_gather:
    case Collective::all_gatherv:
      algorithm_ = of_two ? copying::trade_blocks : copying::all_gather;
      if (!of_two) local_.piece = kBytesPerStep;
      break;
    case Collective::broadcast:
      algorithm_ = copying::broadcast;
      if (local_.size != 2) local_.piece = kBytesPerStep;
      break;
    default:
      if (of_two) {
        algorithm_ = collective == Collective::reduce ? copying::reduce_of_two : copying::reduce_blocks;
        break;
      }
      algorithm_ = copying::reduce_in_rounds;
      local_.piece = reduced_piece(local_.block, local_.size);
  }
  local_.piece = local_.in_whole_items(local_.piece);
}

// A rank knows only of its own buffers whether they are in its heap, and in an all_to_allv whether they are long. If
// so, it begins as if all were, and marks its post.
bool SharedMemoryPath::shares_heap() {
  const bool copies = taken_->method == Method::slots || taken_->method == Method::slots_of_two;
  if (!copies || local_.block < kLeastPeerBufferBytes || window_state_ == WindowState::unreachable) return false;
  if (!wiring_.topology.is_one_process()) {
    const Call& call = *local_.call;
    const Heap* const heap = Heap::holding(local_.in.total() != 0 ? call.in : call.out);
    const auto holds = [&](const std::byte* buffer, const BlockMap& blocks) {
      return blocks.total() == 0 || (heap->region().holds(buffer) && heap->region().holds(buffer + blocks.end() - 1));
    };
    if (heap == nullptr || !holds(call.in, local_.in) || !holds(call.out, local_.out)) return false;
    local_.heap = heap;
    local_.window.attach(local_.rank, heap->region());
  }
  return true;
}

// One copy by the kernel beats two of ours where the buffers have outgrown a core's own cache, but not the shared one.
bool SharedMemoryPath::prefers_kernel() const {
  constexpr size_t kLeastBlockBytes = 64 * kKiB;
  constexpr size_t kLeastBytesOfRank = 2 * kMiB;
  // A virtual machine sees all of a cache that it shares with others.
  constexpr size_t kMostBytesOfRank = 8 * kMiB;
  const Call& call = *local_.call;
  const size_t bytes = local_.in.total() + local_.out.total();
  return bytes >= kLeastBytesOfRank && taken_->method == Method::slots && !kernel_has_refused_ && !call.in_place &&
         (call.collective == Collective::all_to_all || call.collective == Collective::all_to_allv) &&
         local_.kernel.are_quick() && bytes >= 2 * kLeastBlockBytes * local_.size &&
         (bytes <= std::min(last_level_cache_ / local_.size, kMostBytesOfRank) ||
          wiring_.settings.kernel_copy == Usage::force);
}

// Returns whether this rank reaches all heaps.
bool SharedMemoryPath::open_window() {
  const Roster& roster = wiring_.membership.roster;
  for (int rank = 0; rank < local_.size; ++rank) {
    if (roster.is_in_this_process(rank)) {
      local_.window.attach(rank, local_.heap->region());
      continue;
    }
    const auto& places = *reinterpret_cast<const BufferPlaces*>(local_.lockstep.inbox(rank, sizeof(BufferPlaces)));
    std::shared_ptr<const Region> heap = import_heap(wiring_.membership, rank, places.heap);
    if (!heap) return false;
    local_.window.attach(rank, std::move(heap));
  }
  return true;
}

// After a call's first step, which has changed no input. Unless all ranks have shared their heaps and reach each
// other's, the call starts again. Returns whether a post is due first.
bool SharedMemoryPath::agree_on_window() {
  bool is_shared = !local_.lockstep.marks_differed();
  const bool needs_window = taken_->method == Method::peer_buffers && !wiring_.topology.is_one_process();
  if (is_shared && (!needs_window || window_state_ == WindowState::open)) return false;
  if (is_shared && window_state_ == WindowState::unknown) {
    *local_.lockstep.outbox(1) = std::byte{open_window()};
    window_state_ = WindowState::being_opened;
    return true;
  }
  if (window_state_ == WindowState::being_opened) {
    for (int rank = 0; rank < local_.size; ++rank) is_shared &= *local_.lockstep.inbox(rank, 1) != std::byte{};
    window_state_ = is_shared ? WindowState::open : WindowState::unreachable;
  }
  if (!is_shared) begin_again_with_slots();
  local_.lockstep.set_mark(Lockstep::Mark::none);
  step_ = 0;
  return false;
}

// Returns whether the call can go on.
bool SharedMemoryPath::learn_from_first_step() {
  local_.reducer.learn_factors(*local_.call);
  if (!is_pairwise()) return true;
  const std::optional<size_t> longest = compare_lengths(local_);
  local_.block = longest.value_or(local_.block);
  return longest.has_value();
}

// Says `done` once the algorithm can take its next step.
Progress SharedMemoryPath::await_posts() {
  if (step_ != 1) return progress_of(local_.lockstep.all_posted(), false);
  if (!local_.lockstep.all_posted()) return Progress::stuck;
  if ((local_.block >= kLeastPeerBufferBytes || is_pairwise()) && agree_on_window()) {
    local_.lockstep.post();
    return Progress::moved;
  }
  return progress_of(step_ == 0 || learn_from_first_step(), false);
}

void SharedMemoryPath::take_step() {
  if (step_ == 0) local_.reducer.post_factor(*local_.call);
  if (step_ == 0 && is_pairwise()) post_lengths(local_);
  outcome_ = algorithm_(local_, step_);
  if (outcome_ == Outcome::posted) ++step_;
  if (outcome_ == Outcome::leaves) local_.lockstep.leave();
  if (outcome_ != Outcome::is_refused) return;
  kernel_has_refused_ = true;
  begin_again_with_slots();
}

Progress SharedMemoryPath::advance() {
  if (is_in_one_step_) return one_step_.advance();
  for (bool moved = false;; moved = true) {
    if (step_ != 0 && outcome_ == Outcome::posted) {
      if (const Progress posts = await_posts(); posts != Progress::done) return moved ? Progress::moved : posts;
      moved = true;
    }
    take_step();
    if (outcome_ == Outcome::awaits_filling) return progress_of(false, moved);
    if (outcome_ == Outcome::complete) local_.lockstep.take_back_outbox();
    if (outcome_ == Outcome::leaves || outcome_ == Outcome::complete) return Progress::done;
  }
}

std::vector<int> SharedMemoryPath::awaited() const {
  return outcome_ == Outcome::awaits_filling ? std::vector{copying::sender_of(local_)} : local_.lockstep.missing();
}

bool SharedMemoryPath::abandon() noexcept {
  if (!since_failure_) since_failure_.emplace();
  return Loan::all_are_returned(wiring_.membership, since_failure_->elapsed());
}

}  // namespace unisono::impl
