// How every connection begins. The listener sends a challenge; the caller answers with who it is and a proof that it
// holds the secret; the listener replies with its verdict and its own proof. The secret itself never travels.
// With encryption all that comes after TLS's handshake, whose key is derived from the same secret.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/keyed_hash.h"
#include "base/settings.h"
#include "os/silence.h"

namespace unisono::impl {

// Changes with anything that ranks exchange, in shared memory or on the wire. Differs by byte order as well.
inline constexpr uint64_t kProtocol = 0x756e69736f6e'0003;

enum class Purpose : uint32_t { bootstrap, control, data, join };

struct Greeting {
  Purpose purpose;
  int32_t rank_count;  // In set-up. Afterwards a StrandName.
  int64_t from;        // Ranks in set-up, and afterwards peers' identities.
  int64_t to;
};

// What a site asks of all connections that may leave a host.
struct NetworkRules {
  // From the environment, which only a caller's thread may read.
  static NetworkRules of_process();

  bool encrypt = false;
  PortRange ports;
};

struct Admitted {
  Greeting greeting;
  Socket socket;
};

// A listener that lets in only holders of the secret. Strangers cost it a bounded number of descriptors and bytes.
class Listener {
 public:
  static constexpr size_t kMostWaiting = 64;

  // It listens on the same port at all `addresses`. If they name none, it chooses one that the rules allow.
  Listener(std::span<const Address> addresses, const Secret& secret, int64_t identity, const NetworkRules& rules);
  Listener(const Address& address, const Secret& secret, int64_t identity,
           const NetworkRules& rules = NetworkRules::of_process())
      : Listener({&address, 1}, secret, identity, rules) {}
  [[nodiscard]] Address address() const { return sockets_.front().own_address(); }

  void add_interests(std::vector<pollfd>& interests) const;
  // Does what can be done without waiting.
  std::vector<Admitted> admit();
  // New callers are left waiting in the system, and wake no descriptor. The next admit() should come soon.
  [[nodiscard]] bool is_full() const;
  // Why the latest admit() could take no new connection: the process has run out of descriptors.
  [[nodiscard]] const std::optional<Error>& obstacle() const { return obstacle_; }

 private:
  struct Visitor {
    Socket socket;
    uint64_t challenge;
    std::string received;
    Stopwatch age;
    bool is_challenged = false;
    bool finished = false;
  };

  std::optional<Admitted> examine(Visitor& visitor) const;
  void take_visitors(const Socket& socket);

  std::vector<Socket> sockets_;
  bool encrypts_;
  size_t most_waiting_;
  Secret secret_;
  int64_t identity_;
  std::deque<Visitor> visitors_;
  std::optional<Error> obstacle_;
};

// One attempt to get through a Listener.
class Connector {
 public:
  enum class State { pending, connected, unreachable, refused };

  Connector(const Address& address, const Secret& secret, const Greeting& greeting,
            const NetworkRules& rules = NetworkRules::of_process(),
            const std::optional<IpAddress>& from = std::nullopt);

  // Does what can be done without waiting. `unreachable` is worth another attempt; `refused` is not.
  State advance();
  [[nodiscard]] pollfd interest() const { return socket_.interest(); }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool accepted() const { return socket_.established() && !silence_; }
  // From here on the listener may let this caller in at any moment, and would take a hang-up for its death. So only a
  // caller that gives up for good may drop the attempt.
  [[nodiscard]] bool answered() const { return expected_proof_.has_value(); }
  [[nodiscard]] bool nobody_listens() const { return socket_.error() == ECONNREFUSED; }
  // As a Listener does when it needs the room.
  [[nodiscard]] bool listener_hung_up() const;
  Socket take_socket() { return std::move(socket_); }

 private:
  State give_up(State state, std::string problem);
  State answer_challenge();
  State look_for_end();

  Socket socket_;
  Secret secret_;
  Greeting greeting_;
  bool is_announced_ = false;
  Silence silence_;
  std::optional<uint64_t> expected_proof_;
  std::string received_;
  std::string problem_ = "no answer";
};

}  // namespace unisono::impl
