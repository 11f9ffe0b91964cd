#pragma once

#include <memory>
#include <vector>

#include "base/settings.h"
#include "base/text.h"
#include "os/cpus.h"
#include "runtime/peer.h"

namespace unisono::impl {

inline constexpr int kMostLocalRanks = 1024;

// What a rank tells the others about its process.
struct MemberCard {
  uint64_t machine;
  uint64_t network;
  uint64_t process;
  int64_t pid;
  FixedText<64> host_name;
  CpuPlace cpus;

  [[nodiscard]] bool shares_network_with(const MemberCard& other) const {
    return machine == other.machine && network == other.network;
  }
};

// A communicator shares these with all that are made from it.
struct Member : MemberCard {
  int liveness_entry = -1;                    // If it is on this host.
  std::shared_ptr<Peer> peer;                 // If it is on another.
  double link_rate = 0;                       // Of its host, in bytes per second, if that is known.
  Seconds round_trip{};                       // To where the ranks met, if that is known.
  mutable bool is_named_unreachable = false;  // For the monitor thread, which warns once for all communicators.
};

// Who is in a communicator, and where. A "host" is a set of ranks that really share memory.
struct Roster {
  int rank = 0;
  int local_rank = 0;
  std::string quoted_name;
  std::vector<std::shared_ptr<const Member>> members;
  std::vector<EndpointId> endpoints;
  std::vector<int> host_of;      // For each rank, the lowest rank of its host.
  std::vector<int> local_ranks;  // The ranks of this host, this one included, ascending.
  Quorum quorum = Quorum::closed;
  bool crowded = false;  // This machine has more ranks than cores for them.

  [[nodiscard]] int size() const { return int(members.size()); }
  [[nodiscard]] int local_size() const { return int(local_ranks.size()); }
  [[nodiscard]] const Member& member(int other) const { return *members[other]; }
  [[nodiscard]] bool on_one_host() const { return local_ranks.size() == members.size(); }
  [[nodiscard]] bool is_in_this_process(int other) const { return member(other).process == member(rank).process; }
  [[nodiscard]] int ranks_in_this_process() const;
  [[nodiscard]] bool in_one_process() const { return ranks_in_this_process() == size(); }
  [[nodiscard]] bool in_one_network() const;
  // A rank's place in `local_ranks`, or -1.
  [[nodiscard]] int local_rank_of(int other) const;

  // "rank 3 (host node7, pid 4211)"
  [[nodiscard]] std::string describe(int other) const;
  // The same facts, as a table's last column.
  [[nodiscard]] std::string whereabouts(int other) const;
  // `call 412 on "world"`
  [[nodiscard]] std::string name_call(uint64_t number) const;
  [[nodiscard]] Error death_of(int other) const;
};

}  // namespace unisono::impl
