#pragma once

#include <map>

#include "runtime/endpoint.h"
#include "transport/contact.h"
#include "transport/dialer.h"
#include "transport/message_stream.h"

namespace unisono::impl {

// How to reach a process over the network. The ranks of a job learn each other's in set-up.
struct PeerCard {
  int64_t identity = 0;
  Secret key{};  // Its listener's.
  Contact contact;
};

// Another process, or this one, as all communicators that reach it over the network share it. Only its Network touches
// it, under its lock.
struct Peer {
  enum class State {
    open,
    left,   // It said farewell, or nobody listens for it any more.
    dead,   // Its connections ended in order, and without a farewell.
    reset,  // They broke, which does not prove a death.
  };

  [[nodiscard]] bool has_sockets() const {
    return !control.empty() || !dialers.empty() || (tcp && tcp->is_attached() && !tcp->is_broken());
  }

  PeerCard card;  // Only the identity, if it has connected before its card came.
  std::string ucx_address;
  State state = State::open;

  std::vector<MessageStream> control;  // Two, if both processes dialed.
  std::vector<std::string> unsent_notes;
  bool has_said_farewell = false;

  std::shared_ptr<Connection> tcp;
  std::shared_ptr<Connection> ucx;
  Socket own_end;  // Of a connection to this very process, until the other end is there.

  std::map<Purpose, Dialer> dialers;
  bool has_dialed_control = false;
  bool has_dialed_data = false;
  std::optional<Address> proven_address;
  std::string dial_problems;
};

}  // namespace unisono::impl
