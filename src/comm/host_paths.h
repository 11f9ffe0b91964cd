#pragma once

#include "base/counters.h"
#include "engine/steps.h"
#include "paths/planned/planned_path.h"
#include "paths/shared_memory/shared_memory_path.h"

namespace unisono::impl {

// The ways to run a collective on host memory, and the choice among them.
class HostPaths {
 public:
  HostPaths(Lockstep& lockstep, Channels& channels, const Health& health, const Tuning& tuning, Counters& counters)
      : roster_(health.roster()),
        tuning_(tuning),
        shared_memory_(lockstep, health, counters),
        planned_(channels, health, tuning, counters) {}

  // The choice rests only on the signature, the roster and the tuning, which all ranks share.
  Path& choose(const Call& call) {
    if (!roster_.on_one_host() || !is_basic(call.collective) || call.custom != nullptr) return planned_;
    if (!tuning_.empty() && tuning_.find(call.signature, roster_.size()) != nullptr) return planned_;
    return shared_memory_;
  }

  Steps run(const Call& call);
  // Runs a collective as a step of `whole`, under its number and signature.
  Steps run_within(const Call& whole, Arguments arguments);
  // The path of the step that is under way, if any.
  [[nodiscard]] Path* busy() const { return busy_; }

 private:
  const Roster& roster_;
  const Tuning& tuning_;
  SharedMemoryPath shared_memory_;
  PlannedPath planned_;
  Path* busy_ = nullptr;
};

}  // namespace unisono::impl
