#pragma once

#include "base/counters.h"
#include "engine/path.h"
#include "os/shared_mapping.h"
#include "paths/shared_memory/job.h"

namespace unisono::impl {

// Collectives on host memory between the ranks of one host, other than short ones.
class SharedMemoryPath final : public Path {
 public:
  SharedMemoryPath(Lockstep& lockstep, const Health& health, Counters& counters);

  void start(const Call& call) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  [[nodiscard]] const char* name() const override { return "shared memory"; }
  void abandon() noexcept override;

 private:
  // Whether the ranks have mapped each other's shared heaps. All of them know the same.
  enum class Heaps { unknown, being_mapped, mapped, unreachable };

  Algorithm choose_algorithm(Collective collective);
  Algorithm choose_copying(Collective collective);
  bool offers_heap();
  void map_heaps();
  bool settle_sharing();

  Counters& counters_;
  Job job_;
  bool one_process_;
  size_t cache_per_rank_;
  Algorithm algorithm_ = nullptr;
  size_t step_ = 0;
  Outcome outcome_ = Outcome::posted;
  Heaps heaps_ = Heaps::unknown;
  std::vector<Pages> mappings_;
};

}  // namespace unisono::impl
