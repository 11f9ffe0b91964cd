// Every rank gets every round, which is n times n messages in all. In a large job the ranks therefore pass the
// rounds on to each other down a tree, and the server sends only to a few.
#pragma once

#include <span>

#include "os/patience.h"
#include "transport/handshake.h"
#include "transport/message_stream.h"

namespace unisono::impl {

inline constexpr int kMostRanksWithoutTree = 32;

// No port: the rank reached the server locally, and so knows no address of its own that others reach.
struct TreeAddress {
  IpAddress ip;
  uint16_t port;
};

struct TreePosition {
  int32_t parent = -1;  // Or else the server.
  TreeAddress parent_address{};
  int32_t children = 0;
};

// Both are by rank.
std::vector<TreePosition> arrange_tree(std::span<const TreeAddress> addresses);

class BootstrapTree {
 public:
  BootstrapTree(MessageStream& server, const Secret& secret, int rank, int size, const Patience& patience);

  [[nodiscard]] TreeAddress address() const;
  void link(const TreePosition& position);
  // Takes the server's reply, which is only a go-ahead if the round comes from a parent. Returns the round.
  std::string pass_on(std::string reply);

 private:
  [[nodiscard]] Connector dial_parent(const Address& address) const;
  void call_parent(Connector& connector, const Address& address);
  void admit_children(Listener& listener);
  // Throws once the timeout has passed.
  void wait(std::vector<pollfd> interests, const Stopwatch& stopwatch) const;

  MessageStream& server_;
  Secret secret_;
  int rank_;
  int size_;
  Patience patience_;
  std::optional<Listener> listener_;
  int parent_rank_ = -1;
  int redials_left_ = 100;
  std::optional<MessageStream> parent_;
  std::vector<MessageStream> children_;
};

}  // namespace unisono::impl
