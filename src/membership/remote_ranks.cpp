#include "membership/remote_ranks.h"

#include <cmath>

namespace unisono::impl {
namespace {

constexpr Seconds kTimeToAnswer = 250ms;
constexpr Seconds kSilenceToWarn = 10s;

}  // namespace

RemoteRanks::RemoteRanks(const Assembly& assembly, const LocalRanks& local, const FailureState& failure,
                         const Settings& settings)
    : roster_(assembly.roster),
      network_(*assembly.network),
      local_(local),
      failure_(failure),
      log_(settings.log, roster_.rank),
      host_timeout_(settings.host_timeout) {
  for (int distance = 1; distance < roster_.size(); distance *= 2) {
    const int ahead = (roster_.rank + distance) % roster_.size();
    const int behind = (roster_.rank + roster_.size() - distance) % roster_.size();
    if (peer_of(ahead)) watched_.push_back(ahead);
    for (const int rank : {ahead, behind}) {
      if (peer_of(rank)) in_touch_[rank].will_say_goodbye = true;
    }
  }
  network_.add_endpoint(roster_.endpoints[roster_.rank]);
}

RemoteRanks::~RemoteRanks() {
  std::vector<std::shared_ptr<Peer>> peers;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    if (peer_of(rank)) peers.push_back(peer_of(rank));
  }
  network_.remove_endpoint(roster_.endpoints[roster_.rank], peers);
}

bool RemoteRanks::connect(const Patience& patience, const Stopwatch& stopwatch, bool is_first_try) {
  constexpr Seconds kLongestTry = 500ms;
  for (const int rank : watched_) network_.watch(peer_of(rank));
  // Another rank may be kept waiting by this one, which cannot take its call.
  if (const std::optional<Error> obstacle = network_.obstacle(); obstacle && !is_first_try) throw Error(*obstacle);
  const Stopwatch this_try;
  for (const int rank : watched_) {
    for (Network::Reach reach; !(reach = network_.reach(*peer_of(rank))).is_connected;) {
      if (reach.state == Peer::State::closed) throw roster_.death_of(rank);
      failure_.throw_if_set();
      if (const std::optional<Error> obstacle = network_.obstacle()) throw Error(*obstacle);
      const bool is_refused = reach.state == Peer::State::left;
      if (is_refused || stopwatch.elapsed() >= std::min<Seconds>(patience.timeout, 60s)) {
        fail(is_refused ? UNISONO_RANK_LOST : UNISONO_TIMED_OUT,
             "cannot connect to {}{}\nIf it lives, check firewalls, and name the right network in UNISONO_INTERFACE.",
             roster_.describe(rank), reach.problems);
      }
      if (this_try.elapsed() >= kLongestTry) return false;
      patience.pause_after(stopwatch.elapsed());
    }
  }
  return true;
}

// UCX copes badly with a peer that goes while they connect, so small jobs get that over with.
void RemoteRanks::connect_ucx(const Patience& patience) const {
  constexpr int kMostRanksToConnectEarly = 64;
  if (roster_.size() > kMostRanksToConnectEarly) return;
  for (const Stopwatch stopwatch; stopwatch.elapsed() < patience.timeout; patience.pause({}, 200us)) {
    failure_.throw_if_set();
    bool is_over = true;
    for (int rank = 0; rank < roster_.size(); ++rank) is_over &= !peer_of(rank) || network_.connect_ucx(peer_of(rank));
    if (is_over) return;
  }
}

void RemoteRanks::send(int rank, NoteHeader::Kind kind, std::string_view text) const {
  network_.send_note(peer_of(rank),
                     {kind, roster_.rank, rank, roster_.endpoints[roster_.rank], roster_.endpoints[rank]}, text);
}

std::string RemoteRanks::own_statement() const {
  return pack_statement(
      {local_.status(roster_.local_rank), failure_.is_set() ? std::optional(failure_.error()) : std::nullopt});
}

void RemoteRanks::note_loss(int rank, Known& known) const {
  const Peer::State state = network_.state_of(*peer_of(rank));
  if (state == Peer::State::open || (known.status && known.status->is_gone())) return;
  known = {.status = std::make_unique<PeerStatus>(
               PeerStatus{state == Peer::State::closed ? Presence::dead : Presence::left})};
  if (state != Peer::State::left) failure_.report(roster_.death_of(rank));
}

// Without a time for hosts of its own, it is left to the calls' timeouts.
void RemoteRanks::note_silence(int rank) const {
  const Seconds silence = network_.reach(*peer_of(rank)).unreachable_for;
  bool& is_named = roster_.member(rank).is_named_unreachable;
  const auto story = [&] {
    return fmt::format("{} has been unreachable for {:.3g} s: a link is cut, or its host is down",
                       roster_.describe(rank), silence.count());
  };
  if (host_timeout_ && silence >= *host_timeout_) {
    failure_.report({UNISONO_RANK_LOST, story() + "\nIf such gaps are normal, raise UNISONO_HOST_TIMEOUT."});
  } else if (silence >= kSilenceToWarn && !std::exchange(is_named, true)) {
    log_.warn("{}", story());
  } else if (silence == 0s && std::exchange(is_named, false)) {
    log_.warn("{} can be reached again", roster_.describe(rank));
  }
}

PeerStatus RemoteRanks::status(int rank, Seconds longest_age) {
  const std::scoped_lock lock(mutex_);
  Known& known = in_touch_[rank];
  note_loss(rank, known);
  PeerStatus status = known.status ? *known.status : PeerStatus{};
  if (status.is_gone()) return status;
  const bool knows_enough = known.since_answer ? known.since_answer->elapsed() < longest_age
                                               : known.will_say_goodbye && std::isinf(longest_age.count());
  if (!known.unanswered && !knows_enough) {
    known.unanswered.emplace();
    send(rank, NoteHeader::Kind::question, {});
  }
  if (known.unanswered && known.unanswered->elapsed() >= kTimeToAnswer)
    status.presence = network_.reach(*peer_of(rank)).machine_answers ? Presence::stopped : Presence::unreachable;
  return status;
}

bool RemoteRanks::awaits_answer(int rank) const {
  const std::scoped_lock lock(mutex_);
  const auto found = in_touch_.find(rank);
  return found != in_touch_.end() && found->second.unanswered;
}

bool RemoteRanks::hear(const NoteHeader& header, std::string_view text) {
  const int rank = header.from_rank;
  if (rank < 0 || rank >= roster_.size() || header.from != roster_.endpoints[rank] || !peer_of(rank)) return false;
  const std::scoped_lock lock(mutex_);
  Known& known = in_touch_[rank];
  if (header.kind == NoteHeader::Kind::question) {
    send(rank, NoteHeader::Kind::statement, own_statement());
    return false;
  }
  const Statement statement =
      header.kind == NoteHeader::Kind::statement ? unpack_statement(text) : Statement{{Presence::left}, std::nullopt};
  if (statement.failure) failure_.report(*statement.failure);
  if (known.status && known.status->is_gone()) return false;
  known = {std::nullopt, Stopwatch(), std::make_unique<PeerStatus>(statement.status)};
  return true;
}

void RemoteRanks::inspect() {
  const std::scoped_lock lock(mutex_);
  for (auto& [rank, known] : in_touch_) {
    note_loss(rank, known);
    if (!failure_.is_set() && !(known.status && known.status->is_gone())) note_silence(rank);
  }
  if (!failure_.is_set() || std::exchange(has_passed_failure_on_, true)) return;
  std::this_thread::yield();  // To the caller that has just been woken, if it shares this core.
  const std::string statement = own_statement();
  for (const auto& [rank, known] : in_touch_) {
    if (!known.status || !known.status->is_gone()) send(rank, NoteHeader::Kind::statement, statement);
  }
}

// Under the lock, so that whoever gets in touch later has it as the answer.
void RemoteRanks::say_goodbye() {
  const std::scoped_lock lock(mutex_);
  const std::string statement = own_statement();
  for (const auto& [rank, known] : in_touch_) send(rank, NoteHeader::Kind::statement, statement);
}

}  // namespace unisono::impl
