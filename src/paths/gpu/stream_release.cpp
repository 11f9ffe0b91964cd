#include "paths/gpu/stream_release.h"

#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr Seconds kTimeToLearn = 2s;

}  // namespace

void StreamRelease::remember(const std::shared_ptr<Copier>& copier) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(copiers_, std::mem_fn(&std::weak_ptr<Copier>::expired));
  copiers_.push_back(copier);
}

// Whichever rank is first does this for all. No stream may get past its guard by a cancelled kernel, nor that count as
// finished.
void StreamRelease::cancel_kernels() const {
  if (!resources_.has_flags()) return;
  for (const int rank : resources_.roster.local_ranks) {
    FlagPage::RankFlags& flags = resources_.flags_of(rank);
    flags.may_pass &= ~FlagPage::RankFlags::kIsSound;
    uint64_t none = 0;
    flags.finished_at_failure.compare_exchange_strong(none, flags.finished.value() + 1);
  }
  resources_.flag_page.cancelled = 1;
}

uint64_t StreamRelease::finished_rounds() const {
  const Census* const census = resources_.census;
  return census != nullptr ? resources_.flags_of(census->layout.mates.front()).finished_at_failure - 1 : 0;
}

// A kernel that began before the cancellation still writes to the buffers. A long one says that it runs; a short one
// may, if all streams have come to it. A dead process's kernel ends with its context, a moment after its threads.
bool StreamRelease::kernel_may_be_running() const {
  constexpr Seconds kLongestShortKernel = 250ms;
  const Census* const census = resources_.census;
  if (census == nullptr) return false;
  const std::span mates(census->layout.mates);
  const FlagPage::RankFlags& leader = resources_.flags_of(mates.front());
  const bool is_recent = since_failure_->elapsed() < kLongestShortKernel;
  if (status_in(leader).is_running != 0) {
    const bool is_dead = resources_.membership.local.is_dead(resources_.roster.local_rank_of(mates.front()));
    return is_recent || (!is_dead && since_failure_->elapsed() < resources_.settings.timeout);
  }
  const uint64_t next = leader.finished.value() + 1;
  const bool all_have_arrived = std::ranges::find_first_of(mates, resources_.watch.late_ranks(next)) == mates.end() &&
                                (!census->goes_ahead || leader.agreed.value() >= next);
  const auto is_replaying = [&](int rank) { return resources_.flags_of(rank).replay.ready.value != 0; };
  return is_recent && mates.size() > 1 && (all_have_arrived || std::ranges::all_of(mates.subspan(1), is_replaying));
}

// Again at every turn, since a thread may have been in the middle of enqueueing.
void StreamRelease::end_waits() {
  resources_.watch.open_gates();
  resources_.peers.release_streams();
  const Census* const census = resources_.census;
  if (census == nullptr) return;
  resources_.own_flags().agreed.release();
  for (const int rank : census->layout.mates) {
    FlagPage::RankFlags& flags = resources_.flags_of(rank);
    flags.arrived.release();
    flags.finished.release();
    flags.replay.release();
  }
}

// A trap goes on another stream. In case that is stuck behind the guard, the stream is let go in the end: into a trap
// of its own if guards have one, or else with the other right behind it.
void StreamRelease::stop_program() {
  FlagPage::RankFlags& own = resources_.own_flags();
  if (!since_trap_) {
    since_trap_.emplace();
    resources_.log.warn(
        "the program has not learnt of the failure of {}, and its streams would go on without their results. Its CUDA "
        "context is ended; UNISONO_GPU_FAILURE=release prevents that.",
        resources_.roster.quoted_name);
    own.must_trap = 1;
    for (const std::shared_ptr<Workspace>& workspace : resources_.workspaces.all()) {
      start_thread("unisono-trap", [workspace, word = &own.must_trap] { workspace->trap(*word); }).detach();
    }
  }
  if (since_trap_->elapsed() > (resources_.watch.guards_have_traps() ? 100ms : 1s))
    own.may_pass |= FlagPage::RankFlags::kIsLetGo;
}

bool StreamRelease::advance(const std::function<bool()>& is_busy) {
  const std::scoped_lock lock(mutex_);
  if (!since_failure_) {
    cancel_kernels();
    const std::string position = resources_.watch.describe_position(finished_rounds());
    const Error error = resources_.membership.failure.error();
    if (!position.empty() || is_busy() || (resources_.watch.has_graphs() && error.status() != UNISONO_ABORTED)) {
      resources_.log.warn("what is enqueued on {} gets no result{}{}: {}", resources_.roster.quoted_name,
                          position.empty() ? "" : "; a stream ", position, error.what());
    }
    since_failure_.emplace();
    resources_.nccl.abort();
  }
  for (const std::weak_ptr<Copier>& known : copiers_) {
    if (const std::shared_ptr<Copier> copier = known.lock()) copier->release();
  }
  if (!kernels_are_over_ && kernel_may_be_running()) return false;
  kernels_are_over_ = true;
  end_waits();
  const bool may_hold = resources_.watch.stops_streams() && resources_.has_flags() && !is_acknowledged_;
  if (may_hold && since_failure_->elapsed() >= kTimeToLearn &&
      (since_trap_ || resources_.own_flags().waiting != 0 || is_busy()))
    stop_program();
  return true;
}

void StreamRelease::acknowledge() {
  is_acknowledged_ = true;
  if (resources_.has_flags()) resources_.own_flags().may_pass |= FlagPage::RankFlags::kIsLetGo;
}

}  // namespace unisono::impl
