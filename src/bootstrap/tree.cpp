#include "bootstrap/tree.h"

#include <algorithm>

#include "bootstrap/exchange.h"

namespace unisono::impl {

std::vector<TreePosition> arrange_tree(std::span<const TreeAddress> addresses) {
  constexpr size_t kFanOut = 8;
  std::vector<TreePosition> position(addresses.size());
  std::vector<int> tree;
  for (int rank = 0; rank < int(addresses.size()); ++rank) {
    if (addresses[rank].port == 0) continue;
    if (tree.size() >= kFanOut) {
      const int parent = tree[tree.size() / kFanOut - 1];
      position[rank] = {parent, addresses[parent]};
      ++position[parent].children;
    }
    tree.push_back(rank);
  }
  return position;
}

BootstrapTree::BootstrapTree(MessageStream& server, const Secret& secret, int rank, int size, const Patience& patience)
    : server_(server), secret_(secret), rank_(rank), size_(size), patience_(patience) {
  const Address own = server.socket().own_address();
  if (!own.stays_on_host()) listener_.emplace(Address(ip_of(own.get()), 0), secret, rank);
}

TreeAddress BootstrapTree::address() const {
  return listener_ ? TreeAddress{ip_of(listener_->address().get()), listener_->address().port()} : TreeAddress{};
}

void BootstrapTree::wait(std::vector<pollfd> interests, const Stopwatch& stopwatch) const {
  if (stopwatch.elapsed() >= patience_.timeout) {
    fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for the ranks next to rank {}", stopwatch.elapsed().count(),
         rank_);
  }
  patience_.pause(interests);
}

Connector BootstrapTree::dial_parent(const Address& address) const {
  return {address, secret_, Greeting{Purpose::bootstrap, size_, rank_, parent_rank_}};
}

void BootstrapTree::call_parent(Connector& connector, const Address& address) {
  const Connector::State state = connector.advance();
  if (state == Connector::State::connected) {
    parent_.emplace(connector.take_socket(), longest_round(size_));
  } else if (state == Connector::State::unreachable && connector.listener_hung_up() && redials_left_-- > 0) {
    connector = dial_parent(address);
  } else if (state != Connector::State::pending) {
    fail(UNISONO_RANK_LOST, "cannot connect to rank {} at {} during set-up: {}", parent_rank_, address.to_string(),
         connector.problem());
  }
}

void BootstrapTree::admit_children(Listener& listener) {
  for (Admitted& caller : listener.admit()) children_.emplace_back(std::move(caller.socket), 0);
  if (const std::optional<Error>& obstacle = listener.obstacle()) throw Error(*obstacle);
}

void BootstrapTree::link(const TreePosition& position) {
  parent_rank_ = position.parent;
  const Address parent(position.parent_address.ip, position.parent_address.port);
  std::optional<Connector> connector;
  if (position.parent >= 0) connector = dial_parent(parent);
  for (const Stopwatch stopwatch;;) {
    // No round can be complete before this rank is linked, so the server has only a failure to tell.
    if (const std::optional<std::string> failure = server_.receive()) unpack_round(*failure, 0);
    if (server_.closed()) fail(UNISONO_RANK_LOST, "rank 0 died or gave up during set-up");
    if (listener_) admit_children(*listener_);
    if (connector && !parent_) call_parent(*connector, parent);
    if (std::ssize(children_) >= position.children && (!connector || parent_)) break;
    std::vector interests{server_.interest()};
    if (listener_) listener_->add_interests(interests);
    if (connector && !parent_) interests.push_back(connector->interest());
    wait(std::move(interests), stopwatch);
  }
  listener_.reset();
}

std::string BootstrapTree::pass_on(std::string reply) {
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
