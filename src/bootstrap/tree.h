#pragma once

#include "bootstrap/protocol.h"
#include "os/patience.h"
#include "transport/dialer.h"
#include "transport/message_stream.h"

namespace unisono::impl {

// One rank's connections in set-up: up to the server or to a parent, and down to its children, if it gets any. Any
// failure goes up to the server, whose verdict comes down to all.
class TreeNode {
 public:
  struct Identity {
    int rank;
    int size;
    Secret secret;
    SetUpRules rules;
  };

  TreeNode(Socket server, Identity identity, const Patience& patience);

  // Returns a message that begins with Downward::round or Downward::bygone.
  std::string trade(std::string_view mine);

 private:
  struct Child {
    int rank;
    MessageStream stream;
  };

  std::optional<std::string> advance();
  void take_position(const TreePosition& position);
  void admit_children(Listener& listener);
  void call_parent(Dialer& dialer);
  void hear_children();
  void pass_down(std::string_view message, const Stopwatch& stopwatch);
  void report(const Error& error);
  void wait() const;

  MessageStream up_;
  int above_ = 0;  // The rank at its other end.
  Identity own_;
  Patience patience_;
  TreePosition position_;
  std::optional<Listener> listener_;
  std::optional<Dialer> dialer_;
  Stopwatch dialing_;
  std::vector<Child> children_;
};

}  // namespace unisono::impl
