#include "transport/ring_link.h"

#include <bit>

#include "cpu/copies.h"
#include "cpu/streaming_trial.h"
#include "transport/traded_slots.h"

namespace unisono::impl {
namespace {

constexpr size_t kPage = 4 * kKiB;

// A ring holds frames. Each begins a cache line with its length, which is zero until all of it is there; so a short one
// reaches the reader in the very line that it polls. Positions count all bytes that have ever passed.
// A frame whose data is in a slot is one line, and has the slot's number, plus one, in the upper half of its length.
using Length = uint64_t;
constexpr int kSlotShift = 32;
using Head = std::array<std::byte, kCacheLine - sizeof(Length)>;

struct Ring {
  alignas(2 * kCacheLine) std::atomic<uint64_t> rewound_at;  // From here the writer went on at the start of the data.
  alignas(2 * kCacheLine) std::atomic<uint64_t> read;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

size_t ring_capacity(int local_ranks) { return std::clamp(std::bit_floor(kMiB / local_ranks), 4 * kKiB, 256 * kKiB); }
size_t slot_count(int local_ranks) {
  return std::min(ring_capacity(local_ranks) / std::bit_floor(TradedSlots::kBytes), TradedSlots::kMostForEachEnd);
}
size_t slots_offset(int local_ranks) { return ring_capacity(local_ranks) + kPage; }
size_t ring_stride(int local_ranks) {
  return slots_offset(local_ranks) + round_up(slot_count(local_ranks) * TradedSlots::kBytes, kPage);
}
size_t frame_bytes(size_t payload) { return round_up(sizeof(Length) + payload, kCacheLine); }

size_t bytes_in(std::span<const iovec> parts) {
  size_t bytes = 0;
  for (const iovec& part : parts) bytes += part.iov_len;
  return bytes;
}

class RingLink final : public Link {
 public:
  RingLink(Ring& out, Ring& in, size_t capacity, const TradedSlots& slots, Doorbell peer)
      : out_(out), in_(in), capacity_(capacity), peer_(peer), slots_(slots) {}

  // A long transfer goes in several frames, so that the two ends copy side by side.
  Progress test_send() override {
    size_t unsent = bytes_in(unsent_);
    if (unsent <= kPage) rewind_if_empty(slots_.has_any() ? std::min(unsent, sizeof(Head)) : unsent);
    const size_t longest =
        std::min(capacity_ / 4, std::clamp(frame_bytes(unsent / frames_per_transfer_), kPage + kCacheLine, 8 * kPage));
    const uint64_t start = written_;
    while (unsent > sizeof(Head) && slots_.has_any() && has_room_for(kCacheLine))
      unsent -= write_slot(std::min({unsent, 2 * longest, TradedSlots::kBytes}));
    while (unsent != 0 && written_ - start < capacity_) {
      const size_t frame = keep_off_mark(std::min({frame_bytes(unsent), longest, capacity_ - place_of(written_)}));
      if (!has_room_for(frame)) break;
      unsent -= write_frame(std::min(unsent, frame - sizeof(Length)));
    }
    if (unsent == 0) unsent_ = {};
    return progress_of(unsent == 0, written_ != start);
  }

  bool send_at_once(std::span<iovec> parts) override {
    constexpr size_t kMostFrames = 12;
    const size_t bytes = bytes_in(parts);
    if (!has_room_for(frame_bytes(bytes) + kMostFrames * kCacheLine)) return false;
    if (bytes == 0 || bytes > sizeof(Head)) {
      post_send(parts);
      return test_send() == Progress::done;
    }
    // A frame of one line can neither wrap nor cover the mark.
    rewind_if_empty(bytes);
    Head head{};
    for (std::byte* to = head.data(); const iovec& part : parts) {
      copy_plain(to, static_cast<const std::byte*>(part.iov_base), part.iov_len);
      to += part.iov_len;
    }
    end_frame_at(written_ + kCacheLine);
    publish(head, bytes);
    take_back_lines(kCacheLine);
    return true;
  }

  Progress test_receive() override {
    size_t taken = 0;
    while (!unfilled_.empty() && taken < capacity_ && !peek().empty()) {
      const size_t bytes = std::min(unfilled_.size(), unread_.size());
      copy_ahead(unfilled_.data(), unread_.data(), bytes);
      unfilled_ = unfilled_.subspan(bytes);
      skip(bytes);
      taken += bytes;
    }
    return progress_of(unfilled_.empty(), taken != 0);
  }

  // After a rewind, a later frame may begin where the reader stands. So the mark counts, and is read second.
  std::span<const std::byte> peek() override {
    if (!unread_.empty()) return unread_;
    Length length = length_at(in_, read_).load(std::memory_order_acquire);
    if (place_of(read_) != 0 && in_.rewound_at.load(std::memory_order_acquire) == read_) {
      read_ = round_up(read_, capacity_);
      length = length_at(in_, read_).load(std::memory_order_acquire);
    }
    if (length == 0) return {};
    if (length >> kSlotShift != 0) return enter_slot(length);
    if (length > sizeof(Head)) slots_.count_received(length);
    unread_ = {in_.data() + place_of(read_) + sizeof(Length), length};
    read_ += frame_bytes(length);
    prefetch_to_read(unread_.data() + kCacheLine - sizeof(Length),
                     std::min(frame_bytes(length) - kCacheLine, 2 * kKiB));
    return unread_;
  }

  void skip(size_t bytes) override {
    unread_ = unread_.subspan(bytes);
    if (!unread_.empty()) return;
    if (slot_) slots_.keep(*std::exchange(slot_, {}));
    in_.read.store(read_, std::memory_order_release);
    peer_.ring();
  }

 private:
  [[nodiscard]] size_t place_of(uint64_t position) const { return position & (capacity_ - 1); }
  [[nodiscard]] std::atomic_ref<Length> length_at(Ring& ring, uint64_t position) const {
    return std::atomic_ref(*reinterpret_cast<Length*>(ring.data() + place_of(position)));
  }

  // The reader has not followed a rewind until it reads again, and meanwhile shows an earlier place.
  void refresh_read() { known_read_ = std::max(known_read_, out_.read.load(std::memory_order_acquire)); }

  // Also for the length behind it.
  bool has_room_for(size_t frame) {
    if (written_ + frame >= known_read_ + capacity_) refresh_read();
    return written_ + frame < known_read_ + capacity_;
  }

  // The reader will look behind the frame as soon as it has it, where old data must not pass for a length.
  void end_frame_at(uint64_t next) { length_at(out_, next).store(0, std::memory_order_relaxed); }

  // The reader polls the first line, and would take it back between two writes. So that is written last, in one go.
  void publish(const Head& head, size_t payload) {
    std::memcpy(out_.data() + place_of(written_) + sizeof(Length), head.data(), head.size());
    length_at(out_, written_).store(payload, std::memory_order_release);
    written_ += frame_bytes(payload);
    peer_.ring();
  }

  // The next frame is likely to be as long as the last. Nobody polls its other lines, so they are taken back early.
  void take_back_lines(size_t last_frame) {
    const size_t likely = std::min({last_frame, 2 * kKiB, known_read_ + capacity_ - written_ - kCacheLine});
    for (size_t ahead = kCacheLine; ahead <= likely; ahead += kCacheLine)
      prefetch_to_write(out_.data() + place_of(written_ + ahead));
  }

  size_t write_frame(size_t payload) {
    end_frame_at(written_ + frame_bytes(payload));
    Head head{};
    take_unsent(head.data(), std::min(payload, head.size()), false);
    const size_t rest = payload - std::min(payload, head.size());
    const auto take_rest = [&](bool streaming) {
      take_unsent(out_.data() + place_of(written_) + kCacheLine, rest, streaming);
    };
    rest >= kPage ? trial_.fill(rest, take_rest) : take_rest(false);
    publish(head, payload);
    // Not if the next frame may be streamed over them.
    if (rest < kPage || !cache_habits().has_chiplets) take_back_lines(frame_bytes(payload));
    return payload;
  }

  // A frame of one line can neither wrap nor cover the mark.
  size_t write_slot(size_t payload) {
    const TradedSlots::Number slot = slots_.take();
    end_frame_at(written_ + kCacheLine);
    take_unsent(slots_.data(slot), payload, false);
    length_at(out_, written_).store(Length(slot + 1) << kSlotShift | payload, std::memory_order_release);
    written_ += kCacheLine;
    peer_.ring();
    take_back_lines(kCacheLine);
    return payload;
  }

  // Its lines are fetched for writing, since this end is the next to fill it.
  std::span<const std::byte> enter_slot(Length length) {
    slot_ = TradedSlots::Number((length >> kSlotShift) - 1);
    unread_ = {slots_.data(*slot_), uint32_t(length)};
    read_ += kCacheLine;
    slots_.count_received(unread_.size());
    prefetch_to_write(unread_.data(), std::min(unread_.size(), 2 * kKiB));
    if (unread_.size() > kPage) prefetch_to_read(in_.data() + place_of(read_));  // More is likely to follow.
    return unread_;
  }

  void take_unsent(std::byte* to, size_t bytes, bool streaming) {
    for (size_t done = 0; done < bytes;) {
      const size_t part = std::min(unsent_.front().iov_len, bytes - done);
      (streaming ? copy_streaming : copy_ahead)(to + done, static_cast<const std::byte*>(unsent_.front().iov_base),
                                                part);
      consume(unsent_, part);
      done += part;
    }
  }

  // Short transfers thus stay on the ring's first page, however many there are. Only an empty ring is rewound, so the
  // reader stands exactly at the mark, and has passed it before the next is set.
  void rewind_if_empty(size_t payload) {
    const size_t place = place_of(written_);
    if (payload == 0 || place == 0 || place + frame_bytes(payload) < kPage - sizeof(Ring)) return;
    refresh_read();
    if (known_read_ != written_) return;
    length_at(out_, 0).store(0, std::memory_order_relaxed);
    out_.rewound_at.store(mark_ = written_, std::memory_order_release);
    known_read_ = written_ = round_up(written_, capacity_);
  }

  // A reader that has not followed the rewind yet still polls the length at the mark, so no payload may cover that.
  size_t keep_off_mark(size_t frame) {
    const uint64_t again = mark_ + capacity_;
    const bool covers = written_ < again && again < written_ + frame;
    return covers && out_.read.load(std::memory_order_acquire) <= mark_ ? again - written_ : frame;
  }

  Ring& out_;
  Ring& in_;
  size_t capacity_;
  Doorbell peer_;
  uint64_t written_ = 0;
  uint64_t mark_ = 0;
  StreamingTrial trial_{StreamingTrial::kLeastGainOfShortFills};
  size_t frames_per_transfer_ = cache_habits().has_chiplets ? 4 : 8;  // A frame that is streamed ends with a fence.
  uint64_t read_ = 0;                                                 // Up to the end of the frame that is being read.
  std::span<const std::byte> unread_;                                 // Of that frame.
  uint64_t known_read_ = 0;  // Reading the other end's count is a cache miss, so it happens only when this falls short.
  std::optional<TradedSlots::Number> slot_;  // If the frame that is being read has one.
  TradedSlots slots_;
};

}  // namespace

size_t Rings::bytes_for(int local_ranks) { return kLanes * local_ranks * local_ranks * ring_stride(local_ranks); }

std::unique_ptr<Link> Rings::open(int local_rank, Lane lane) const {
  const auto ring = [&](int from, int to) -> Ring& {
    const size_t index = (size_t(lane) * local_ranks_ + from) * local_ranks_ + to;
    return *reinterpret_cast<Ring*>(memory_ + index * ring_stride(local_ranks_));
  };
  const auto home = [&](int from, int to) {
    return reinterpret_cast<std::byte*>(&ring(from, to)) + slots_offset(local_ranks_);
  };
  const auto [lower, higher] = std::minmax(own_, local_rank);
  const TradedSlots slots({home(lower, higher), home(higher, lower)}, own_ == lower ? 0 : 1, slot_count(local_ranks_));
  return std::make_unique<RingLink>(ring(own_, local_rank), ring(local_rank, own_), ring_capacity(local_ranks_), slots,
                                    Doorbell{&doorbells_, local_rank, lane});
}

}  // namespace unisono::impl
