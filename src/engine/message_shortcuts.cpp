// The part of MessageQueue that takes messages within a host past its queues, or past the ring.

#include "cpu/copies.h"
#include "engine/message_queue.h"

namespace unisono::impl {

MessageQueue::Attempt MessageQueue::send_directly(PeerQueue& peer, const Call& call) {
  const Envelope envelope{Envelope::Kind::eager, uint8_t(call.type), 0, call.tag, call.count, peer.sends + 1};
  if (peer.unreceived >= kEagerLimit || !peer.port.put_at_once(envelope, {call.in, call.block_bytes()}))
    return Attempt::no_way;
  ++peer.sends;
  peer.unreceived += eager_cost(call.block_bytes());
  return Attempt::done;
}

// Only if it is the next message to arrive, and no other could be meant.
MessageQueue::Attempt MessageQueue::receive_directly(PeerQueue& peer, const Call& call) {
  constexpr int kLooksPerAttempt = 64;  // They are much cheaper than an attempt.
  std::optional<std::span<const std::byte>> arrived = peer.port.peek();
  if (!arrived || !peer.active.empty() || !any_source_.unmatched.empty() ||
      find_first(peer.unmatched_arrivals, call.tag) != peer.unmatched_arrivals.end())
    return Attempt::no_way;
  for (int looks = 0; looks < kLooksPerAttempt && arrived->empty(); ++looks) arrived = *peer.port.peek();
  if (arrived->size() < sizeof(Envelope)) return arrived->empty() ? Attempt::not_yet : Attempt::no_way;
  Envelope envelope;
  std::memcpy(&envelope, arrived->data(), sizeof envelope);
  if (envelope.kind == Envelope::Kind::credit && envelope.count <= peer.unreceived) {
    peer.port.skip(sizeof envelope);
    peer.unreceived -= envelope.count;
    return Attempt::not_yet;
  }
  const size_t bytes = call.block_bytes();
  if (envelope.kind != Envelope::Kind::eager || envelope.tag != call.tag || !fits(envelope, call) ||
      arrived->size() < sizeof envelope + bytes)
    return Attempt::no_way;
  copy_plain(call.out, arrived->data() + sizeof envelope, bytes);
  peer.port.skip(sizeof envelope + bytes);
  owe_credit(peer, bytes);
  if (peer.port.has_unsent_envelopes()) keep_busy(peer);
  return Attempt::done;
}

MessageQueue::Attempt MessageQueue::pass_directly(const Call& call) {
  const bool sends = call.collective == Collective::send;
  if (!added_.empty() || call.block_bytes() > kLongestEager) return Attempt::no_way;
  PeerQueue& peer = peer_queue(call.peer);
  const Attempt attempt = sends ? send_directly(peer, call) : receive_directly(peer, call);
  if (attempt == Attempt::done) count(call, true);
  return attempt;
}

// Through the ring, both ranks copy side by side, which is quicker unless this one has its own to send.
bool MessageQueue::fetch(PeerQueue& peer, Operation& receive, const Envelope& envelope,
                         std::span<const std::byte> data) {
  const Call& call = receive.call;
  const bool sends = std::ranges::any_of(busy_, [](const PeerQueue* other) { return other->active_sends != 0; });
  if (call.placement != Placement::host || !sends) return false;
  Offer offer{};
  std::memcpy(&offer, data.data(), sizeof offer);
  if (!kernel_.reaches(peer.rank, offer.process) ||
      !kernel_.read(peer.rank, offer.address, {call.out, call.block_bytes()}))
    return false;
  peer.port.put({.kind = Envelope::Kind::taken, .tag = call.tag, .ticket = envelope.ticket});
  finish(peer, receive);
  return true;
}

}  // namespace unisono::impl
