#include "transport/ring_channel.h"

#include <bit>

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

// The bytes that have ever passed each end. The data lies behind.
struct Ring {
  alignas(2 * kCacheLine) std::atomic<uint64_t> written;
  alignas(2 * kCacheLine) std::atomic<uint64_t> read;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

size_t ring_capacity(int seats) { return std::clamp(std::bit_floor(kMiB / seats), 4 * kKiB, 256 * kKiB); }

class RingChannel final : public Channel {
 public:
  RingChannel(Ring& out, Ring& in, size_t capacity, Doorbells doorbells, int peer_seat)
      : out_(out), in_(in), capacity_(capacity), doorbells_(doorbells), peer_seat_(peer_seat) {}

  // At most a quarter of the ring at a time, so that the two ends copy side by side.
  size_t send(std::span<const iovec> parts) override {
    if (written_ - known_read_ > capacity_ - capacity_ / 4) known_read_ = out_.read.load(std::memory_order_acquire);
    const uint64_t start = written_;
    const uint64_t limit = std::min(start + capacity_ / 4, known_read_ + capacity_);
    for (; !parts.empty() && written_ < limit; parts = parts.subspan(1)) {
      const auto* from = static_cast<const std::byte*>(parts.front().iov_base);
      pass(written_, std::min(parts.front().iov_len, limit - written_),
           [&](size_t place, size_t done, size_t bytes) { copy_plain(out_.data() + place, from + done, bytes); });
    }
    return publish(out_.written, start, written_);
  }

  size_t receive(std::byte* data, size_t capacity) override {
    if (known_written_ == read_) known_written_ = in_.written.load(std::memory_order_acquire);
    const uint64_t start = read_;
    pass(read_, std::min({capacity, known_written_ - read_, capacity_ / 4}),
         [&](size_t place, size_t done, size_t bytes) { copy_plain(data + done, in_.data() + place, bytes); });
    return publish(in_.read, start, read_);
  }

 private:
  template <class Copy>
  void pass(uint64_t& position, size_t bytes, const Copy& copy) const {
    const size_t place = position & (capacity_ - 1);
    const size_t before_the_end = std::min(bytes, capacity_ - place);
    if (bytes != 0) copy(place, 0, before_the_end);
    if (bytes != before_the_end) copy(0, before_the_end, bytes - before_the_end);
    position += bytes;
  }

  size_t publish(std::atomic<uint64_t>& counter, uint64_t start, uint64_t end) const {
    if (end == start) return 0;
    counter.store(end, std::memory_order_release);
    doorbells_.ring(peer_seat_);
    return end - start;
  }

  Ring& out_;
  Ring& in_;
  size_t capacity_;
  Doorbells doorbells_;
  int peer_seat_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
  // The other end's counters as last seen. Reading them is a cache miss, so it happens only when these fall short.
  uint64_t known_read_ = 0;
  uint64_t known_written_ = 0;
};

}  // namespace

size_t Rings::bytes_for(int seats) { return kLanes * seats * seats * (sizeof(Ring) + ring_capacity(seats)); }

std::unique_ptr<Channel> Rings::open(int seat, Lane lane) const {
  const size_t capacity = ring_capacity(seats_);
  const auto ring = [&](int from, int to) -> Ring& {
    return *reinterpret_cast<Ring*>(memory_ +
                                    ((size_t(lane) * seats_ + from) * seats_ + to) * (sizeof(Ring) + capacity));
  };
  return std::make_unique<RingChannel>(ring(own_seat_, seat), ring(seat, own_seat_), capacity, doorbells_, seat);
}

}  // namespace unisono::impl
