#include "transport/dialer.h"

namespace unisono::impl {

Dialer::Dialer(const std::vector<Address>& addresses, const Secret& secret, const Greeting& greeting,
               const NetworkRules& rules)
    : candidates_(addresses.size()), secret_(secret), greeting_(greeting), rules_(rules) {
  for (size_t index = 0; index < addresses.size(); ++index) candidates_[index].address = addresses[index];
}

// While one attempt has answered, the others stand still: the listener must not let this caller in twice.
Socket Dialer::advance() {
  for (size_t index = 0; index < candidates_.size(); ++index) {
    if (!candidates_[index].connector || (!may_be_dropped() && index != current_)) continue;
    if (Socket socket = advance_attempt(index)) return socket;
  }
  for (std::optional<size_t> index; may_be_dropped() && !is_refused() && (index = next_due());) {
    try {
      candidates_[*index].connector.emplace(candidates_[*index].address, secret_, greeting_, rules_);
    } catch (const Error&) {
      if (attempts() == 0) throw;
      break;  // Another attempt's end will free a descriptor.
    }
    candidates_[*index].since = {};
    current_ = *index;
    if (Socket socket = advance_attempt(*index)) return socket;
  }
  return {};
}

Socket Dialer::advance_attempt(size_t index) {
  Candidate& candidate = candidates_[index];
  Connector& connector = candidate.connector.value();
  const Connector::State state = connector.advance();
  if (state == Connector::State::connected) {
    Socket socket = connector.take_socket();
    for (Candidate& each : candidates_) each.connector.reset();
    candidate.problem.clear();
    current_ = index;
    return socket;
  }
  if (state == Connector::State::pending) {
    // Once it has answered, the listener may have let it in, and would take a hang-up for this process's death.
    if (connector.answered()) current_ = index;
    if (connector.answered() || candidate.since.elapsed() < 500ms) return {};
    const Seconds patience = connector.accepted() ? kTimeToChallenge * (candidate.failures + 1)
                                                  : Seconds(500ms) * std::min(candidate.failures + 1, 8);
    if (candidate.since.elapsed() < patience) return {};
  }
  candidate.failure = connector.nobody_listens() ? Failure::nobody_listens : Failure::unreachable;
  if (state == Connector::State::refused) candidate.failure = Failure::turned_away;
  candidate.problem = connector.problem();
  candidate.connector.reset();
  candidate.since = {};
  ++candidate.failures;
  return {};
}

std::optional<size_t> Dialer::next_due() const {
  constexpr size_t kMostAttempts = 16;
  if (attempts() == std::min(kMostAttempts, candidates_.size())) return std::nullopt;
  std::optional<size_t> next;
  for (size_t index = 0; index < candidates_.size(); ++index) {
    const Candidate& candidate = candidates_[index];
    const Seconds elapsed = candidate.since.elapsed();
    if (candidate.connector) {
      const Seconds head_start = index == 0 ? 100ms : 15ms;
      if (elapsed < (candidate.is_accepted() ? 1s : head_start)) return std::nullopt;
    } else if (elapsed >= std::min<Seconds>(candidate.failures * 10ms, 1s) &&
               (!next || candidate.failures < candidates_[*next].failures)) {
      next = index;
    }
  }
  return next;
}

size_t Dialer::attempts() const {
  return std::ranges::count_if(candidates_, [](const Candidate& each) { return each.connector.has_value(); });
}

std::optional<pollfd> Dialer::interest() const {
  const Candidate* likeliest = &candidates_[current_];
  for (const Candidate& other : candidates_) {
    if (!likeliest->connector || (&other != likeliest && other.is_accepted() && !likeliest->is_accepted()))
      likeliest = &other;
  }
  return likeliest->connector ? std::optional(likeliest->connector->interest()) : std::nullopt;
}

bool Dialer::is_refused() const { return may_be_dropped() && std::ranges::all_of(candidates_, &Candidate::refuses); }

bool Dialer::is_turned_away() const {
  return is_refused() &&
         std::ranges::count(candidates_, Failure::turned_away, &Candidate::failure) == std::ssize(candidates_);
}

// A refusal at a less promising address may come from some other machine, so it counts for less.
bool Dialer::seems_deserted() const {
  if (is_refused()) return true;
  if (age_.elapsed() < (candidates_.front().refuses() ? 1s : 10s)) return false;
  return !is_accepted() && may_be_dropped() && std::ranges::any_of(candidates_, &Candidate::refuses) &&
         std::ranges::all_of(candidates_, [&](const Candidate& each) { return each.refuses() || each.failures >= 2; });
}

bool Dialer::is_accepted() const { return std::ranges::any_of(candidates_, &Candidate::is_accepted); }

bool Dialer::may_be_dropped() const {
  const std::optional<Connector>& connector = candidates_[current_].connector;
  return !connector || !connector->answered();
}

std::string Dialer::problems() const {
  std::string lines;
  for (const Candidate& candidate : candidates_) {
    const bool is_new = candidate.connector && (candidate.problem.empty() || candidate.is_accepted());
    const std::string& problem = is_new ? candidate.connector->problem() : candidate.problem;
    if (!problem.empty()) lines += fmt::format("\n  {}: {}", candidate.address.to_string(), problem);
  }
  return lines;
}

}  // namespace unisono::impl
