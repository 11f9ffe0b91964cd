#pragma once

#include <map>
#include <mutex>
#include <set>

#include "transport/channel.h"
#include "transport/handshake.h"

namespace unisono::impl {

// Makes a rank's TCP connections when they are first needed. It works on the control thread, so a peer can connect
// while this rank computes.
//
// Either rank may need a channel first, but there must be only one. So the higher rank's connection always carries the
// data, and the lower rank's only asks for it.
class Switchboard {
 public:
  using Directory = std::function<std::vector<Address>(int rank)>;

  // For a machine that has taken the connection, in the first round of attempts.
  static constexpr Seconds kTimeToChallenge = 10s;

  // How the attempts to reach a rank stand.
  struct Attempt {
    bool refused = false;   // Nobody listens for it any more.
    bool accepted = false;  // Its machine takes the connection, but the rank does not answer.
    std::string problems;
  };

  Switchboard(const Address& address, const Secret& secret, int rank, int size);
  [[nodiscard]] uint16_t port() const { return gate_.address().port(); }
  // Before the first call to serve().
  void set_directory(Directory directory) { directory_ = std::move(directory); }

  // For any thread:
  void dial(int peer, Purpose purpose);
  // Empty until the connection is made. Each can be taken once.
  Socket take(int peer, Lane lane);
  [[nodiscard]] Attempt attempt(int peer) const;
  void wake() const { alarm_.ring(); }

  // Waits up to `timeout` for its own descriptors or for `others`, and does what is due. Returns new control
  // connections.
  std::vector<std::pair<int, Socket>> serve(std::vector<pollfd> others, Seconds timeout);

 private:
  using Key = std::pair<int, Purpose>;

  struct Dialing {
    std::vector<Address> addresses;
    size_t turn = 0;
    size_t refusals = 0;
    std::optional<Dial> dial;
    Stopwatch since;
  };

  // Returns the socket once it is connected.
  Socket advance(const Key& key, Dialing& dialing);
  void start_dialing(const Key& key);

  Gate gate_;
  Secret secret_;
  int rank_;
  int size_;
  Directory directory_;
  Alarm alarm_;

  mutable std::mutex mutex_;
  std::set<Key> begun_;
  std::map<Key, Dialing> dialing_;
  std::map<Key, Socket> ready_;
  std::map<int, Attempt> attempts_;
  std::map<int, Address> proven_;
};

constexpr Purpose purpose_of(Lane lane) { return lane == Lane::collectives ? Purpose::collectives : Purpose::messages; }

}  // namespace unisono::impl
