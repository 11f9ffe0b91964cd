#pragma once

#include "paths/gpu/ahead/bounce.h"
#include "paths/gpu/ahead/launch_queue.h"
#include "paths/gpu/ahead/peer_habit.h"
#include "paths/gpu/resources.h"

namespace unisono::impl {

// Collectives that are enqueued before the other ranks have made them. Each rank has a context to itself.
//
// On a shared GPU every stream says that it has arrived. The leader's then waits for all, and for its gate, and runs a
// kernel that finds the buffers in a table. The leader's host half fills that in once the ranks' calls have proved
// alike, and opens the gate. Between GPUs, each rank has NCCL's work behind a gate of its own.
class AheadCollectives {
 public:
  AheadCollectives(GpuResources& resources, LaunchQueue& queue) : resources_(resources), queue_(queue) {}

  // The rest are as Gpu's, and in the call's context.
  void prepare(Call& call, const std::optional<GpuRoute>& route);
  Steps wait_for_earlier_launches(const Call& call) const;
  Steps run(const Call& call, GpuRoute route, std::function<Steps()> agree);
  [[nodiscard]] bool waits_for_others() const { return synchronizing_ && !resources_.lockstep.all_posted(); }
  [[nodiscard]] std::vector<int> awaited() const;

  [[nodiscard]] Bounce& bounce() { return bounce_; }

 private:
  class CollectiveLaunch;

  [[nodiscard]] const Census& census() const { return *resources_.census; }
  [[nodiscard]] bool is_shared() const { return census().layout.count() == 1; }
  [[nodiscard]] bool is_leader() const { return resources_.roster.rank == 0; }

  void plan(CollectiveLaunch& launch, const Call& call, const GpuRoute& route);
  void find_buffers(CollectiveLaunch& launch, const Call& call);
  Steps enqueue(CollectiveLaunch& launch, const Call& call);
  void copy_back(const CollectiveLaunch& launch, const Call& call, CUstream stream) const;
  void launch_kernel(const CollectiveLaunch& launch, const Call& call, bool is_agreed, CUstream stream) const;
  Steps call_nccl(const CollectiveLaunch& launch, const Call& call, CUstream stream);

  Steps agree_on_shared_gpu(CollectiveLaunch& launch, const Call& call);
  [[nodiscard]] bool have_lengths_matched(const Call& call) const;
  void fill_table(const CollectiveLaunch& launch, const Call& call) const;

  GpuResources& resources_;
  LaunchQueue& queue_;
  Bounce bounce_;

  // Whichever launch is first has these.
  std::shared_ptr<Workspace> workspace_;
  std::optional<PlanRunner> plans_;
  Party own_party_;
  uint64_t launches_ = 0;
  uint64_t latest_stream_ = 0;
  const Counter* latest_end_ = nullptr;
  PeerHabit habit_;

  // The host half's.
  std::vector<Party> parties_;
  bool synchronizing_ = false;
};

}  // namespace unisono::impl
