#pragma once

#include "base/counters.h"
#include "engine/steps.h"
#include "paths/multicast/delivery.h"
#include "paths/multicast/relay.h"
#include "schedule/group.h"

namespace unisono::impl {

// Broadcast and all-gather that put each block on the wire once. The lowest rank of each host takes part, and relays to
// the others. Every call opens with a short all-reduce, which proves that all ranks make the same call and are
// listening, and lets them decide alike whether to fall back on `unicast`.
class MulticastPath final : public Path {
 public:
  // `network` is null on one host.
  MulticastPath(Path& unicast, Channels& channels, const Health& health, const Network* network,
                const Settings& settings, Counters& counters);

  // The same on all ranks.
  [[nodiscard]] bool may_take(const Call& call) const {
    return enabled_ && suits(settings_, call.signature, roster_.size());
  }
  static bool is_enabled(const Settings& settings, int ranks, int separate_hosts);
  static bool suits(const Settings& settings, const Signature& signature, int ranks);
  [[nodiscard]] bool is_forced() const { return settings_.multicast == MulticastUse::force; }

  void start(const Call& call) override { steps_ = run(call); }
  Progress advance() override { return steps_.advance(); }
  [[nodiscard]] std::vector<int> awaited() const override;
  [[nodiscard]] const char* name() const override { return "multicast"; }
  void abandon() noexcept override { steps_ = {}; }

 private:
  // Which way is faster depends on the network, so the first calls of each kind and size try both.
  struct Trial {
    int calls = 0;
    std::array<uint64_t, 2> best{UINT64_MAX, UINT64_MAX};  // Nanoseconds per MiB, by multicast and by unicast.
    bool unicast_won = false;
  };

  [[nodiscard]] int own_host() const { return topology_.host_of(roster_.rank); }
  [[nodiscard]] int leader_of(int host) const { return topology_.ranks_of(host).front(); }
  [[nodiscard]] bool is_leader() const { return leader_of(own_host()) == roster_.rank; }

  Steps run(const Call& call);
  Steps run_unicast(const Call& call);
  Steps take_maximum(const Call& call, std::span<uint64_t> values);
  void join_group();
  Steps probe(const Call& call);
  void give_up(const std::string& why);
  [[nodiscard]] std::vector<Delivery::Block> blocks_of(const Call& call) const;
  Steps collect(const Call& call, const std::vector<Delivery::Block>& blocks);
  Steps spread(const Call& call, std::vector<Delivery::Block> blocks);

  Path& unicast_;
  Channels& channels_;
  const Roster& roster_;
  const Health& health_;
  const Network* network_;
  const Settings& settings_;
  Counters& counters_;
  Topology topology_;
  bool enabled_;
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
  std::optional<Relay> relay_;
  std::optional<Delivery> delivery_;
};

}  // namespace unisono::impl
