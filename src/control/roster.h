#pragma once

#include <memory>
#include <vector>

#include "base/settings.h"
#include "base/text.h"
#include "control/exchange.h"
#include "os/process.h"
#include "os/shared_mapping.h"

namespace unisono::impl {

inline constexpr int kMostNeighbours = 1024;

// What a rank tells the others about itself.
struct Member {
  uint64_t machine;
  uint64_t network;
  uint64_t process;
  uint64_t nonce;
  int64_t pid;
  FixedText<64> host_name;

  [[nodiscard]] bool shares_network_with(const Member& other) const {
    return machine == other.machine && network == other.network;
  }
};

// Who is in a communicator, and where. A "host" is a set of ranks that really share memory.
struct Roster {
  int rank = 0;
  std::vector<Member> members;
  std::vector<int> host_of;     // For each rank, the lowest rank of its host.
  std::vector<int> neighbours;  // The ranks of this host, this one included, ascending.
  bool crowded = false;         // This machine has more ranks than cores for them.

  [[nodiscard]] int size() const { return int(members.size()); }
  [[nodiscard]] bool on_one_host() const { return neighbours.size() == members.size(); }
  [[nodiscard]] bool in_one_process() const;
  // A rank's place in `neighbours`, or -1.
  [[nodiscard]] int seat_of(int other) const;
  // "rank 3 (host node7, pid 4211)"
  [[nodiscard]] std::string describe(int other) const;
  // The same facts, as a table's last column.
  [[nodiscard]] std::string whereabouts(int other) const;
};

struct Assembly {
  Roster roster;
  std::shared_ptr<SharedMapping> memory;  // Zeroed, and mapped by all neighbours.
};

// Collective. Throws unless all ranks give the same `settings`.
void require_agreement(Exchange& exchange, const std::string& settings);

// Collective. `memory_bytes` gives the size of a host's memory from its rank count.
Assembly assemble(Exchange& exchange, const Settings& settings, size_t (*memory_bytes)(int neighbours));

}  // namespace unisono::impl
