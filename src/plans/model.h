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
  bool offers_boards = true;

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
  struct Terms {
    bool has_boards;  // And some plan of the collective uses them.
    bool widens;      // Partial results are twice as long as the elements.
  };

  Load(const PlannedAlgorithm& algorithm, Collective collective, const Domains& domains, Terms terms);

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
  };

  // By round, the pieces that a host receives and sends.
  using LinkUse = std::map<int, std::array<size_t, 2>>;

  [[nodiscard]] Seconds time(const Work& work, size_t piece, const Machine& machine) const;
  void add_rank(const PlannedAlgorithm& algorithm, const Team& team, LinkUse& link_by_round);
  void add_host(const PlannedAlgorithm& algorithm, const Domains& domains, int host);

  bool has_data_;
  Terms terms_;
  bool has_board_rounds_ = false;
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
  // Whether plans use them. One host has paths of its own, and the pieces for a far link would not fit.
  [[nodiscard]] bool has_boards() const {
    return machine_.offers_boards && domains_.has_two_levels() && !machine_.is_far();
  }
  const PlannedAlgorithm& choose(Collective collective, size_t bytes, bool widens = false) const;
  const Load& load_of(const PlannedAlgorithm& algorithm, Collective collective, bool widens = false) const;

 private:
  Domains domains_;
  Machine machine_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<std::pair<const PlannedAlgorithm*, bool>, Load> loads_;
  mutable std::map<std::tuple<Collective, size_t, bool>, const PlannedAlgorithm*> choices_;  // By the size's bit width.
};

}  // namespace unisono::impl
