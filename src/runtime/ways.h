#pragma once

#include "transport/contact.h"
#include "transport/handshake.h"

namespace unisono::impl {

// How to reach a process over the network. The ranks of a job learn each other's in set-up.
struct PeerCard {
  int64_t identity = 0;
  Secret key{};  // Its listener's.
  Contact contact;
  uint32_t has_links = 0;  // Each address is that of an interface in UNISONO_INTERFACE.
  float link_rate = 0;     // Of its host, in bytes per second, if that is known.
  double round_trip = 0;   // Seconds to where the ranks met.
};

// This process's end of a network.
struct Station {
  std::vector<Interface> interfaces;
  NetworkRules rules;
  PeerCard card;
  int busy_lines = 0;  // At the last check. See Widening.
};

// What is known of the ways to a peer.
struct Ways {
  struct Way {
    Address to;
    std::optional<IpAddress> from;
  };

  [[nodiscard]] bool are_known() const { return card.contact.port != 0; }
  void learn(const PeerCard& peer, const Station& own);
  // The peer has dialed from there, so that address is likely to reach it, if it is one of its own.
  void note_caller(const IpAddress& ip, const Station& own);

  PeerCard card;           // Only the identity, if it has connected before its card came.
  std::vector<Way> links;  // In the same order at both ends. Empty unless there are several.
  std::optional<Address> proven;
  std::optional<IpAddress> caller;
  std::string problems;  // A line for each address that has been tried in vain.
};

}  // namespace unisono::impl
