#pragma once

#include "membership/remote_ranks.h"
#include "membership/supplied_ranks.h"
#include "os/process.h"

namespace unisono::impl {

// One rank's view of its communicator: who is in it, how each stands, and whether it has failed. Any thread may use it.
class Membership : public Assembly {
 public:
  // For status(): ask a rank on another host only once. It will say if it leaves.
  static constexpr Seconds kAnyAge{std::numeric_limits<double>::infinity()};

  static size_t bytes_for(int local_ranks);
  // Its part of the assembly's memory begins at `offset`.
  Membership(Assembly assembly, size_t offset, const Settings& settings);

  // What is known now. For a rank on another host, a later call may know more.
  [[nodiscard]] PeerStatus status(int rank, Seconds longest_age = 100ms) const {
    const int local_rank = roster.local_rank_of(rank);
    if (local_rank >= 0) return local.status(local_rank);
    return supplied ? supplied->status(rank, longest_age) : remote->status(rank, longest_age);
  }
  // Questions to all ranks go only to so many, since each on another host costs a connection.
  [[nodiscard]] bool is_surveyed(int rank) const { return rank < 64 || roster.local_rank_of(rank) >= 0; }

  // The ranks whose end this one learns of without asking.
  [[nodiscard]] std::vector<int> neighbours() const;

  // A forked child has the communicator's objects, but neither its threads nor its shared memory.
  [[nodiscard]] bool is_inherited() const { return process_ != creator_; }
  void throw_if_inherited() const {
    if (is_inherited()) fail(UNISONO_INVALID_ARGUMENT, "a forked child cannot use its parent's communicator");
  }
  void throw_if_unusable() const {
    throw_if_inherited();
    failure.throw_if_set();
  }
  // Before anything that a thread of the library would have to advance.
  void throw_if_supplied() const {
    if (supplied) fail(UNISONO_UNSUPPORTED, "only blocking collectives can use the caller's transport between hosts");
  }

  void abort(std::string_view reason) const;
  // Wakes this rank's sleepers.
  void ring() const;
  // For the monitor thread: reports deaths, and passes a failure on to other hosts.
  void inspect() const;
  // Tells the others that this rank leaves in good order.
  void leave() const;

  const IdleHook idle;
  const Doorbells doorbells;
  const FailureState failure;
  const LocalRanks local;
  const std::unique_ptr<RemoteRanks> remote;           // None on one host.
  const std::unique_ptr<SuppliedRanks> supplied;       // In its place, over the caller's transport.
  mutable std::atomic<bool> is_failure_known = false;  // To the program.

 private:
  struct Layout;
  Membership(Assembly&& assembly, const Layout& layout, const Settings& settings);

  void wake_progress_thread(int local_rank) const;
  void ring_all() const;
  void spread_failure() const;

  const std::atomic<uint64_t>& process_ = process_identity();
  uint64_t creator_ = process_;
};

}  // namespace unisono::impl
