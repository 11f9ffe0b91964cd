// The part of MessageQueue that looks into messages which are stuck.

#include "engine/backoff.h"
#include "engine/message_queue.h"

namespace unisono::impl {
namespace {

// How long a rank goes on taking in a pleader's messages after the last.
constexpr Seconds kListeningAfterPlea = 20ms;

template <class Map>
uint64_t first_ticket(const Map& by_tag, int tag) {
  const auto first = find_first(by_tag, tag);
  return first != by_tag.end() ? first->first.second : 0;
}

}  // namespace

// A matched message with a GPU at either end waits for its peer only through its steps, and otherwise for its own GPU.
const Operation* MessageQueue::first_that_awaits(const PeerQueue& peer) const {
  const auto found = std::ranges::find_if(peer.active, [&](Operation* operation) {
    if (operation->call.is_optional) return false;
    const auto rendezvous = rendezvous_.find(operation);
    return rendezvous == rendezvous_.end() || !rendezvous->second.is_matched();
  });
  return found != peer.active.end() ? *found : nullptr;
}

void MessageQueue::examine_peer(PeerQueue& peer, const Watchdog& watchdog) {
  if (peer.since_plea && peer.since_plea->elapsed() >= kListeningAfterPlea) peer.since_plea.reset();
  if (!peer.stalled) peer.stalled.emplace();
  if (peer.port.has_unsent_envelopes()) {
    const int local_rank = membership_.roster.local_rank_of(peer.rank);
    if (local_rank >= 0) membership_.local.plead_with(local_rank);
    if (local_rank >= 0 || peer.stalled->elapsed() >= kListeningAfterPlea)
      peer.is_gone = membership_.status(peer.rank, Membership::kAnyAge).is_gone();
  }
  const Operation* const waiting = first_that_awaits(peer);
  if (waiting == nullptr) return;
  current_ = waiting->request != nullptr ? waiting->call : *waiting->call.whole;
  const std::optional<Error> verdict = watchdog.judge(current_, peer.rank, peer.stalled->elapsed());
  if (verdict && !exchange(peer)) throw Error(*verdict);
}

// Other messages count only if this one is behind them: those of its group, those with its tag, and once it is matched
// the long ones that share its link.
uint64_t MessageQueue::sample_progress(const Operation& operation) {
  const Call& call = operation.call;
  const uint64_t of_group = progress_of(*operation.request) << 32;
  const uint64_t from_any = first_ticket(any_source_.unmatched, call.tag);
  if (is_from_any_source(call)) return of_group + from_any;
  const PeerQueue& peer = peer_queue(call.peer);
  if (operation.message.is_matched) return of_group + ~peer.long_moves;
  if (call.collective == Collective::send) return of_group + first_ticket(peer.uncleared_sends, call.tag);
  return of_group + first_ticket(peer.unmatched_receives, call.tag) +
         (from_any < operation.message.ticket ? from_any : 0);
}

void MessageQueue::examine(Watchdog& watchdog, Operations& finished) {
  finished_ = &finished;
  // What was sent before the failure is still taken.
  if (membership_.failure.is_set() && !advance(finished)) throw membership_.failure.error();
  for (PeerQueue* peer : busy_) examine_peer(*peer, watchdog);
  examine_any_source(watchdog, finished);
  clocks_.check_due([&](const Operation& operation) { return sample_progress(operation); },
                    [&](const Operation& operation, Seconds stalled, Seconds last_stall) {
                      check_time(operation.call, watchdog, stalled, last_stall);
                    });
}

void MessageQueue::check_time(const Call& call, Watchdog& watchdog, Seconds stalled, Seconds last_stall) {
  const bool is_open = is_from_any_source(call);
  const std::vector<int> awaited =
      is_open ? possible_sources(call, stalled)
              : std::vector(first_that_awaits(peer_queue(call.peer)) != nullptr ? 1 : 0, call.peer);
  if (const std::optional<Error> error = watchdog.check_time(call, awaited, stalled, last_stall))
    throw Error(error->status(), error->what() + (is_open ? describe_unwanted_arrival() : ""));
}

// All news for messages on host memory rings a doorbell, so their naps can be long. The first of those ends when a rank
// on another host is to be asked.
Seconds MessageQueue::longest_nap(Seconds stalled) const {
  const auto is_pleading = [](const PeerQueue* peer) { return peer->since_plea.has_value(); };
  if (!rendezvous_.empty() || std::ranges::any_of(busy_, is_pleading)) return nap_after(stalled);
  Seconds nap = has_unsent() ? std::min<Seconds>(stalled, 1s) : std::clamp<Seconds>(16 * stalled, 250ms, 8s);
  if (any_source_.awaits_news) nap = std::min<Seconds>(nap, any_source_.since_departure.elapsed() + 1ms);
  return std::min(nap, clocks_.time_to_next());
}

}  // namespace unisono::impl
