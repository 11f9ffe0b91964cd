#pragma once

#include "base/steps.h"
#include "engine/path.h"
#include "paths/multicast/delivery.h"
#include "paths/multicast/local_forwarding.h"
#include "plans/team.h"

namespace unisono::impl {

// Broadcast and all-gather that put each block on the wire once. The lowest rank of each host takes part, and forwards
// to the others. Every call opens with a short all-reduce, which proves that all ranks make the same call and are
// listening, and lets them decide alike whether to fall back on `unicast`.
class MulticastPath final : public Path {
 public:
  MulticastPath(Path& unicast, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override { steps_ = run(call, taken); }
  Progress advance() override { return steps_.advance(); }
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override {
    steps_ = {};
    return true;
  }

 private:
  // Which way is faster depends on the network, so the first calls of each kind and size try both.
  struct Trial {
    int calls = 0;
    std::array<uint64_t, 2> best{UINT64_MAX, UINT64_MAX};  // Nanoseconds per MiB, by multicast and by unicast.
    bool unicast_won = false;
  };

  [[nodiscard]] bool is_forced() const { return wiring_.policy.multicast == Usage::force; }
  [[nodiscard]] int own_host() const { return domains_.of(roster_.rank); }
  [[nodiscard]] int leader_of(int host) const { return domains_.ranks_of(host).front(); }
  [[nodiscard]] bool is_leader() const { return leader_of(own_host()) == roster_.rank; }

  Steps run(const Call& call, Route& taken);
  Steps run_unicast(const Call& call, Route& taken);
  Steps take_maximum(const Call& call, std::span<uint64_t> values);
  void join_group();
  Steps probe(const Call& call);
  void give_up(const std::string& why);
  [[nodiscard]] std::vector<Delivery::Block> blocks_of(const Call& call) const;
  Steps collect(const Call& call, const std::vector<Delivery::Block>& blocks);
  Steps spread(const Call& call, std::vector<Delivery::Block> blocks);

  Path& unicast_;
  PathWiring wiring_;
  const Roster& roster_;
  Domains domains_;
  uint64_t identity_ = 0;

  std::unique_ptr<Datagrams> datagrams_;
  size_t payload_bytes_ = 0;  // Zero before the probe.
  bool given_up_ = false;
  Pace pace_{};
  uint32_t round_ = 0;
  Stopwatch clock_;
  std::map<std::pair<bool, int>, Trial> trials_;

  Steps steps_;
  bool in_unicast_ = false;
  std::optional<LocalForwarding> forwarding_;
  std::optional<Delivery> delivery_;
};

}  // namespace unisono::impl
