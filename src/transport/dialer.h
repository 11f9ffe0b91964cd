#pragma once

#include "transport/handshake.h"

namespace unisono::impl {

// Makes one connection to a listener that has several addresses. They are tried in turn, each round with more patience.
class Dialer {
 public:
  // For a machine that has taken the connection, in the first round.
  static constexpr Seconds kTimeToChallenge = 10s;

  Dialer(std::vector<Address> addresses, const Secret& secret, const Greeting& greeting)
      : addresses_(std::move(addresses)), secret_(secret), greeting_(greeting) {}

  // Does what can be done without waiting. Returns the socket once it is connected. Throws if it cannot get one, and
  // may then be advanced again.
  Socket advance();
  [[nodiscard]] std::optional<pollfd> interest() const {
    return connector_ ? std::optional(connector_->interest()) : std::nullopt;
  }

  // The address that is being tried, or that has answered.
  [[nodiscard]] const Address& address() const { return addresses_[turn_ % addresses_.size()]; }
  // Nobody listens for this caller at any address.
  [[nodiscard]] bool is_refused() const { return refusals_ >= addresses_.size(); }
  // The machine takes the connection, but the process does not answer.
  [[nodiscard]] bool is_accepted() const { return connector_ && connector_->accepted(); }
  [[nodiscard]] bool may_be_dropped() const { return !connector_ || !connector_->answered(); }
  // A line for each address.
  [[nodiscard]] const std::string& problems() const { return problems_; }

 private:
  std::vector<Address> addresses_;
  Secret secret_;
  Greeting greeting_;
  size_t turn_ = 0;
  size_t refusals_ = 0;
  std::optional<Connector> connector_;
  Stopwatch since_;
  std::string problems_;
};

}  // namespace unisono::impl
