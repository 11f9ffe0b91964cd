#pragma once

#include <map>

#include "base/steps.h"
#include "engine/executor.h"
#include "paths/shared_memory/shared_parts.h"
#include "paths/shared_memory/short_parts.h"

namespace unisono::impl {

class HostPaths;

// Each rank's first part, and then their total. Throws if the holdings do not fit together.
std::vector<int> cuts_of(const Roster& roster, const Call& call, std::span<const Holding> holdings);

// Runs reductions over parts. A rank knows only its own, and asking the others would double a short call's time. So a
// call is first tried with the division that the last one of its total had, and the ranks ask only if that fails.
class PartsPath final : public Path {
 public:
  PartsPath(HostPaths& host, LocalCall& local, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override;

 private:
  struct Prepared {
    Plan plan;
    std::vector<int> depths;
  };

  struct Known {
    Division division;
    std::map<const PlannedAlgorithm*, Prepared> plans{};
  };

  enum class Stage : uint8_t { asking, repeating, in_shared_memory, in_one_trip, by_plan };

  void begin_attempt(Known& known);
  void start_anew();
  Progress advance_stage();
  Progress advance_in_full();
  Steps ask();
  Progress ask_anew();
  void learn();
  Steps trade_parcels();
  [[nodiscard]] bool is_in_step() const;

  HostPaths& host_;
  Lockstep& lockstep_;
  PathWiring wiring_;
  int rank_;
  int size_;
  PartReducer reducer_;
  SharedParts shared_;
  ShortParts short_;
  Executor executor_;
  std::map<uint32_t, Known> known_;  // By the total that the calls state. All ranks have the same.

  const Call* call_ = nullptr;
  const Route* taken_ = nullptr;
  Stage stage_ = Stage::asking;
  std::vector<Holding> holdings_;
  std::vector<std::byte> parcels_;
  std::vector<const std::byte*> sources_;
  Steps steps_;
};

}  // namespace unisono::impl
