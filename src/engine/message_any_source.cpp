// The part of MessageQueue that receives from any source.
//
// Senders do nothing special. While such a receive is unmatched, this rank reads the links of all who can have sent:
// the ranks of its host, and those whose process has a data connection to this one.

#include "engine/message_queue.h"

namespace unisono::impl {
namespace {

// The connection that brings a rank's only message may be taken up a few ticks after its goodbye is heard.
constexpr Seconds kGraceForLateConnection = 250ms;

}  // namespace

// Even a receive that is served from what has arrived has all links read once, or a busy sender would keep the others
// from being heard.
void MessageQueue::begin_from_any_source(Operation& receive) {
  const int tag = receive.call.tag;
  receive.message.ticket = ++receives_;
  any_source_.hears_all = true;
  if (receive.call.has_own_timeout) clocks_.start(receive);
  PeerQueue* source = nullptr;
  ByTag<Arrival>::iterator chosen;
  for (auto& [rank, peer] : peers_) {
    const auto first = find_first(peer.unmatched_arrivals, tag);
    if (first == peer.unmatched_arrivals.end() || (source != nullptr && chosen->second.turn < first->second.turn))
      continue;
    source = &peer;
    chosen = first;
  }
  if (source == nullptr) return void(any_source_.unmatched.emplace(std::pair(tag, receive.message.ticket), &receive));
  const auto arrival = source->unmatched_arrivals.extract(chosen);
  // The sender's next message goes to the back of the line.
  if (const auto next = find_first(source->unmatched_arrivals, tag); next != source->unmatched_arrivals.end())
    next->second.turn = ++turns_;
  match_with_source(*source, receive, arrival.mapped().envelope, arrival.mapped().data);
}

// Whether the earliest receive that could take a message of this peer is one from any source.
bool MessageQueue::any_source_is_first(const PeerQueue& peer, int tag) const {
  const auto open = find_first(any_source_.unmatched, tag);
  const auto named = find_first(peer.unmatched_receives, tag);
  return open != any_source_.unmatched.end() && (named == peer.unmatched_receives.end() || open->first < named->first);
}

void MessageQueue::match_with_source(PeerQueue& peer, Operation& receive, const Envelope& envelope,
                                     std::span<const std::byte> data) {
  receive.call.peer = peer.rank;
  enlist(peer, receive);
  match(peer, receive, envelope, data);
}

// Returns whether there are new links, which must be armed before anybody sleeps.
bool MessageQueue::listen_to_all() {
  const Roster& roster = membership_.roster;
  const Network* const network = membership_.network;
  const size_t known = peers_.size();
  // The count is read first, so a connection that is made during the search brings on another.
  const uint64_t connections = network != nullptr ? network->data_connections_made() : 0;
  if (std::exchange(any_source_.connections_seen, connections) != connections) {
    for (int rank = 0; rank < roster.size(); ++rank) {
      if (roster.local_rank_of(rank) >= 0 ||
          network->has_data_connection(*roster.member(rank).peer, membership_.transport))
        peer_queue(rank);
    }
  }
  if (busy_.size() != peers_.size()) {
    for (auto& [rank, peer] : peers_) keep_busy(peer);
  }
  return peers_.size() != known;
}

// One rank that is still there settles it, so only one is watched: as a rule the next, whose goodbye comes unasked.
bool MessageQueue::have_all_left() {
  const Roster& roster = membership_.roster;
  for (; any_source_.departed < roster.size() - 1; ++any_source_.departed) {
    const int rank = (roster.rank + any_source_.departed + 1) % roster.size();
    if (membership_.status(rank, Membership::kAnyAge).presence != Presence::left) {
      any_source_.awaits_news = roster.local_rank_of(rank) < 0 && membership_.remote->awaits_answer(rank);
      return false;
    }
    any_source_.since_departure = {};
  }
  any_source_.awaits_news = !roster.on_one_host();
  return roster.size() > 1 &&
         (roster.on_one_host() || any_source_.since_departure.elapsed() >= kGraceForLateConnection);
}

// A receive that nobody waits for yet is left alone, since this rank may still send to itself.
void MessageQueue::examine_any_source(const Watchdog& watchdog, Operations& finished) {
  any_source_.awaits_news = false;
  if (any_source_.unmatched.empty() || !have_all_left()) return;
  any_source_.awaits_news = false;
  const auto awaited =
      std::ranges::find_if(any_source_.unmatched, [&](const auto& entry) { return clocks_.runs_for(*entry.second); });
  if (awaited == any_source_.unmatched.end()) return;
  const Call call = awaited->second->call;
  if (advance(finished)) return;
  current_ = call;
  fail(UNISONO_RANK_LOST, "rank {} waits in {}, but all other ranks have destroyed their communicators{}",
       membership_.roster.rank, watchdog.name(call), describe_unwanted_arrival());
}

// Asking a rank on another host costs a connection, which a mere warning is not worth.
std::vector<int> MessageQueue::possible_sources(const Call& call, Seconds stalled) const {
  const Roster& roster = membership_.roster;
  const bool asks_other_hosts = Watchdog::is_about_to_time_out(call, stalled);
  std::vector<int> ranks;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (rank != roster.rank && (asks_other_hosts ? membership_.is_surveyed(rank) : roster.local_rank_of(rank) >= 0))
      ranks.push_back(rank);
  }
  return ranks;
}

// A wrong tag is the usual reason why nothing comes.
std::string MessageQueue::describe_unwanted_arrival() const {
  for (const auto& [rank, peer] : peers_) {
    const auto first = peer.unmatched_arrivals.lower_bound({0, 0});
    if (first != peer.unmatched_arrivals.end())
      return fmt::format("\nA message with tag {} has come from rank {}, and has no receive.", first->first.first,
                         rank);
  }
  return {};
}

}  // namespace unisono::impl
