// Matching and moving messages. Quicker ways within a host are in message_shortcuts.cpp, receiving from any source is
// in message_any_source.cpp, and looking into those that are stuck is in message_examination.cpp.

#include "engine/message_queue.h"

#include <ranges>

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

template <class Map>
auto take_first(Map& by_tag, int tag) {
  const auto first = find_first(by_tag, tag);
  return first != by_tag.end() ? by_tag.extract(first) : typename Map::node_type();
}

size_t bytes_in(const Envelope& envelope) { return envelope.count * kTypes[envelope.type].size; }

bool is_short_enough(const Envelope& envelope, const Operation& receive) {
  return receive.receipt && receive.receipt->received != nullptr && envelope.type == receive.call.type &&
         envelope.count <= receive.call.count;
}

// From here on the receive is one of exactly this message.
void fill_in_receipt(Operation& receive, const Envelope& envelope) {
  Call& call = receive.call;
  if (is_short_enough(envelope, receive))
    *receive.receipt->received = call.signature.count = call.count = envelope.count;
  if (receive.receipt->source != nullptr) *receive.receipt->source = call.peer;
}

uint16_t gpu_note(const Call& call) {
  return call.enqueueing != nullptr ? call.enqueueing->note : uint16_t{call.placement != Placement::host};
}

[[noreturn]] void reject_envelope(int rank) { fail(UNISONO_SYSTEM_ERROR, "rank {} sent a malformed message", rank); }

}  // namespace

MessageQueue::PeerQueue& MessageQueue::find_peer_queue(int rank) {
  auto entry = peers_.find(rank);
  if (entry == peers_.end())
    entry = peers_.try_emplace(rank, rank, membership_.roster.local_rank_of(rank) >= 0, links_.to(rank)).first;
  return *(latest_peer_ = &entry->second);
}

void MessageQueue::keep_busy(PeerQueue& peer) {
  if (!std::exchange(peer.is_busy, true)) busy_.push_back(&peer);
}

void MessageQueue::count(const Call& call, bool on_host) {
  if (call.whole != nullptr) return;
  counters_.add(UNISONO_CALLS, 1);
  if (on_host) counters_.add(UNISONO_PLANNED_BYTES, call.block_bytes());
}

void MessageQueue::owe_credit(PeerQueue& peer, size_t bytes) {
  (bytes <= kLongestEager ? peer.owed : peer.owed_medium) += eager_cost(bytes);
  if (peer.owed < kCreditLump && peer.owed_medium < kLongestMedium) return;
  peer.port.put({.kind = Envelope::Kind::credit,
                 .count = std::exchange(peer.owed, 0),
                 .ticket = std::exchange(peer.owed_medium, 0)});
}

void MessageQueue::add(Operation& operation) {
  added_.push_back(&operation);
  operation.message = {.is_in_flight = true};
  if (!operation.receipt) return;
  operation.call.peer = operation.receipt->peer;
  operation.call.signature.count = operation.call.count = operation.receipt->room;
}

void MessageQueue::enlist(PeerQueue& peer, Operation& operation) {
  keep_busy(peer);
  operation.message.place = peer.active.insert(peer.active.end(), &operation);
}

void MessageQueue::begin(Operation& operation) {
  const Call& call = operation.call;
  if (is_from_any_source(call)) return begin_from_any_source(operation);
  PeerQueue& peer = peer_queue(call.peer);
  enlist(peer, operation);
  operation.message.ticket = call.collective == Collective::send ? ++peer.sends : ++receives_;
  if (call.collective == Collective::send) ++peer.active_sends;
  if (call.has_own_timeout) clocks_.start(operation);
  if (call.placement != Placement::host) rendezvous_of(operation);
  if (call.collective == Collective::send) return begin_send(peer, operation);
  if (const auto arrival = take_first(peer.unmatched_arrivals, call.tag))
    return match(peer, operation, arrival.mapped().envelope, arrival.mapped().data);
  peer.unmatched_receives.emplace(std::pair(call.tag, operation.message.ticket), &operation);
}

// Credit may be on its way, so a short message that lacks it goes as soon as either that or its receive comes.
void MessageQueue::begin_send(PeerQueue& peer, Operation& send) {
  const Call& call = send.call;
  const bool on_gpu = call.placement != Placement::host;
  const bool is_short = !on_gpu && call.block_bytes() <= kLongestEager;
  if (is_short && peer.unreceived < kEagerLimit) return send_eagerly(peer, send, Envelope::Kind::eager);
  if (!on_gpu && put_eagerly(peer, call, send.message.ticket)) return finish(peer, send);
  peer.uncleared_sends.emplace(std::pair(call.tag, send.message.ticket), &send);
  if (is_short) peer.awaiting_credit.emplace(send.message.ticket, call.tag);
  const bool suits_kernel = call.block_bytes() >= kShortestOffer && call.block_bytes() <= kLongestOffer;
  if (suits_kernel && !on_gpu && kernel_.are_quick() && peer.is_local) {
    const Offer offer{uintptr_t(call.in), KernelCopies::key()};
    return peer.port.put({Envelope::Kind::offer, uint8_t(call.type), 0, call.tag, call.count, send.message.ticket},
                         std::as_bytes(std::span(&offer, 1)));
  }
  peer.port.put(
      {Envelope::Kind::ready_to_send, uint8_t(call.type), gpu_note(call), call.tag, call.count, send.message.ticket});
}

void MessageQueue::send_eagerly(PeerQueue& peer, Operation& send, Envelope::Kind kind) {
  const Call& call = send.call;
  peer.port.put({kind, uint8_t(call.type), 0, call.tag, call.count, send.message.ticket},
                {call.in, call.block_bytes()});
  peer.unreceived += eager_cost(call.block_bytes());
  finish(peer, send);
}

void MessageQueue::finish(PeerQueue& peer, Operation& operation) {
  if (operation.request != nullptr) finished_->push_back(operation);
  peer.active.erase(operation.message.place);
  if (operation.call.collective == Collective::send) --peer.active_sends;
  operation.message.is_in_flight = false;
  clocks_.stop(operation);
  count(operation.call, !rendezvous_.contains(&operation));
}

Rendezvous& MessageQueue::rendezvous_of(Operation& operation) {
  const auto [entry, is_new] = rendezvous_.try_emplace(&operation, *this, operation);
  if (is_new) entry->second.steps = gpu_protocol_(entry->second);
  return entry->second;
}

// Both ranks number their own sends, so the tag also says which end speaks.
Steps Rendezvous::pass(Collective direction, void* data, size_t bytes) {
  const bool from_sender = is_sender() == (direction == Collective::send);
  Operation step{Call(Arguments{.collective = direction,
                                .in = static_cast<std::byte*>(data),
                                .out = static_cast<std::byte*>(data),
                                .count = bytes,
                                .peer = operation.call.peer,
                                .tag = kFirstTag - int(ticket % (1 << 28)) * 2 - (from_sender ? 1 : 0)})};
  step.call.whole = &operation.call;
  step.message.is_in_flight = true;
  queue_.begin(step);
  co_yield Progress::moved;
  while (step.message.is_in_flight) co_yield Progress::stuck;
}

bool MessageQueue::advance_rendezvous() {
  bool moved = false;
  for (auto entry = rendezvous_.begin(); entry != rendezvous_.end();) {
    Operation& operation = *entry->first;
    current_ = operation.call;
    const Progress progress = entry->second.steps.advance();
    moved |= progress != Progress::stuck;
    if (progress != Progress::stuck && operation.request != nullptr) note_progress(*operation.request);
    if (progress == Progress::done) finish(peer_queue(operation.call.peer), operation);
    entry = progress == Progress::done ? rendezvous_.erase(entry) : std::next(entry);
  }
  return moved;
}

void MessageQueue::deliver(PeerQueue& peer, Operation& receive, std::span<const std::byte> data) {
  owe_credit(peer, data.size());
  if (receive.call.placement != Placement::host) {
    rendezvous_of(receive).short_data.emplace(data.begin(), data.end());
    return;
  }
  if (data.data() != receive.call.out) copy_plain(receive.call.out, data.data(), data.size());
  finish(peer, receive);
}

void MessageQueue::match(PeerQueue& peer, Operation& receive, const Envelope& envelope,
                         std::span<const std::byte> data) {
  const Call& call = receive.call;
  if (receive.receipt) fill_in_receipt(receive, envelope);
  if (!fits(envelope, call)) {
    const Roster& roster = membership_.roster;
    const Signature sent{.count = envelope.count, .collective = Collective::send, .type = envelope.type};
    fail(UNISONO_MISMATCH, "a message with tag {} on {} differs from its receive\n  rank {}: {}{}\n  rank {}: {}{}",
         call.tag, roster.quoted_name, call.peer, describe(sent, roster.rank), roster.whereabouts(call.peer),
         roster.rank, describe(call.signature, call.peer), roster.whereabouts(roster.rank));
  }
  receive.message.is_matched = true;
  if (envelope.kind == Envelope::Kind::offer) {
    if (fetch(peer, receive, envelope, data)) return;
  } else if (envelope.kind != Envelope::Kind::ready_to_send) {
    return deliver(peer, receive, data);
  }
  const bool on_gpu = call.placement != Placement::host;
  peer.port.put(
      {.kind = Envelope::Kind::clear_to_send, .on_gpu = gpu_note(call), .tag = call.tag, .ticket = envelope.ticket});
  // A short message from host memory comes as it is, since it may be on its way already.
  if (envelope.on_gpu != 0 || (on_gpu && call.block_bytes() > kLongestEager)) {
    rendezvous_of(receive).ticket = envelope.ticket;
    rendezvous_of(receive).peer_note = envelope.on_gpu;
  } else {
    peer.cleared_receives[envelope.ticket] = &receive;
  }
}

// Returns where the data behind the envelope goes.
std::span<std::byte> MessageQueue::open_envelope(PeerQueue& peer, const Envelope& envelope) const {
  switch (envelope.kind) {
    case Envelope::Kind::eager:
    case Envelope::Kind::late_eager: {
      const size_t longest = peer.is_local ? kLongestMedium : kLongestEager;
      if (envelope.type >= kTypes.size() || envelope.count > longest || bytes_in(envelope) > longest) break;
      const auto first = find_first(peer.unmatched_receives, envelope.tag);
      // Not straight into a receive from any source: another rank's message may take that before this one is whole.
      if (envelope.kind == Envelope::Kind::eager && first != peer.unmatched_receives.end() &&
          (any_source_.unmatched.empty() || !any_source_is_first(peer, envelope.tag))) {
        Operation& receive = *first->second;
        receive.message.is_matched = true;  // The link may have its buffer, so it is too late to withdraw it.
        if (receive.call.placement == Placement::host &&
            (fits(envelope, receive.call) || is_short_enough(envelope, receive)))
          return peer.incoming = {receive.call.out, bytes_in(envelope)};
      }
      peer.unexpected.resize(bytes_in(envelope));
      return peer.incoming = peer.unexpected;
    }
    case Envelope::Kind::data: {
      const auto found = peer.cleared_receives.find(envelope.ticket);
      if (found == peer.cleared_receives.end()) break;
      const Operation& receive = *found->second;
      if (receive.call.placement != Placement::host ||
          envelope.count > receive.call.block_bytes() - receive.message.moved)
        break;
      return {receive.call.out + receive.message.moved, envelope.count};
    }
    case Envelope::Kind::offer:
      if (!peer.is_local) break;
      peer.unexpected.resize(sizeof(Offer));
      return peer.incoming = peer.unexpected;
    case Envelope::Kind::taken:
    case Envelope::Kind::ready_to_send:
    case Envelope::Kind::clear_to_send:
    case Envelope::Kind::credit: return {};
  }
  reject_envelope(peer.rank);
}

// Returns whether that much was due.
bool MessageQueue::book_credit(PeerQueue& peer, const Envelope& envelope) {
  if (envelope.count > peer.unreceived || envelope.ticket > peer.unreceived_medium) return false;
  peer.unreceived -= envelope.count;
  peer.unreceived_medium -= envelope.ticket;
  return true;
}

void MessageQueue::take_credit(PeerQueue& peer, const Envelope& envelope) {
  if (!book_credit(peer, envelope)) reject_envelope(peer.rank);
  while (!peer.awaiting_credit.empty() && peer.unreceived < kEagerLimit) {
    const auto first = peer.awaiting_credit.extract(peer.awaiting_credit.begin());
    send_eagerly(peer, *peer.uncleared_sends.extract({first.mapped(), first.key()}).mapped(),
                 Envelope::Kind::late_eager);
  }
}

void MessageQueue::take_clearance(PeerQueue& peer, const Envelope& envelope) {
  const auto entry = peer.uncleared_sends.extract({envelope.tag, envelope.ticket});
  if (!entry) return;  // Credit came first, and the message crossed this on the way.
  Operation& send = *entry.mapped();
  send.message.is_matched = true;
  if (peer.awaiting_credit.erase(envelope.ticket) != 0) return send_eagerly(peer, send, Envelope::Kind::late_eager);
  if (envelope.on_gpu == 0 && send.call.placement == Placement::host) return peer.port.put_long(send);
  rendezvous_of(send).ticket = envelope.ticket;
  rendezvous_of(send).peer_note = envelope.on_gpu;
}

void MessageQueue::take_late_eager(PeerQueue& peer, const Envelope& envelope) {
  if (const auto cleared = peer.cleared_receives.extract(envelope.ticket))
    return match(peer, *cleared.mapped(), envelope, peer.incoming);
  const auto announced = peer.unmatched_arrivals.find({envelope.tag, envelope.ticket});
  if (announced == peer.unmatched_arrivals.end()) reject_envelope(peer.rank);
  announced->second = {envelope, peer.unexpected, announced->second.turn};
}

void MessageQueue::take_arrival(PeerQueue& peer, const Envelope& envelope) {
  if (envelope.kind == Envelope::Kind::ready_to_send) peer.incoming = {};
  if (!any_source_.unmatched.empty() && any_source_is_first(peer, envelope.tag))
    return match_with_source(peer, *take_first(any_source_.unmatched, envelope.tag).mapped(), envelope, peer.incoming);
  if (const auto receive = take_first(peer.unmatched_receives, envelope.tag))
    return match(peer, *receive.mapped(), envelope, peer.incoming);
  peer.unmatched_arrivals.try_emplace({envelope.tag, envelope.ticket},
                                      Arrival{envelope, {peer.incoming.begin(), peer.incoming.end()}, ++turns_});
}

void MessageQueue::close_envelope(PeerQueue& peer, const Envelope& envelope) {
  switch (envelope.kind) {
    case Envelope::Kind::credit: return take_credit(peer, envelope);
    case Envelope::Kind::clear_to_send: return take_clearance(peer, envelope);
    case Envelope::Kind::taken: {
      const auto entry = peer.uncleared_sends.find({envelope.tag, envelope.ticket});
      if (entry == peer.uncleared_sends.end() || peer.awaiting_credit.contains(envelope.ticket))
        reject_envelope(peer.rank);
      return finish(peer, *peer.uncleared_sends.extract(entry).mapped());
    }
    case Envelope::Kind::late_eager: return take_late_eager(peer, envelope);
    case Envelope::Kind::data: {
      Operation& receive = *peer.cleared_receives.at(envelope.ticket);
      receive.message.moved += envelope.count;
      if (receive.message.moved < receive.call.block_bytes()) return;
      peer.cleared_receives.erase(envelope.ticket);
      return finish(peer, receive);
    }
    default: return take_arrival(peer, envelope);
  }
}

bool MessageQueue::exchange(PeerQueue& peer) {
  if (!peer.active.empty()) current_ = peer.active.front()->call;
  const auto note_long_move = [&](const Operation& operation) {
    ++peer.long_moves;
    if (operation.request != nullptr) note_progress(*operation.request);
  };
  const bool received = peer.port.receive([&] { return listens_to(peer); },
                                          [&](const Envelope& envelope) { return open_envelope(peer, envelope); },
                                          [&](const Envelope& envelope) {
                                            if (envelope.kind == Envelope::Kind::data)
                                              note_long_move(*peer.cleared_receives.at(envelope.ticket));
                                          },
                                          [&](const Envelope& envelope) { close_envelope(peer, envelope); });
  const bool sent = peer.port.send([&](Operation& send, bool is_whole) {
    note_long_move(send);
    if (is_whole) finish(peer, send);
  });
  if (received || sent) peer.stalled.reset();
  if (received && peer.since_plea) peer.since_plea.emplace();
  return received || sent;
}

bool MessageQueue::advance(Operations& finished) {
  finished_ = &finished;
  bool moved = !added_.empty();
  // Sends first, so that they travel while the receives are entered.
  for (const Collective direction : {Collective::send, Collective::receive}) {
    for (Operation*& place : added_) {
      if (place == nullptr || place->call.collective != direction) continue;
      current_ = place->call;
      membership_.failure.throw_if_set();
      // It may throw, and must do so while the call is still listed here.
      if (!is_from_any_source(place->call)) peer_queue(place->call.peer);
      begin(*std::exchange(place, nullptr));
    }
  }
  added_.clear();
  if (has_pleas() && has_pleas_.exchange(false)) {
    membership_.failure.throw_if_set();
    for (const int local_rank : membership_.local.take_pleas()) {
      PeerQueue& peer = peer_queue(membership_.roster.local_ranks[local_rank]);
      peer.since_plea.emplace();
      keep_busy(peer);
    }
  }
  moved |= advance_rendezvous();
  if (any_source_.hears_all) moved |= listen_to_all();
  for (PeerQueue* peer : busy_) moved |= exchange(*peer);
  any_source_.hears_all = !any_source_.unmatched.empty();
  std::erase_if(busy_, [&](PeerQueue* peer) {
    peer->is_busy = listens_to(*peer) || (peer->port.has_unsent_envelopes() && !peer->is_gone);
    if (!peer->is_busy) peer->stalled.reset();
    return !peer->is_busy;
  });
  return moved;
}

bool MessageQueue::has_unsent() const {
  return std::ranges::any_of(busy_,
                             [](const PeerQueue* peer) { return peer->port.has_unsent_envelopes() && !peer->is_gone; });
}

bool MessageQueue::withdraw(Operation& receive) {
  const Call& call = receive.call;
  if (call.collective != Collective::receive || call.placement != Placement::host || !receive.message.is_in_flight ||
      receive.message.is_matched)
    return false;
  const std::pair key(call.tag, receive.message.ticket);
  if (std::erase(added_, &receive) == 0 && any_source_.unmatched.erase(key) == 0) {
    PeerQueue& peer = peer_queue(call.peer);
    peer.unmatched_receives.erase(key);
    peer.active.erase(receive.message.place);
  }
  receive.message.is_in_flight = false;
  clocks_.stop(receive);
  return true;
}

bool MessageQueue::abandon(Operations& dropped) {
  const auto drop = [&](Operation* operation) {
    if (operation == nullptr || operation->request == nullptr) return;
    operation->message.is_in_flight = false;
    dropped.push_back(*operation);
  };
  for (auto& [rank, peer] : peers_) std::ranges::for_each(peer.active, drop);
  std::ranges::for_each(added_, drop);
  std::ranges::for_each(any_source_.unmatched | std::views::values, drop);
  any_source_ = {};
  rendezvous_.clear();
  added_.clear();
  busy_.clear();
  peers_.clear();
  latest_peer_ = nullptr;
  clocks_.clear();
  return true;
}

}  // namespace unisono::impl
