#include "transport/dialer.h"

namespace unisono::impl {

Socket Dialer::advance() {
  for (;;) {
    const size_t round = turn_ / addresses_.size();
    if (!connector_) {
      if (is_refused() || (round != 0 && since_.elapsed() < std::min<Seconds>(round * 10ms, 1s))) return {};
      connector_.emplace(address(), secret_, greeting_);
      since_ = {};
    }
    const Connector::State state = connector_->advance();
    if (state == Connector::State::connected) return connector_->take_socket();
    const Seconds patience = (is_accepted() ? kTimeToChallenge : 500ms) * (round + 1);
    // Once it has answered, the listener may have let it in, and would take a hang-up for this process's death.
    if (state == Connector::State::pending && (connector_->answered() || since_.elapsed() < patience)) return {};
    if (round == 0) problems_ += fmt::format("\n  {}: {}", address().to_string(), connector_->problem());
    refusals_ = state == Connector::State::refused || connector_->nobody_listens() ? refusals_ + 1 : 0;
    ++turn_;
    connector_.reset();
    since_ = {};
  }
}

}  // namespace unisono::impl
