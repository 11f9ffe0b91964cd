#pragma once

#include <deque>

#include "paths/gpu/ahead/bounce.h"
#include "paths/gpu/ahead/peer_habit.h"
#include "paths/gpu/nccl_link.h"

namespace unisono::impl {

// How messages that go ahead travel. The first between two ranks finds out.
enum class MessageWay : uint8_t {
  unknown,
  shared_gpu,
  common_nccl,  // The communicator that all ranks have together. It runs one launch at a time.
  own_nccl,
  withdrawn,  // This one message takes the way of those that wait.
};

// Hands out places in a ring, and knows whose turn it was before. A place does not wrap around.
class RingCursor {
 public:
  struct Place {
    size_t offset;
    uint64_t previous;  // The last message that must have been taken before it is filled.
  };

  explicit RingCursor(size_t capacity) : capacity_(capacity) {}

  Place take(size_t bytes, uint64_t message) {
    bytes = round_up(bytes, kCacheLine);
    if (position_ % capacity_ + bytes > capacity_) position_ = round_up(position_, capacity_);
    const uint64_t start = std::exchange(position_, position_ + bytes);
    for (; !users_.empty() && users_.front().first + capacity_ < position_; users_.pop_front())
      previous_ = users_.front().second;
    users_.emplace_back(start, message);
    return {start % capacity_, previous_};
  }

 private:
  size_t capacity_;
  uint64_t position_ = 0;
  uint64_t previous_ = 0;
  std::deque<std::pair<uint64_t, uint64_t>> users_;  // Where each began, and its number.
};

// One rank's end of the messages to, or from, one other. They have tag 0, and so are matched in the order of their
// numbers.
struct MessageLink {
  static constexpr size_t kDeviceRingBytes = 4 * kMiB;

  // By Enqueueing::is_single. A single nonblocking message may have to pass what was launched before it.
  std::array<std::atomic<MessageWay>, 2> ways{};
  // Of the messages whose way was not known when they were made. They find it one after the other.
  uint64_t questions = 0;
  uint64_t answers = 0;
  std::shared_ptr<NcclLink> nccl;

  // Whichever launch is first has the rest, which are for a shared GPU.
  LinkArea* area = nullptr;
  uint64_t count = 0;
  uint64_t latest_stream = 0;
  PeerHabit habit;
  RingCursor host_ring{LinkArea::kRingBytes};
  RingCursor device_ring{kDeviceRingBytes};
  std::shared_ptr<ExportableMemory> device_ring_memory;
  Bounce bounce;
  uint64_t latest_bounced = 0;

  std::atomic<uint64_t> enqueued = 0;  // The count, for any thread.
  std::atomic<size_t> device_bytes = 0;
};

}  // namespace unisono::impl
