// The part of MessageLaunch that gives each message its place and its number, before anything is enqueued.

#include "paths/gpu/ahead/message_launch.h"

namespace unisono::impl {
namespace {

// So much of one launch always fits the ring once the earlier ones have been taken.
constexpr size_t kMostShortBytesOfLink = 256 * kKiB;

static_assert(LinkArea::kRingBytes / kCacheLine << MessageLaunch::kNoteShift <= UINT16_MAX);

size_t room_for(size_t bytes) { return round_up(bytes, kCacheLine); }

}  // namespace

void MessageLaunch::note_ways() {
  may_use_common_nccl = std::ranges::any_of(messages, [](const Message& message) {
    return message.way == MessageWay::common_nccl ||
           (message.way == MessageWay::unknown && !message.call->enqueueing->is_single);
  });
}

// A direct one leaves once it is enqueued. If that fails, so has the communicator.
void MessageLaunch::end_call() {
  if (resources_.membership.failure.is_set()) leave();
}

bool MessageLaunch::is_single() const {
  const Message& message = messages.front();
  return !is_captured_ && message.way != MessageWay::withdrawn && message.call->enqueueing->is_single;
}

// NCCL has room for a send of this length, and so has the ring on the GPU.
bool MessageLaunch::is_single_that_waits() const {
  const Message& message = messages.front();
  if (!is_single()) return false;
  return !message.sends ||
         message.bytes > (message.way == MessageWay::shared_gpu ? MessageLink::kDeviceRingBytes : kMiB);
}

bool MessageLaunch::needs_patience() const {
  return is_single_that_waits() && !budget_.lets_wait(messages.front().link, stream_key());
}

bool MessageLaunch::lacks_queue() const { return is_single() && !budget_.lets_work(stream_key()); }

// A patient one needs no queue while it waits in its host half. A receive on a shared GPU does that first of all.
void MessageLaunch::take_queue() {
  const Message& message = messages.front();
  if (!is_patient_) {
    if (is_single_that_waits()) budget_.note_wait(message.link, wait_);
    budget_.note_work(stream_key(), wait_, *wait_->ended, wait_->mark);
  } else if (message.way != MessageWay::shared_gpu) {
    budget_.note_work(stream_key(), wait_, *wait_->begun, wait_->mark);
  } else if (message.sends) {
    budget_.note_work(stream_key(), wait_, message.link->area->sent, message.number);
  }
}

void MessageLaunch::plan_send(Message& message, size_t& short_bytes, std::map<MessageLink*, size_t>& bounced) {
  MessageLink& link = *message.link;
  const Allocation allocation = find_allocation(message.call->in);
  message.own = allocation.address;
  if (message.bytes <= kLongestShortMessage && allocation.is_on_device() &&
      short_bytes + room_for(message.bytes) <= kMostShortBytesOfLink) {
    short_bytes += room_for(message.bytes);
    const RingCursor::Place place = link.host_ring.take(message.bytes, message.number);
    message.ring_place = &link.area->ring.at(place.offset);
    message.previous = place.previous;
    message.note = 1 | kIsInHostRing | place.offset / kCacheLine << kNoteShift;
    return;
  }
  // Among others, a send that waits for room would hold up the rest.
  if (messages.size() == 1 && message.bytes <= MessageLink::kDeviceRingBytes) {
    if (!link.device_ring_memory)
      link.device_ring_memory = std::make_shared<ExportableMemory>(MessageLink::kDeviceRingBytes);
    link.device_bytes = link.device_ring_memory->bytes();
    const RingCursor::Place place = link.device_ring.take(message.bytes, message.number);
    message.copy = link.device_ring_memory->address() + place.offset;
    message.previous = place.previous;
    return;
  }
  message.waits_until_taken = true;
  if (const std::optional<BufferHandle> handle =
          resources_.peers.share(allocation, message.bytes, message.peer, false)) {
    message.handle = *handle;
  } else {
    bounced[&link] += room_for(message.bytes);
  }
}

void MessageLaunch::plan_bounces(const std::map<MessageLink*, size_t>& bounced) {
  for (const auto& [link, bytes] : bounced) {
    CUdeviceptr next = wait_->bounces.emplace_back(link->bounce.take(bytes))->address();
    const uint64_t previous = link->latest_bounced;
    for (Message* message : sends_) {
      const bool is_shared = message->handle.kind != BufferHandle::Kind::address || message->handle.offset != 0;
      if (message->link != link || !message->waits_until_taken || is_shared) continue;
      message->copy = std::exchange(next, next + room_for(message->bytes));
      message->previous = previous;
      link->latest_bounced = message->number;
    }
  }
  for (Message* message : sends_) {
    if (message->copy == 0) continue;
    const std::optional<BufferHandle> handle =
        resources_.peers.share(find_allocation(pointer_to(message->copy)), message->bytes, message->peer, false);
    if (!handle) fail(UNISONO_UNSUPPORTED, "CUDA cannot share memory between processes on this system");
    message->handle = *handle;
  }
}

// A sender whose messages are not all short waits for this stream, and so must not be kept behind another. With two
// such, a stream cannot know whom to serve first. Their host halves then watch the senders' streams, and hand the
// messages to this one's kernels as they come.
void MessageLaunch::plan_receives() {
  std::map<const MessageLink*, size_t> short_bytes;
  for (Message* message : receives_) {
    message->own = find_allocation(message->call->out).address;
    short_bytes[message->link] +=
        message->bytes <= kLongestShortMessage ? room_for(message->bytes) : kMostShortBytesOfLink + 1;
  }
  const auto has_waiting_sender = [&](const Message* message) {
    return short_bytes[message->link] > kMostShortBytesOfLink && message->peer != resources_.roster.rank;
  };
  if (short_bytes.size() < 2) return;
  const std::span urgent(receives_.begin(), std::ranges::stable_partition(receives_, has_waiting_sender).begin());
  if (std::ranges::all_of(urgent, [&](const Message* message) { return message->link == urgent.front()->link; }))
    return;
  relayed_ = urgent.size();
  for (Message* message : urgent) message->is_relayed = true;
}

void MessageLaunch::plan_on_shared_gpu(Message& message) {
  const int rank = resources_.roster.rank;
  MessageLink& link = *message.link;
  if (link.area == nullptr)
    link.area = message.sends ? &resources_.peers.link(rank, message.peer) : &resources_.peers.link(message.peer, rank);
  message.number = ++link.count;
  (message.sends ? sends_ : receives_).push_back(&message);
}

void MessageLaunch::plan_wait(const std::map<MessageLink*, size_t>& bounced) {
  size_t gates = 0;
  for (Message* message : receives_) message->gate = gates++;
  for (Message* message : by_nccl_) message->gate = message->sends ? 0 : gates++;
  wait_ = StreamWatch::make_wait(workspace_, *messages.front().call, gates * kGateBytes);
  for (const Message& message : messages) {
    if (&message != &messages.front()) wait_->messages.emplace_back(message.peer, message.sends);
  }
  for (size_t gate = 0; gate < gates; ++gate) wait_->gates.push_back(&gate_of(gate));
  plan_bounces(bounced);
  if (!receives_.empty()) wait_->lane = workspace_->kernels().take_lane();
  resources_.watch.add(wait_);
  if (is_single()) take_queue();
}

void MessageLaunch::plan() {
  for (Message& message : messages) {
    const MessageWay way = message.way;
    if (way == MessageWay::withdrawn) continue;
    message.note = 1 | uint16_t(way) << kNoteShift;
    resources_.message_counters.add(way == MessageWay::shared_gpu ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES,
                                    message.bytes);
    if (message.bytes == 0) continue;
    if (way == MessageWay::shared_gpu) {
      plan_on_shared_gpu(message);
    } else {
      message.own = find_allocation(message.sends ? message.call->in : message.call->out).address;
      by_nccl_.push_back(&message);
    }
  }
  std::map<MessageLink*, size_t> short_bytes;
  std::map<MessageLink*, size_t> bounced;
  for (Message* message : sends_) plan_send(*message, short_bytes[message->link], bounced);
  plan_receives();
  if (!is_captured_ && has_work()) plan_wait(bounced);
  stage = Stage::planned;
}

}  // namespace unisono::impl
