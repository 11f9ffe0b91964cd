#include "runtime/attempt.h"

#include <fmt/core.h>

namespace unisono::impl {
namespace {

constexpr Seconds kTimeToAccept = 750ms;

}  // namespace

// A process that is dying may still take a connection, so the next try comes at once.
Seconds Attempt::pause() const { return failures_ < 2 ? 0s : std::min<Seconds>(failures_ * failures_ * 1ms, 250ms); }

Socket Attempt::search(Ways& ways, const Station& own) {
  if (!dialer_) {
    if (since_.elapsed() < pause()) return {};
    dialer_.emplace(ways.card.contact.addresses(own.interfaces), ways.card.key, greeting_, own.rules);
    since_ = {};
  }
  Socket socket = dialer_->advance();
  if (socket) ways.proven = dialer_->address();
  if (dialer_->problems().size() >= ways.problems.size()) ways.problems = dialer_->problems();
  is_refused_ = dialer_->is_refused();
  const bool is_stale =
      since_.elapsed() >= kTimeToAccept + 100ms * ways.card.contact.count && !is_accepted() && may_be_dropped();
  if (is_refused_ || is_stale) {
    dialer_.reset();
    since_ = {};
    failures_ += int(is_refused_ && failures_ < 100);
  }
  return socket;
}

Socket Attempt::call(const Ways::Way& way, Ways& ways, const Station& own) {
  if (!connector_) {
    if (since_.elapsed() < pause()) return {};
    connector_.emplace(way.to, ways.card.key, greeting_, own.rules, way.from);
    since_ = {};
  }
  const Connector::State state = connector_->advance();
  if (state == Connector::State::connected) return connector_->take_socket();
  const bool has_failed = state != Connector::State::pending;
  if (!has_failed && (since_.elapsed() < kTimeToAccept || is_accepted() || !may_be_dropped())) return {};
  // One damaged handshake must not pass for another process on the peer's port.
  const bool is_turned_away = state == Connector::State::refused;
  is_refused_ = connector_->nobody_listens() || (is_turned_away && was_turned_away_);
  was_turned_away_ = is_turned_away;
  const std::string start = fmt::format("\n  {}: ", way.to.to_string());
  if (ways.problems.find(start) == std::string::npos) ways.problems += start + connector_->problem();
  failures_ = has_failed ? std::min(failures_ + 1, 100) : 0;
  connector_.reset();
  since_ = {};
  return {};
}

Socket Attempt::advance(Ways& ways, const Station& own) { return way_ ? call(*way_, ways, own) : search(ways, own); }

void Attempt::prepare(std::vector<pollfd>& interests, Seconds& timeout) const {
  if (connector_) return interests.push_back(connector_->interest());
  if (!dialer_) return void(timeout = std::min(timeout, std::max<Seconds>(pause() - since_.elapsed(), 200us)));
  if (const std::optional<pollfd> interest = dialer_->interest()) interests.push_back(*interest);
}

bool Attempt::is_accepted() const {
  return (connector_ && connector_->accepted()) || (dialer_ && dialer_->is_accepted());
}

bool Attempt::is_in_vain() const {
  return is_refused_ || (!is_accepted() && (failures_ > 1 || age_.elapsed() >= 250ms));
}

bool Attempt::may_be_dropped() const {
  return (!connector_ || !connector_->answered()) && (!dialer_ || dialer_->may_be_dropped());
}

}  // namespace unisono::impl
