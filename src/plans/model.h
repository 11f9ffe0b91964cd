// Predicts a plan's time from latency and bandwidth, and chooses algorithms by it.
#pragma once

#include <map>
#include <mutex>

#include "base/time.h"
#include "plans/catalog.h"

namespace unisono::impl {

// All ranks must choose alike, so they go by the same figures: these, unless they have agreed on others.
struct Machine {
  Seconds latency = 25us;     // One way between hosts.
  double link_rate = 1.25e9;  // Bytes per second into, and out of, each host.
  Seconds local_latency = 500ns;
  double copy_rate = 8e9;  // Bytes per second that one rank sends or receives.

  // Below this, a measured latency is mostly noise, and the choice of algorithm must not follow that.
  [[nodiscard]] bool is_far() const { return latency >= 1ms; }
  // Each tick of a plan waits for the latency, and so must carry many times what the link does meanwhile.
  [[nodiscard]] size_t bytes_per_tick() const {
    return is_far() ? std::bit_floor(size_t(std::min(16 * link_rate * latency.count(), 32.0 * kMiB))) : 0;
  }
};

// What an algorithm asks of the busiest host and rank. It does not depend on the size of the message.
class Load {
 public:
  Load(const PlannedAlgorithm& algorithm, Collective collective, const Domains& domains);

  // `bytes` as from message_bytes.
  [[nodiscard]] Seconds predict(size_t bytes, const Machine& machine) const;
  // The most ranks on other hosts that one rank talks to.
  [[nodiscard]] int connections() const { return connections_; }

 private:
  // Pieces of blocks through a host's link and through a rank, and the peers on other hosts that a rank serves.
  struct Work {
    int on_link = 0;
    int by_rank = 0;
    int far_peers = 0;
    bool is_far = false;

    void include(const Work& other);
    [[nodiscard]] Seconds time(size_t piece, const Machine& machine) const;
  };

  // By round, the pieces that a host receives and sends.
  using LinkUse = std::map<int, std::array<size_t, 2>>;

  void add_rank(const PlannedAlgorithm& algorithm, const Team& team, LinkUse& link_by_round);
  void add_host(const PlannedAlgorithm& algorithm, const Domains& domains, int host);

  bool has_data_;
  int blocks_ = 1;
  int hops_ = 0;
  int connections_ = 0;
  std::map<int, Work> rounds_;
  Work all_rounds_;
};

// It remembers what it has worked out. Any thread may use it.
class Chooser {
 public:
  explicit Chooser(Domains domains, const Machine& machine = {}) : domains_(std::move(domains)), machine_(machine) {}

  [[nodiscard]] const Domains& domains() const { return domains_; }
  [[nodiscard]] const Machine& machine() const { return machine_; }
  const PlannedAlgorithm& choose(Collective collective, size_t bytes) const;
  const Load& load_of(const PlannedAlgorithm& algorithm, Collective collective) const;

 private:
  Domains domains_;
  Machine machine_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<const PlannedAlgorithm*, Load> loads_;
  mutable std::map<std::pair<Collective, size_t>, const PlannedAlgorithm*> choices_;  // By the size's bit width.
};

}  // namespace unisono::impl
