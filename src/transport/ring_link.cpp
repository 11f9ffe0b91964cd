#include "transport/ring_link.h"

#include <bit>

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

constexpr size_t kPage = 4 * kKiB;

// The bytes that have ever passed each end. The data lies behind.
struct Ring {
  alignas(2 * kCacheLine) std::atomic<uint64_t> written;
  std::atomic<uint64_t> rewound_at;  // From here the writer went on at the start of the data.
  alignas(2 * kCacheLine) std::atomic<uint64_t> read;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

size_t ring_capacity(int local_ranks) { return std::clamp(std::bit_floor(kMiB / local_ranks), 4 * kKiB, 256 * kKiB); }
size_t ring_stride(int local_ranks) { return ring_capacity(local_ranks) + kPage; }

class RingLink final : public Link {
 public:
  RingLink(Ring& out, Ring& in, size_t capacity, Doorbell peer)
      : out_(out), in_(in), capacity_(capacity), peer_(peer) {}

  // At most a quarter of the ring at a time, so that the two ends copy side by side.
  Progress test_send() override {
    if (unsent_.empty()) return Progress::done;
    rewind_if_empty();
    if (written_ - known_read_ > capacity_ - capacity_ / 4) refresh_read();
    const uint64_t start = written_;
    const uint64_t limit = std::min(start + capacity_ / 4, known_read_ + capacity_);
    while (!unsent_.empty() && written_ < limit) {
      const auto* from = static_cast<const std::byte*>(unsent_.front().iov_base);
      const size_t length = std::min(unsent_.front().iov_len, limit - written_);
      pass(written_, length,
           [&](size_t place, size_t done, size_t bytes) { copy_plain(out_.data() + place, from + done, bytes); });
      consume(unsent_, length);
    }
    if (written_ != start) publish(out_.written, written_);
    return progress_of(unsent_.empty(), written_ != start);
  }

  Progress test_receive() override {
    if (unfilled_.empty()) return Progress::done;
    if (known_written_ == read_) {
      known_written_ = in_.written.load(std::memory_order_acquire);
      if (known_written_ == read_) return Progress::stuck;
      if (in_.rewound_at.load(std::memory_order_relaxed) == read_) read_ = round_up(read_, capacity_);
    }
    const size_t length = std::min({unfilled_.size(), known_written_ - read_, capacity_ / 4});
    pass(read_, length,
         [&](size_t place, size_t done, size_t bytes) { copy_plain(&unfilled_[done], in_.data() + place, bytes); });
    unfilled_ = unfilled_.subspan(length);
    publish(in_.read, read_);
    return progress_of(unfilled_.empty(), true);
  }

 private:
  // The reader has not followed a rewind until it reads again, and meanwhile shows an earlier place.
  void refresh_read() { known_read_ = std::max(known_read_, out_.read.load(std::memory_order_acquire)); }

  // Short transfers thus stay on the ring's first page, however many there are. Only an empty ring is rewound, so the
  // reader stands exactly at the mark, and has passed it before the next is set.
  void rewind_if_empty() {
    size_t bytes = 0;
    for (const iovec& part : unsent_.first(std::min<size_t>(unsent_.size(), 2))) bytes += part.iov_len;
    if (bytes == 0 || bytes > kPage || (written_ & (capacity_ - 1)) + bytes <= kPage - sizeof(Ring)) return;
    refresh_read();
    if (known_read_ != written_) return;
    out_.rewound_at.store(written_, std::memory_order_relaxed);
    known_read_ = written_ = round_up(written_, capacity_);
  }

  template <class Copy>
  void pass(uint64_t& position, size_t bytes, const Copy& copy) const {
    const size_t place = position & (capacity_ - 1);
    const size_t before_the_end = std::min(bytes, capacity_ - place);
    if (bytes != 0) copy(place, 0, before_the_end);
    if (bytes != before_the_end) copy(0, before_the_end, bytes - before_the_end);
    position += bytes;
  }

  void publish(std::atomic<uint64_t>& counter, uint64_t position) const {
    counter.store(position, std::memory_order_release);
    peer_.ring();
  }

  Ring& out_;
  Ring& in_;
  size_t capacity_;
  Doorbell peer_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
  // The other end's counters as last seen. Reading them is a cache miss, so it happens only when these fall short.
  uint64_t known_read_ = 0;
  uint64_t known_written_ = 0;
};

}  // namespace

size_t Rings::bytes_for(int local_ranks) { return kLanes * local_ranks * local_ranks * ring_stride(local_ranks); }

std::unique_ptr<Link> Rings::open(int local_rank, Lane lane) const {
  const auto ring = [&](int from, int to) -> Ring& {
    const size_t index = (size_t(lane) * local_ranks_ + from) * local_ranks_ + to;
    return *reinterpret_cast<Ring*>(memory_ + index * ring_stride(local_ranks_));
  };
  return std::make_unique<RingLink>(ring(own_, local_rank), ring(local_rank, own_), ring_capacity(local_ranks_),
                                    Doorbell{&doorbells_, local_rank, lane});
}

}  // namespace unisono::impl
