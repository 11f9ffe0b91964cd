#include "engine/message_queue.h"

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

constexpr int kMostFramesAtOnce = 64;

// Even an empty message takes up room at the receiver.
size_t window_cost(size_t bytes) { return bytes + 2 * kCacheLine; }

template <class Value>
std::optional<Value> take_first(std::multimap<int, Value>& by_tag, int tag) {
  const auto first = by_tag.lower_bound(tag);
  if (first == by_tag.end() || first->first != tag) return std::nullopt;
  return std::move(by_tag.extract(first).mapped());
}

}  // namespace

void MessageQueue::begin(Operation& operation) {
  const Call& call = operation.call;
  Peer& peer = peers_[call.root];
  places_[&operation] = peer.active.insert(peer.active.end(), &operation);
  busy_.insert(call.root);
  const bool on_gpu = call.placement != Placement::host;
  if (on_gpu) converse(operation);
  if (call.collective == Collective::receive) {
    if (const std::optional<Arrival> arrival = take_first(peer.unmatched_arrivals, call.tag))
      return match(peer, operation, *arrival);
    peer.unmatched_receives.emplace(call.tag, &operation);
  } else if (!on_gpu && call.block_bytes() <= kLongestShortMessage && window_cost(call.block_bytes()) <= peer.credit) {
    peer.credit -= window_cost(call.block_bytes());
    peer.outgoing.push_back({{Kind::short_message, uint8_t(call.type), 0, call.tag, call.count, 0}, &operation});
  } else {
    peer.offered[++peer.tickets] = &operation;
    peer.outgoing.push_back({{Kind::offer, uint8_t(call.type), uint16_t{on_gpu}, call.tag, call.count, peer.tickets}});
  }
}

void MessageQueue::finish(Peer& peer, Operation& operation) {
  peer.active.erase(places_.extract(&operation).mapped());
  if (operation.request == nullptr) return;
  finished_->push_back(&operation);
  counters_.add(UNISONO_CALLS, 1);
  if (!conversations_.contains(&operation)) counters_.add(UNISONO_PLANNED_BYTES, operation.call.block_bytes());
}

Conversation& MessageQueue::converse(Operation& operation) {
  const auto [entry, is_new] = conversations_.try_emplace(&operation, *this, operation);
  if (is_new) entry->second.steps = courier_(entry->second);
  return entry->second;
}

// Both ranks number their own offers, so the tag also says which end speaks.
Steps Conversation::pass(Collective direction, void* data, size_t bytes) {
  const bool from_sender = is_sender() == (direction == Collective::send);
  Operation note{Call(Arguments{.collective = direction,
                                .in = static_cast<std::byte*>(data),
                                .out = static_cast<std::byte*>(data),
                                .count = bytes,
                                .root = operation.call.root,
                                .tag = kFirstTag - int(ticket % (1 << 28)) * 2 - (from_sender ? 1 : 0)})};
  note.call.timeout = operation.call.timeout;
  note.call.whole = &operation.call;
  queue_.begin(note);
  co_yield Progress::moved;
  while (queue_.places_.contains(&note)) co_yield Progress::stuck;
}

bool MessageQueue::advance_conversations() {
  bool moved = false;
  for (auto entry = conversations_.begin(); entry != conversations_.end();) {
    Operation& operation = *entry->first;
    current_ = operation.call;
    const Progress progress = entry->second.steps.advance();
    moved |= progress != Progress::stuck;
    if (progress == Progress::done) finish(peers_[operation.call.root], operation);
    entry = progress == Progress::done ? conversations_.erase(entry) : std::next(entry);
  }
  return moved;
}

void MessageQueue::match(Peer& peer, Operation& receive, const Arrival& arrival) {
  const Call& call = receive.call;
  const Envelope& envelope = arrival.envelope;
  if (envelope.count != call.count || envelope.type != call.type) {
    const Roster& roster = health_.roster();
    const Signature sent{envelope.count, roster.rank, Collective::send, uint8_t(envelope.type)};
    fail(UNISONO_MISMATCH, "a message with tag {} on {} differs from its receive\n  rank {}: {}{}\n  rank {}: {}{}",
         call.tag, health_.quoted_name(), call.root, describe(sent), roster.whereabouts(call.root), roster.rank,
         describe(call.signature), roster.whereabouts(roster.rank));
  }
  const bool on_gpu = call.placement != Placement::host;
  if (envelope.kind == Kind::offer) {
    peer.outgoing.push_back({{.kind = Kind::acceptance, .on_gpu = uint16_t{on_gpu}, .ticket = envelope.ticket}});
    if (on_gpu || envelope.on_gpu != 0) {
      converse(receive).ticket = envelope.ticket;
      converse(receive).peer_on_gpu = envelope.on_gpu != 0;
    } else {
      peer.accepted[envelope.ticket] = &receive;
    }
    return;
  }
  peer.owed += window_cost(arrival.data.size());
  if (peer.owed >= kWindowBytes / 2)
    peer.outgoing.push_back({{.kind = Kind::credit, .count = std::exchange(peer.owed, 0)}});
  if (on_gpu) {
    converse(receive).short_data = arrival.data;
    return;
  }
  copy_plain(call.out, arrival.data.data(), arrival.data.size());
  finish(peer, receive);
}

bool MessageQueue::send(int rank, Peer& peer) {
  bool moved = false;
  for (int frames = 0; frames < kMostFramesAtOnce && !peer.outgoing.empty(); ++frames) {
    Outgoing& frame = peer.outgoing.front();
    std::array<iovec, 2> whole{{{&frame.envelope, sizeof frame.envelope}}};
    if (frame.sender != nullptr)
      whole[1] = {const_cast<std::byte*>(frame.sender->call.in), frame.sender->call.block_bytes()};
    const size_t total = whole[0].iov_len + whole[1].iov_len;
    std::span<iovec> parts(whole);
    consume(parts, frame.sent);
    const size_t bytes = channels_.to(rank).send(parts);
    moved |= bytes != 0;
    frame.sent += bytes;
    if (frame.sent < total) break;
    if (frame.sender != nullptr) finish(peer, *frame.sender);
    peer.outgoing.pop_front();
  }
  return moved;
}

// Returns where the data behind the envelope goes.
std::span<std::byte> MessageQueue::open_envelope(int rank, Peer& peer) {
  const Envelope& envelope = peer.incoming.envelope;
  const size_t element = unsigned(envelope.type) < kTypes.size() ? kTypes[envelope.type].size : 0;
  if (envelope.kind == Kind::short_message && element != 0 && envelope.count <= kLongestShortMessage / element) {
    peer.incoming.data.resize(envelope.count * element);
    return peer.incoming.data;
  }
  if (envelope.kind == Kind::data && peer.accepted.contains(envelope.ticket)) {
    const Call& call = peer.accepted[envelope.ticket]->call;
    return {call.out, call.block_bytes()};
  }
  if (envelope.kind == Kind::offer || envelope.kind == Kind::credit ||
      (envelope.kind == Kind::acceptance && peer.offered.contains(envelope.ticket))) {
    return {};
  }
  fail(UNISONO_SYSTEM_ERROR, "rank {} sent a malformed message", rank);
}

void MessageQueue::close_envelope(Peer& peer) {
  const Envelope& envelope = peer.incoming.envelope;
  switch (envelope.kind) {
    case Kind::credit: peer.credit += envelope.count; break;
    case Kind::data: finish(peer, *peer.accepted.extract(envelope.ticket).mapped()); break;
    case Kind::acceptance: {
      Operation& send = *peer.offered.extract(envelope.ticket).mapped();
      if (envelope.on_gpu != 0 || send.call.placement != Placement::host) {
        converse(send).ticket = envelope.ticket;
        converse(send).peer_on_gpu = envelope.on_gpu != 0;
      } else {
        peer.outgoing.push_back({{.kind = Kind::data, .ticket = envelope.ticket}, &send});
      }
      break;
    }
    default:
      if (const std::optional<Operation*> receive = take_first(peer.unmatched_receives, envelope.tag)) {
        match(peer, **receive, peer.incoming);
      } else {
        peer.unmatched_arrivals.emplace(envelope.tag, peer.incoming);
      }
      peer.incoming.data.clear();
  }
}

bool MessageQueue::receive(int rank, Peer& peer) {
  bool moved = false;
  for (int reads = 0; reads < kMostFramesAtOnce && !peer.active.empty(); ++reads) {
    if (peer.missing.empty()) peer.missing = std::as_writable_bytes(std::span(&peer.incoming.envelope, 1));
    const size_t bytes = channels_.to(rank).receive(peer.missing.data(), peer.missing.size());
    moved |= bytes != 0;
    peer.missing = peer.missing.subspan(bytes);
    if (!peer.missing.empty()) break;
    if (!peer.in_data) peer.missing = open_envelope(rank, peer);
    peer.in_data = !peer.missing.empty();
    if (!peer.in_data) close_envelope(peer);
  }
  return moved;
}

bool MessageQueue::advance(Operations& finished) {
  finished_ = &finished;
  bool moved = !added_.empty();
  while (!added_.empty()) {
    Operation& operation = *added_.front();
    current_ = operation.call;
    health_.throw_if_failed();
    added_.pop_front();
    begin(operation);
  }
  moved |= advance_conversations();
  for (auto rank = busy_.begin(); rank != busy_.end();) {
    Peer& peer = peers_[*rank];
    if (!peer.active.empty()) current_ = peer.active.front()->call;
    moved |= receive(*rank, peer);
    moved |= send(*rank, peer);
    rank = peer.active.empty() ? busy_.erase(rank) : std::next(rank);
  }
  return moved;
}

std::optional<Error> MessageQueue::examine(Watchdog& watchdog, Seconds stalled) {
  for (const int rank : busy_) {
    // A matched conversation waits for its peer only through its notes, and otherwise for its own GPU.
    const Call* least_patient = nullptr;
    bool awaits_peer = false;
    for (Operation* operation : peers_[rank].active) {
      const Call& call = operation->call.whole != nullptr ? *operation->call.whole : operation->call;
      if (least_patient == nullptr || call.timeout < least_patient->timeout) least_patient = &call;
      const auto conversation = conversations_.find(operation);
      awaits_peer |= conversation == conversations_.end() || !conversation->second.is_matched();
    }
    if (least_patient == nullptr) continue;
    current_ = *least_patient;
    if (auto verdict = watchdog.examine(current_, std::vector(awaits_peer ? 1 : 0, rank), stalled)) return verdict;
  }
  return std::nullopt;
}

void MessageQueue::abandon(Operations& dropped) {
  for (auto& [rank, peer] : peers_) {
    std::copy_if(peer.active.begin(), peer.active.end(), std::back_inserter(dropped),
                 [](const Operation* operation) { return operation->request != nullptr; });
  }
  conversations_.clear();
  dropped.insert(dropped.end(), added_.begin(), added_.end());
  added_.clear();
  peers_.clear();
  busy_.clear();
  places_.clear();
}

}  // namespace unisono::impl
