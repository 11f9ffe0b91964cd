// How every connection begins. The listener sends a challenge; the dialer answers with who it is and a proof that it
// holds the secret; the listener replies with its verdict and its own proof. The secret itself never travels.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "base/keyed_hash.h"
#include "os/socket.h"

namespace unisono::impl {

// Changes with anything that ranks exchange, in shared memory or on the wire. Differs by byte order as well.
inline constexpr uint64_t kProtocol = 0x756e69736f6e'0001;

enum class Purpose : uint32_t { meeting, control, collectives, messages };

struct Greeting {
  Purpose purpose;
  int32_t from;
  int32_t to;
  int32_t rank_count;
};

struct Guest {
  Greeting greeting;
  Socket socket;
};

// A listener that lets in only holders of the secret. Strangers cost it a bounded number of descriptors and bytes.
class Gate {
 public:
  static constexpr size_t kMostWaiting = 64;

  Gate(const Address& address, const Secret& secret, int own_rank);
  [[nodiscard]] Address address() const { return listener_.own_address(); }

  void add_interests(std::vector<pollfd>& interests) const;
  // Does what can be done without waiting.
  std::vector<Guest> admit();

 private:
  struct Visitor {
    Socket socket;
    uint64_t challenge;
    std::string received;
    bool finished = false;
  };

  std::optional<Guest> examine(Visitor& visitor) const;

  Socket listener_;
  Secret secret_;
  int own_rank_;
  std::deque<Visitor> visitors_;
};

// One attempt to get through a Gate.
class Dial {
 public:
  enum class State { pending, connected, unreachable, refused };

  Dial(const Address& address, const Secret& secret, const Greeting& greeting);

  // Does what can be done without waiting. `unreachable` is worth another attempt; `refused` is not.
  State advance();
  [[nodiscard]] pollfd interest() const { return socket_.interest(); }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool accepted() const { return socket_.established(); }
  // From here on the listener may let this caller in at any moment, and would take a hang-up for its death. So only a
  // caller that gives up for good may drop the attempt.
  [[nodiscard]] bool answered() const { return expected_proof_.has_value(); }
  [[nodiscard]] bool nobody_listens() const { return socket_.error() == ECONNREFUSED; }
  // As a Gate does when it needs the room.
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
