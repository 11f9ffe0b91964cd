#pragma once

#include <map>
#include <tuple>

#include "base/counters.h"
#include "engine/executor.h"
#include "schedule/model.h"
#include "schedule/tuning.h"

namespace unisono::impl {

// Any collective on host memory, between any ranks: chooses an algorithm, and runs its plan.
class PlannedPath final : public Path {
 public:
  PlannedPath(Channels& channels, const Health& health, const Tuning& tuning, Counters& counters);

  void start(const Call& call) override;
  Progress advance() override { return executor_.advance(); }
  [[nodiscard]] std::vector<int> awaited() const override { return executor_.awaited(); }
  [[nodiscard]] const char* name() const override { return "planned"; }
  void abandon() noexcept override {}

 private:
  struct Prepared {
    Plan plan;
    std::vector<int> depths;
  };

  Counters& counters_;
  int rank_;
  Topology topology_;
  Chooser chooser_{topology_};
  const Tuning& tuning_;
  Executor executor_;
  // By algorithm, root, in place, and scaled.
  std::map<std::tuple<const PlannedAlgorithm*, int, bool, bool>, Prepared> plans_;
};

}  // namespace unisono::impl
