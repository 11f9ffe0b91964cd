// How every connection begins. The listener sends a challenge; the caller answers with who it is and a proof that it
// holds the secret; the listener replies with its verdict and its own proof. The secret itself never travels.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/keyed_hash.h"
#include "os/socket.h"

namespace unisono::impl {

// Changes with anything that ranks exchange, in shared memory or on the wire. Differs by byte order as well.
inline constexpr uint64_t kProtocol = 0x756e69736f6e'0002;

enum class Purpose : uint32_t { bootstrap, control, data, join };

struct Greeting {
  Purpose purpose;
  int32_t rank_count;  // In set-up.
  int64_t from;        // Ranks in set-up, and afterwards peers' identities.
  int64_t to;
};

struct Admitted {
  Greeting greeting;
  Socket socket;
};

// A listener that lets in only holders of the secret. Strangers cost it a bounded number of descriptors and bytes.
class Listener {
 public:
  static constexpr size_t kMostWaiting = 64;

  Listener(const Address& address, const Secret& secret, int64_t identity);
  [[nodiscard]] Address address() const { return socket_.own_address(); }

  void add_interests(std::vector<pollfd>& interests) const;
  // Does what can be done without waiting.
  std::vector<Admitted> admit();
  // Why the latest admit() could take no new connection: the process has run out of descriptors.
  [[nodiscard]] const std::optional<Error>& obstacle() const { return obstacle_; }

 private:
  struct Visitor {
    Socket socket;
    uint64_t challenge;
    std::string received;
    bool finished = false;
  };

  std::optional<Admitted> examine(Visitor& visitor) const;

  Socket socket_;
  Secret secret_;
  int64_t identity_;
  std::deque<Visitor> visitors_;
  std::optional<Error> obstacle_;
};

// One attempt to get through a Listener.
class Connector {
 public:
  enum class State { pending, connected, unreachable, refused };

  Connector(const Address& address, const Secret& secret, const Greeting& greeting);

  // Does what can be done without waiting. `unreachable` is worth another attempt; `refused` is not.
  State advance();
  [[nodiscard]] pollfd interest() const { return socket_.interest(); }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool accepted() const { return socket_.established(); }
  // From here on the listener may let this caller in at any moment, and would take a hang-up for its death. So only a
  // caller that gives up for good may drop the attempt.
  [[nodiscard]] bool answered() const { return expected_proof_.has_value(); }
  [[nodiscard]] bool nobody_listens() const { return socket_.error() == ECONNREFUSED; }
  // As a Listener does when it needs the room.
  [[nodiscard]] bool listener_hung_up() const;
  Socket take_socket() { return std::move(socket_); }

 private:
  State give_up(State state, std::string problem);

  Socket socket_;
  Secret secret_;
  Greeting greeting_;
  std::optional<uint64_t> expected_proof_;
  std::string received_;
  std::string problem_ = "no answer";
};

}  // namespace unisono::impl
