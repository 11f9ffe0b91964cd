#pragma once

#include "base/counters.h"
#include "engine/path.h"
#include "paths/shared_memory/job.h"

namespace unisono::impl {

// Collectives on host memory between the ranks of one host.
class SharedMemoryPath final : public Path {
 public:
  SharedMemoryPath(Lockstep& lockstep, const Health& health, Counters& counters);

  void start(const Call& call) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override { return job_.lockstep.missing(); }
  void abandon() noexcept override;

 private:
  Algorithm choose_algorithm(Collective collective);

  Counters& counters_;
  Job job_;
  bool one_process_;
  size_t cache_per_rank_;
  size_t longest_slot_;
  Algorithm algorithm_ = nullptr;
  size_t step_ = 0;
};

}  // namespace unisono::impl
