#include "bootstrap/tree.h"

namespace unisono::impl {
namespace {

// The server knows who is missing, so its timeout should come first.
constexpr Seconds kServerGrace = 2s;

}  // namespace

TreeNode::TreeNode(Socket server, Identity identity, const Patience& patience)
    : up_(std::move(server), longest_round(identity.size) + sizeof(TreePosition)),
      own_(std::move(identity)),
      patience_(patience) {}

std::string TreeNode::trade(std::string_view mine) {
  up_.send(pack(Upward::contribution, int32_t{own_.rank}).append(mine));
  for (const Stopwatch stopwatch;; wait()) {
    if (std::optional<std::string> reply = advance()) {
      pass_down(*reply, stopwatch);
      return std::move(*reply);
    }
    std::optional<Error> error;
    if (stopwatch.elapsed() >= patience_.timeout + kServerGrace)
      error.emplace(UNISONO_TIMED_OUT, fmt::format("rank {} stopped answering during set-up", above_));
    if (up_.is_exhausted())
      error.emplace(UNISONO_RANK_LOST, fmt::format("rank {} died or gave up during set-up", above_));
    if (!error) continue;
    pass_down(pack(Downward::round) + pack_failed_round(*error), stopwatch);
    throw Error(*error);
  }
}

std::optional<std::string> TreeNode::advance() {
  try {
    if (dialer_) call_parent(*dialer_);
    up_.flush();
    while (std::optional<std::string> message = up_.receive()) {
      Reader reader(*message);
      if (reader.take<Downward>() != Downward::position) return message;
      take_position(reader.take<TreePosition>());
    }
    if (listener_) admit_children(*listener_);
    hear_children();
  } catch (const Error& error) {
    listener_.reset();
    dialer_.reset();
    report({error.status(), fmt::format("rank {} failed during set-up: {}", own_.rank, error.what())});
  }
  return std::nullopt;
}

void TreeNode::take_position(const TreePosition& position) {
  position_ = position;
  if (position.children > 0) {
    const auto listen = [&](std::span<const Address> addresses) {
      return listener_.emplace(addresses, own_.secret, own_.rank, own_.rules.network).address().port();
    };
    const Doorway doorway =
        position.is_local != 0 ? Doorway::local() : Doorway::on_network(own_.rules.interfaces, listen);
    if (doorway.is_local()) listen(doorway.addresses());
    up_.send(pack(Upward::doorway, doorway));
  }
  if (position.parent < 0) return;
  const std::vector<Address> addresses = position.parent_doorway.addresses();
  if (addresses.empty()) fail(UNISONO_INVALID_SETTING, "rank 0 listens only for its own host, and this is another");
  dialing_ = {};
  call_parent(dialer_.emplace(addresses, own_.secret,
                              Greeting{Purpose::bootstrap, own_.size, own_.rank, position.parent}, own_.rules.network));
}

// The server watches over this rank until the parent does.
void TreeNode::call_parent(Dialer& dialer) {
  if (!up_.flush()) return;
  if (Socket socket = dialer.advance()) {
    up_.send(pack(Upward::linked));
    up_ = MessageStream(std::move(socket), longest_round(own_.size));
    above_ = position_.parent;
    dialer_.reset();
  } else if (dialer.seems_deserted() ||
             (dialing_.elapsed() >= warning_delay(patience_.timeout) && !dialer.is_accepted())) {
    fail(dialer.is_refused() ? UNISONO_RANK_LOST : UNISONO_TIMED_OUT,
         "cannot connect to rank {}{}\nIf it lives, check firewalls, and name the right network in UNISONO_INTERFACE.",
         position_.parent, dialer.problems());
  }
}

void TreeNode::admit_children(Listener& listener) {
  for (Admitted& caller : listener.admit())
    children_.push_back({int(caller.greeting.from), {std::move(caller.socket), kLongestUpward}});
  if (const std::optional<Error>& obstacle = listener.obstacle()) throw Error(*obstacle);
  if (std::ssize(children_) >= position_.children) listener_.reset();
}

void TreeNode::hear_children() {
  for (Child& child : children_) {
    while (const std::optional<std::string> message = child.stream.receive()) up_.send(*message);
    if (child.stream.closed()) report({UNISONO_RANK_LOST, fmt::format("rank {} died during set-up", child.rank)});
  }
  std::erase_if(children_, [](const Child& child) { return child.stream.closed(); });
}

void TreeNode::report(const Error& error) {
  up_.send((pack(Upward::failure) + pack_error(error)).substr(0, kLongestUpward));
}

// This may be the last round, after which nobody here would send the rest.
void TreeNode::pass_down(std::string_view message, const Stopwatch& stopwatch) {
  if (children_.empty()) return;
  const MessageStream::Framed framed = MessageStream::frame(message);
  for (Child& child : children_) child.stream.send(framed);
  for (;;) {
    std::vector<pollfd> interests;
    for (Child& child : children_) {
      if (!child.stream.flush()) interests.push_back({child.stream.interest().fd, POLLOUT, 0});
    }
    if (interests.empty() || stopwatch.elapsed() >= patience_.timeout + kServerGrace) return;
    patience_.pause(interests);
  }
}

void TreeNode::wait() const {
  std::vector interests{up_.interest()};
  for (const Child& child : children_) interests.push_back(child.stream.interest());
  if (listener_) listener_->add_interests(interests);
  if (const std::optional<pollfd> interest = dialer_ ? dialer_->interest() : std::nullopt)
    interests.push_back(*interest);
  patience_.pause(interests, dialer_ ? Dialer::kLongestPause : kLongestBlindWait);
}

}  // namespace unisono::impl
