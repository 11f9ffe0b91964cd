#pragma once

#include "reshard/gpu_shards.h"
#include "reshard/mover.h"

namespace unisono::impl {

// A plan that is bound to its communicator and its arrays. It may outlive the communicator.
class Resharding {
 public:
  // Collective. If any rank's shards are refused, all throw.
  Resharding(Communicator& communicator, std::span<const unisono_shard> have, std::span<const unisono_shard> want,
             const BlockingOptions& options);
  Resharding(const Resharding&) = delete;
  Resharding& operator=(const Resharding&) = delete;

  // Collective. A timeout of zero is the communicator's.
  void run(bool changes_only, const BlockingOptions& options);
  [[nodiscard]] uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  void require_same_run(const CompositeCall& call, bool changes_only) const;
  void move(const Mover::Setting& setting);

  Communicator& communicator_;  // Only while the scheduler is locked.
  std::weak_ptr<Scheduler> scheduler_;
  uint64_t identity_;  // The same on all ranks.
  GpuShards gpu_;
  ReshardPlan plan_;
  std::unique_ptr<History> history_;
  std::vector<std::byte> scratch_;
  uint64_t sent_bytes_ = 0;
};

}  // namespace unisono::impl
