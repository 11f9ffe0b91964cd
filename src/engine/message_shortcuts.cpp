// The part of MessageQueue that takes messages within a host past its queues, or past the ring.

#include "engine/message_queue.h"

namespace unisono::impl {
namespace {

std::optional<Envelope> envelope_in(std::span<const std::byte> arrived) {
  if (arrived.size() < sizeof(Envelope)) return std::nullopt;
  Envelope envelope;
  std::memcpy(&envelope, arrived.data(), sizeof envelope);
  return envelope;
}

}  // namespace

// Only if there is credit for it, and the link takes it whole.
bool MessageQueue::put_eagerly(PeerQueue& peer, const Call& call, uint64_t ticket) {
  const size_t bytes = call.block_bytes();
  const bool is_short = bytes <= kLongestEager;
  size_t& unreceived = is_short ? peer.unreceived : peer.unreceived_medium;
  if (is_short ? unreceived >= kEagerLimit : bytes > kLongestMedium || unreceived + bytes > kMediumLimit) return false;
  if (!peer.port.put_at_once({Envelope::Kind::eager, uint8_t(call.type), 0, call.tag, call.count, ticket},
                             {call.in, bytes}))
    return false;
  unreceived += eager_cost(bytes);
  return true;
}

// Only between envelopes, and while no call is queued for the peer: the credit might be for that.
std::span<const std::byte> MessageQueue::peek_past_credit(PeerQueue& peer) {
  for (;; peer.port.skip(sizeof(Envelope))) {
    const std::span<const std::byte> arrived = peer.port.peek();
    const std::optional<Envelope> envelope = envelope_in(arrived);
    if (!envelope || envelope->kind != Envelope::Kind::credit || !book_credit(peer, *envelope)) return arrived;
  }
}

// None if the call must be queued.
MessageQueue::PeerQueue* MessageQueue::queue_for_passing(const Call& call) {
  const bool is_known = latest_peer_ != nullptr && latest_peer_->rank == call.peer;
  if (!added_.empty() || call.block_bytes() > kLongestMedium ||
      !(is_known ? latest_peer_->is_local : membership_.roster.local_rank_of(call.peer) >= 0))
    return nullptr;
  return &peer_queue(call.peer);
}

bool MessageQueue::send_directly(const Call& call) {
  PeerQueue* const peer = queue_for_passing(call);
  if (peer == nullptr) return false;
  if (!put_eagerly(*peer, call, peer->sends + 1)) {
    if (!peer->active.empty() || !peer->port.is_between_envelopes()) return false;
    peek_past_credit(*peer);
    if (!put_eagerly(*peer, call, peer->sends + 1)) return false;
  }
  ++peer->sends;
  count(call, true);
  return true;
}

// Whether the next message with that tag is still to come, and no queued receive could be meant by it.
bool MessageQueue::can_receive_directly(const PeerQueue& peer, int tag) const {
  return peer.port.is_between_envelopes() && peer.active.empty() && any_source_.unmatched.empty() &&
         find_first(peer.unmatched_arrivals, tag) == peer.unmatched_arrivals.end();
}

// If the sender pauses in the middle, the message goes on as one that came before its receive.
bool MessageQueue::receive_directly(PeerQueue& peer, const Call& call, const Envelope& envelope) {
  if (envelope.kind != Envelope::Kind::eager || envelope.tag != call.tag || !fits(envelope, call)) return false;
  const size_t bytes = call.block_bytes();
  peer.port.skip(sizeof envelope);
  if (const size_t taken = peer.port.take_while_it_comes({call.out, bytes}); taken < bytes) [[unlikely]] {
    peer.unexpected.resize(bytes);
    copy_plain(peer.unexpected.data(), call.out, taken);
    peer.incoming = peer.unexpected;
    peer.port.resume(envelope, peer.incoming.subspan(taken));
    return false;
  }
  owe_credit(peer, bytes);
  if (peer.port.has_unsent_envelopes()) keep_busy(peer);
  count(call, true);
  return true;
}

MessageQueue::Attempt MessageQueue::pass_directly(const Call& call) {
  constexpr int kLooksPerAttempt = 64;  // They are much cheaper than an attempt.
  if (call.collective == Collective::send) return send_directly(call) ? Attempt::done : Attempt::no_way;
  PeerQueue* const peer = queue_for_passing(call);
  if (peer == nullptr || !can_receive_directly(*peer, call.tag)) return Attempt::no_way;
  std::span<const std::byte> arrived;
  for (int looks = 0; looks < kLooksPerAttempt && arrived.empty(); ++looks) arrived = peek_past_credit(*peer);
  if (arrived.empty()) return Attempt::not_yet;
  const std::optional<Envelope> envelope = envelope_in(arrived);
  return envelope && receive_directly(*peer, call, *envelope) ? Attempt::done : Attempt::no_way;
}

// No receive waits before all sends have gone. An arrival is for the first receive with its sender and tag.
MessageQueue::Attempt MessageQueue::pass_directly(std::list<Operation>& group, std::list<Operation>& passed) {
  for (auto next = group.begin(); next != group.end();) {
    const auto send = next++;
    if (send->call.collective != Collective::send) continue;
    if (!send_directly(send->call)) return Attempt::no_way;
    passed.splice(passed.end(), group, send);
  }
  for (auto awaited = group.begin(); awaited != group.end();) {
    PeerQueue* const peer = queue_for_passing(awaited->call);
    if (peer == nullptr || !can_receive_directly(*peer, awaited->call.tag)) return Attempt::no_way;
    const std::span<const std::byte> arrived = peek_past_credit(*peer);
    if (arrived.empty()) {
      ++awaited;
      continue;
    }
    const std::optional<Envelope> envelope = envelope_in(arrived);
    const auto receive = std::ranges::find_if(group, [&](const Operation& one) {
      return envelope && one.call.peer == peer->rank && one.call.tag == envelope->tag;
    });
    if (receive == group.end() || !can_receive_directly(*peer, receive->call.tag) ||
        !receive_directly(*peer, receive->call, *envelope))
      return Attempt::no_way;
    if (receive == awaited) ++awaited;
    passed.splice(passed.end(), group, receive);
  }
  return group.empty() ? Attempt::done : Attempt::not_yet;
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
