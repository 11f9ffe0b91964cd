// Every rank gets every round, which is n times n messages in all. In a large meeting the ranks therefore pass the
// rounds on to each other down a tree, and the server sends only to a few.
#pragma once

#include <span>

#include "transport/handshake.h"
#include "transport/message_stream.h"

namespace unisono::impl {

inline constexpr int kMostRanksWithoutRelay = 32;

// No port: the rank reached the server locally, and so knows no address of its own that others reach.
struct RelayOffer {
  IpAddress ip;
  uint16_t port;
};

struct RelayOrders {
  int32_t parent = -1;  // Or else the server.
  RelayOffer parent_offer{};
  int32_t children = 0;
};

// Both are by rank.
std::vector<RelayOrders> arrange_relays(std::span<const RelayOffer> offers);

class MeetingRelay {
 public:
  MeetingRelay(MessageStream& server, const Secret& secret, int rank, int size, Seconds timeout);

  [[nodiscard]] RelayOffer offer() const;
  void link(const RelayOrders& orders);
  // Takes the server's reply, which is only a go-ahead if the round comes from a parent. Returns the round.
  std::string pass_on(std::string reply);

 private:
  [[nodiscard]] Dial dial_parent(const Address& address) const;
  void call_parent(Dial& dial, const Address& address);
  // Throws once the timeout has passed.
  void wait(std::vector<pollfd> interests, const Stopwatch& stopwatch) const;

  MessageStream& server_;
  Secret secret_;
  int rank_;
  int size_;
  Seconds timeout_;
  std::optional<Gate> gate_;
  int parent_rank_ = -1;
  int redials_left_ = 100;
  std::optional<MessageStream> parent_;
  std::vector<MessageStream> children_;
};

}  // namespace unisono::impl
