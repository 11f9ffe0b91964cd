#include "transport/switchboard.h"

#include <fmt/core.h>

namespace unisono::impl {

Switchboard::Switchboard(const Address& address, const Secret& secret, int rank, int size)
    : gate_(address, secret, rank), secret_(secret), rank_(rank), size_(size) {}

void Switchboard::dial(int peer, Purpose purpose) {
  const std::scoped_lock lock(mutex_);
  start_dialing({peer, purpose});
}

void Switchboard::start_dialing(const Key& key) {
  if (!begun_.insert(key).second) return;
  const auto proven = proven_.find(key.first);
  dialing_[key].addresses = proven != proven_.end() ? std::vector{proven->second} : directory_(key.first);
  wake();
}

Socket Switchboard::take(int peer, Lane lane) {
  const std::scoped_lock lock(mutex_);
  const auto entry = ready_.extract({peer, purpose_of(lane)});
  return entry ? std::move(entry.mapped()) : Socket();
}

Switchboard::Attempt Switchboard::attempt(int peer) const {
  const std::scoped_lock lock(mutex_);
  const auto found = attempts_.find(peer);
  return found != attempts_.end() ? found->second : Attempt{};
}

// Addresses are tried in turn, each round with more patience. One whose machine has taken the connection is kept.
Socket Switchboard::advance(const Key& key, Dialing& dialing) {
  const size_t count = dialing.addresses.size();
  const Address& address = dialing.addresses[dialing.turn % count];
  const size_t round = dialing.turn / count;
  if (!dialing.dial) {
    if (round != 0 && dialing.since.elapsed() < std::min<Seconds>(round * 10ms, 1s)) return {};
    dialing.dial.emplace(address, secret_, Greeting{key.second, rank_, key.first, size_});
    dialing.since = {};
  }
  const Dial::State state = dialing.dial->advance();
  if (state == Dial::State::connected) {
    proven_[key.first] = address;
    attempts_.erase(key.first);
    return dialing.dial->take_socket();
  }
  Attempt& attempt = attempts_[key.first];
  attempt.accepted = state == Dial::State::pending && dialing.dial->accepted();
  const Seconds patience = (attempt.accepted ? kTimeToChallenge : 500ms) * (round + 1);
  if (state == Dial::State::pending && (dialing.dial->answered() || dialing.since.elapsed() < patience)) return {};
  if (round == 0) attempt.problems += fmt::format("\n  {}: {}", address.to_string(), dialing.dial->problem());
  dialing.refusals = state == Dial::State::refused || dialing.dial->nobody_listens() ? dialing.refusals + 1 : 0;
  attempt.refused |= dialing.refusals >= count;
  ++dialing.turn;
  dialing.dial.reset();
  dialing.since = {};
  if (round == 0) wake();
  return {};
}

std::vector<std::pair<int, Socket>> Switchboard::serve(std::vector<pollfd> others, Seconds timeout) {
  others.push_back(alarm_.interest());
  gate_.add_interests(others);
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, dialing] : dialing_) {
      if (dialing.dial) others.push_back(dialing.dial->interest());
    }
  }
  wait_for_any(others, timeout);
  alarm_.clear();

  std::vector<std::pair<int, Socket>> control;
  const std::scoped_lock lock(mutex_);
  for (Guest& guest : gate_.admit()) {
    const Key key{guest.greeting.from, guest.greeting.purpose};
    if (key.first < 0 || key.first >= size_) continue;
    if (key.second == Purpose::control) {
      control.emplace_back(key.first, std::move(guest.socket));
    } else if (key.first < rank_) {
      start_dialing(key);
    } else {
      begun_.insert(key);
      dialing_.erase(key);
      ready_.emplace(key, std::move(guest.socket));
    }
  }
  for (auto entry = dialing_.begin(); entry != dialing_.end();) {
    const Key key = entry->first;
    Socket socket = advance(key, entry->second);
    entry = socket || attempts_[key.first].refused ? dialing_.erase(entry) : std::next(entry);
    if (socket && key.second == Purpose::control) {
      control.emplace_back(key.first, std::move(socket));
    } else if (socket && key.first < rank_) {
      ready_.emplace(key, std::move(socket));
    }
  }
  return control;
}

}  // namespace unisono::impl
