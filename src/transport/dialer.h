#pragma once

#include "transport/handshake.h"

namespace unisono::impl {

// Makes one connection to a listener that has several addresses. Each gets a head start on the next, so that one which
// is silent delays the others but little. Those that fail are tried again, with more patience.
class Dialer {
 public:
  // For a machine that has taken the connection, at the first try.
  static constexpr Seconds kTimeToChallenge = 10s;
  static constexpr Seconds kLongestPause = 20ms;

  Dialer(const std::vector<Address>& addresses, const Secret& secret, const Greeting& greeting,
         const NetworkRules& rules = NetworkRules::of_process());

  // Does what can be done without waiting. Returns the socket once it is connected. Throws if it cannot get one, and
  // may then be advanced again.
  Socket advance();
  // Of the likeliest attempt. The others need it to be advanced after kLongestPause.
  [[nodiscard]] std::optional<pollfd> interest() const;

  // The address that is being tried, or that has answered.
  [[nodiscard]] const Address& address() const { return candidates_[current_].address; }
  // Nobody listens for this caller at any address.
  [[nodiscard]] bool is_refused() const;
  // Something listens at every address, and does not share the secret.
  [[nodiscard]] bool is_turned_away() const;
  // Some addresses refuse, and the others have been out of reach for a while. That proves nothing.
  [[nodiscard]] bool seems_deserted() const;
  // The machine takes the connection, but the process does not answer.
  [[nodiscard]] bool is_accepted() const;
  [[nodiscard]] bool may_be_dropped() const;
  // A line for each address that was tried.
  [[nodiscard]] std::string problems() const;

 private:
  enum class Failure { none, unreachable, nobody_listens, turned_away };

  struct Candidate {
    [[nodiscard]] bool is_accepted() const { return connector && connector->accepted(); }
    [[nodiscard]] bool refuses() const {
      return (failure == Failure::nobody_listens || failure == Failure::turned_away) && !is_accepted();
    }

    Address address;
    std::optional<Connector> connector;
    Stopwatch since;  // The attempt's start, or its end.
    int failures = 0;
    Failure failure = Failure::none;
    std::string problem;
  };

  Socket advance_attempt(size_t index);
  [[nodiscard]] std::optional<size_t> next_due() const;
  [[nodiscard]] size_t attempts() const;

  std::vector<Candidate> candidates_;
  Secret secret_;
  Greeting greeting_;
  NetworkRules rules_;
  size_t current_ = 0;
  Stopwatch age_;
};

}  // namespace unisono::impl
