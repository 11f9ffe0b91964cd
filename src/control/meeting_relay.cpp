#include "control/meeting_relay.h"

#include <algorithm>

#include "control/exchange.h"

namespace unisono::impl {

std::vector<RelayOrders> arrange_relays(std::span<const RelayOffer> offers) {
  constexpr size_t kFanOut = 8;
  std::vector<RelayOrders> orders(offers.size());
  std::vector<int> tree;
  for (int rank = 0; rank < int(offers.size()); ++rank) {
    if (offers[rank].port == 0) continue;
    if (tree.size() >= kFanOut) {
      const int parent = tree[tree.size() / kFanOut - 1];
      orders[rank] = {parent, offers[parent]};
      ++orders[parent].children;
    }
    tree.push_back(rank);
  }
  return orders;
}

MeetingRelay::MeetingRelay(MessageStream& server, const Secret& secret, int rank, int size, Seconds timeout)
    : server_(server), secret_(secret), rank_(rank), size_(size), timeout_(timeout) {
  const Address own = server.socket().own_address();
  if (!own.stays_on_host()) gate_.emplace(Address(ip_of(own.get()), 0), secret, rank);
}

RelayOffer MeetingRelay::offer() const {
  return gate_ ? RelayOffer{ip_of(gate_->address().get()), gate_->address().port()} : RelayOffer{};
}

void MeetingRelay::wait(std::vector<pollfd> interests, const Stopwatch& stopwatch) const {
  if (stopwatch.elapsed() >= timeout_) {
    fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for the ranks next to rank {}", stopwatch.elapsed().count(),
         rank_);
  }
  wait_for_any(interests, 50ms);
}

Dial MeetingRelay::dial_parent(const Address& address) const {
  return {address, secret_, Greeting{Purpose::meeting, rank_, parent_rank_, size_}};
}

void MeetingRelay::call_parent(Dial& dial, const Address& address) {
  const Dial::State state = dial.advance();
  if (state == Dial::State::connected) {
    parent_.emplace(dial.take_socket(), longest_round(size_));
  } else if (state == Dial::State::unreachable && dial.listener_hung_up() && redials_left_-- > 0) {
    dial = dial_parent(address);
  } else if (state != Dial::State::pending) {
    fail(UNISONO_RANK_LOST, "cannot connect to rank {} at {} during set-up: {}", parent_rank_, address.to_string(),
         dial.problem());
  }
}

void MeetingRelay::link(const RelayOrders& orders) {
  parent_rank_ = orders.parent;
  const Address parent(orders.parent_offer.ip, orders.parent_offer.port);
  std::optional<Dial> dial;
  if (orders.parent >= 0) dial = dial_parent(parent);
  for (const Stopwatch stopwatch;;) {
    // No round can be complete before this rank is linked, so the server has only a failure to tell.
    if (const std::optional<std::string> failure = server_.receive()) unpack_round(*failure, 0);
    if (server_.closed()) fail(UNISONO_RANK_LOST, "rank 0 died or gave up during set-up");
    for (Guest& guest : gate_ ? gate_->admit() : std::vector<Guest>())
      children_.emplace_back(std::move(guest.socket), 0);
    if (dial && !parent_) call_parent(*dial, parent);
    if (std::ssize(children_) >= orders.children && (!dial || parent_)) break;
    std::vector interests{server_.interest()};
    if (gate_) gate_->add_interests(interests);
    if (dial && !parent_) interests.push_back(dial->interest());
    wait(std::move(interests), stopwatch);
  }
  gate_.reset();
}

std::string MeetingRelay::pass_on(std::string reply) {
  unpack_round(reply, 0);
  const Stopwatch stopwatch;
  std::optional<std::string> round = parent_ ? parent_->receive() : std::move(reply);
  for (; !round; round = parent_->receive()) {
    if (parent_->closed()) fail(UNISONO_RANK_LOST, "rank {} died or gave up during set-up", parent_rank_);
    wait({parent_->interest()}, stopwatch);
  }
  const MessageStream::Framed framed = children_.empty() ? nullptr : MessageStream::frame(*round);
  for (MessageStream& child : children_) child.send(framed);
  for (MessageStream& child : children_) {
    while (!child.flush() && !child.closed()) wait({child.interest()}, stopwatch);
  }
  return std::move(*round);
}

}  // namespace unisono::impl
