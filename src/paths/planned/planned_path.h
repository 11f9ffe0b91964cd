#pragma once

#include <map>
#include <tuple>

#include "engine/executor.h"

namespace unisono::impl {

// Any collective on host memory, between any ranks: runs the plan of its route.
class PlannedPath final : public Path {
 public:
  explicit PlannedPath(const PathWiring& wiring, Boards* boards = nullptr);

  void start(const Call& call, Route& taken) override;
  Progress advance() override { return executor_.advance(); }
  [[nodiscard]] std::vector<int> awaited() const override { return executor_.awaited(); }
  bool abandon() noexcept override { return true; }

 private:
  struct Prepared {
    Plan plan;
    std::vector<int> depths;
  };

  Counters& counters_;
  int rank_;
  const Domains& hosts_;
  Executor executor_;
  // By algorithm, root, in place, and scaled.
  std::map<std::tuple<const PlannedAlgorithm*, int, bool, bool>, Prepared> plans_;
};

}  // namespace unisono::impl
