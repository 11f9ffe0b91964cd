#pragma once

#include "base/counters.h"
#include "engine/steps.h"
#include "paths/multicast/multicast_path.h"
#include "paths/planned/planned_path.h"
#include "paths/shared_memory/one_step.h"
#include "paths/shared_memory/shared_memory_path.h"
#include "paths/shared_memory/short_broadcasts.h"

namespace unisono::impl {

// The ways to run a collective on host memory, and the choice among them.
class HostPaths {
 public:
  HostPaths(Lockstep& lockstep, std::byte* broadcast_memory, Channels& channels, const Health& health,
            const Network* network, const Settings& settings, const Tuning& tuning, Counters& counters)
      : roster_(health.roster()),
        tuning_(tuning),
        one_step_(lockstep, counters),
        shared_memory_(lockstep, health, counters),
        short_broadcasts_(broadcast_memory, health, counters),
        planned_(channels, health, tuning, counters),
        multicast_(planned_, channels, health, network, settings, counters) {}

  // The choice rests only on the signature, the roster and the settings, which all ranks share.
  Path& choose(const Call& call) {
    if (!tuning_.empty() && tuning_.find(call.signature, roster_.size()) != nullptr) return planned_;
    if (multicast_.may_take(call)) return multicast_;
    if (!roster_.on_one_host() || !is_basic(call.collective) || call.custom != nullptr) return planned_;
    if (ShortBroadcasts::takes(call)) return short_broadcasts_;
    if (OneStep::takes(call, roster_.size())) return one_step_;
    return shared_memory_;
  }
  [[nodiscard]] bool must_multicast(const Call& call) const {
    return multicast_.is_forced() && multicast_.may_take(call);
  }

  Steps run(const Call& call);
  // Runs a collective as a step of `whole`, under its number and signature.
  Steps run_within(const Call& whole, Arguments arguments);
  // The path of the step that is under way, if any.
  [[nodiscard]] Path* busy() const { return busy_; }

 private:
  const Roster& roster_;
  const Tuning& tuning_;
  OneStep one_step_;
  SharedMemoryPath shared_memory_;
  ShortBroadcasts short_broadcasts_;
  PlannedPath planned_;
  MulticastPath multicast_;
  Path* busy_ = nullptr;
};

}  // namespace unisono::impl
