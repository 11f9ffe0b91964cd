#pragma once

#include "control/network.h"

namespace unisono::impl {

// Finds out how other ranks stand, on this host or another.
class Inquiry {
 public:
  // `network` is null on one host.
  Inquiry(const Health& health, Network* network) : health_(health), network_(network) {}

  [[nodiscard]] Standing ask(int rank, uint64_t call_number) const;

  // Questions to all ranks go only to so many, since each on another host costs a connection.
  [[nodiscard]] bool is_surveyed(int rank) const { return rank < 64 || health_.roster().seat_of(rank) >= 0; }

  // Who called what. It takes up to a few tenths of a second, to hear from all ranks.
  [[nodiscard]] Error explain(const Call& call, const Disagreement& seen) const;

 private:
  const Health& health_;
  Network* network_;
};

}  // namespace unisono::impl
