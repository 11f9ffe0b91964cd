#pragma once

#include "base/counters.h"
#include "engine/path.h"
#include "paths/shared_memory/lockstep.h"

namespace unisono::impl {

// Short calls on one host. Every rank posts its whole input, and takes what it needs from the others'. Their time is
// mostly that of the instructions, so this path decides nothing and does what it can while the posts travel.
class OneStep final : public Path {
 public:
  OneStep(Lockstep& lockstep, Counters& counters)
      : lockstep_(lockstep), counters_(counters), sources_(lockstep.size()) {}

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override { return lockstep_.missing(); }
  bool abandon() noexcept override { return true; }

 private:
  static bool scatters(const Call& call) { return info(call.collective).in == Extent::block_per_rank; }
  static size_t input_bytes(const Call& call, int ranks) { return call.block_bytes() * (scatters(call) ? ranks : 1); }
  void deliver() const;

  Lockstep& lockstep_;
  Counters& counters_;
  std::vector<const std::byte*> sources_;  // Each rank's block for this one.
  const Call* call_ = nullptr;
  size_t block_ = 0;
  size_t posted_bytes_ = 0;
};

}  // namespace unisono::impl
