#pragma once

#include "base/steps.h"
#include "comm/parts_path.h"
#include "paths/multicast/multicast_path.h"
#include "paths/planned/planned_path.h"
#include "paths/shared_memory/hosts/across_hosts.h"
#include "paths/shared_memory/hosts/lockstep_boards.h"
#include "paths/shared_memory/one_step.h"
#include "paths/shared_memory/pipes.h"
#include "paths/shared_memory/shared_memory_path.h"
#include "paths/shared_memory/short_broadcasts.h"

namespace unisono::impl {

// The ways to run a collective on host memory.
class HostPaths {
 public:
  HostPaths(Lockstep& lockstep, std::byte* broadcast_memory, std::byte* board_memory, const PathWiring& wiring)
      : wiring_(wiring),
        local_(lockstep, wiring),
        one_step_(local_),
        pipes_(local_),
        shared_memory_(local_, one_step_, wiring),
        short_broadcasts_(broadcast_memory, wiring),
        boards_(board_memory, local_),
        planned_(wiring, &boards_),
        across_hosts_(local_, planned_, wiring),
        multicast_(planned_, wiring),
        parts_(*this, local_, wiring) {}

  Path& path_for(const Route& taken) {
    switch (taken.method) {
      case Method::one_step: return one_step_;
      case Method::pipes: return pipes_;
      case Method::short_broadcast: return short_broadcasts_;
      case Method::one_trip: return across_hosts_;
      case Method::plan: return planned_;
      case Method::multicast: return multicast_;
      case Method::parts: return parts_;
      default: return shared_memory_;
    }
  }

  Steps run(const Call& call, Route& taken);
  // Runs a collective as a step of `whole`, under its number and signature.
  Steps run_within(const Call& whole, Arguments arguments);
  // The path of the step that is under way, if any.
  [[nodiscard]] Path* busy() const { return busy_; }

 private:
  PathWiring wiring_;
  LocalCall local_;
  OneStep one_step_;
  Pipes pipes_;
  SharedMemoryPath shared_memory_;
  ShortBroadcasts short_broadcasts_;
  LockstepBoards boards_;
  PlannedPath planned_;
  AcrossHosts across_hosts_;
  MulticastPath multicast_;
  PartsPath parts_;
  Path* busy_ = nullptr;
};

}  // namespace unisono::impl
