#include "cpu/copies.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/caches.h"
#include "cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/copies.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unisono::impl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <bool Streaming = false>
HWY_INLINE void copy_line(std::byte* to, const std::byte* from) {
  // Callers' buffers are seldom aligned to lines, and then every vector as wide as a line would straddle two.
  const hn::CappedTag<uint8_t, kCacheLine / 2> tag;
  for (size_t done = 0; done < kCacheLine; done += hn::Lanes(tag)) {
    const auto bytes = hn::LoadU(tag, reinterpret_cast<const uint8_t*>(from + done));
    auto* const target = reinterpret_cast<uint8_t*>(to + done);
    Streaming ? hn::Stream(bytes, tag, target) : hn::StoreU(bytes, tag, target);
  }
}

// Empties `from` into `to`, and with Refills fills it again from `refill`. With Owns, it takes the lines of `from` away
// from other caches, for a write that is to come.
template <bool Streaming, bool Owns, bool Refills>
HWY_INLINE void copy_lines(std::byte* to, const std::byte* from, const std::byte* refill, size_t bytes) {
  const auto copy_part = [&](size_t offset, size_t length) {
    if (length == 0) return;
    std::memcpy(to + offset, from + offset, length);
    if constexpr (Refills) std::memcpy(const_cast<std::byte*>(from) + offset, refill + offset, length);
  };
  const auto prefetch = [=](size_t offset) {
    Owns ? prefetch_to_write(from + offset) : prefetch_to_read(from + offset);
    if constexpr (Refills) prefetch_to_read(refill + offset);
    if constexpr (!Streaming) prefetch_to_write(to + offset);
  };
  // Only whole lines are streamed: a partly written line costs a trip to memory of its own.
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  const size_t tail = head + round_down(bytes - head, kCacheLine);
  const size_t end_of_prefetching = cache_habits().prefetches_copies ? tail : 0;
  for (size_t offset = head; offset < std::min(end_of_prefetching, head + kPrefetchBytes); offset += kCacheLine) {
    prefetch(offset);
  }
  copy_part(0, head);
  for (size_t offset = head; offset < tail; offset += kCacheLine) {
    if (offset + kPrefetchBytes < end_of_prefetching) prefetch(offset + kPrefetchBytes);
    copy_line<Streaming>(to + offset, from + offset);
    if constexpr (Refills) copy_line(const_cast<std::byte*>(from) + offset, refill + offset);
  }
  copy_part(tail, bytes - tail);
  if constexpr (Streaming) hwy::FlushStream();
}

void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, bool streaming) {
  streaming ? copy_lines<true, false, false>(to, from, nullptr, bytes)
            : copy_lines<false, false, false>(to, from, nullptr, bytes);
}

template <bool Streaming>
HWY_INLINE void empty_and_refill(const Turnover& turn, size_t both) {
  copy_lines<Streaming, true, true>(turn.out, turn.slot, turn.in, both);
  copy_lines<Streaming, true, false>(turn.out + both, turn.slot + both, nullptr, turn.out_bytes - both);
}

void empty_slot(const Turnover& turn, size_t refilled) {
  turn.streaming ? empty_and_refill<true>(turn, refilled) : empty_and_refill<false>(turn, refilled);
}

}  // namespace
}  // namespace unisono::impl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unisono::impl {

void copy_by_lines(std::byte* to, const std::byte* from, size_t bytes) {
  UNISONO_DISPATCH(copy_bytes)(to, from, bytes, false);
}

void copy_ahead(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes > kPrefetchBytes && cache_habits().prefetches_copies) return copy_by_lines(to, from, bytes);
  copy_plain(to, from, bytes);
}

void copy_streaming(std::byte* to, const std::byte* from, size_t bytes) {
  UNISONO_DISPATCH(copy_bytes)(to, from, bytes, true);
}

void turn_over(const Turnover& turn) {
  size_t refilled = 0;
  if (turn.out_bytes > kPrefetchBytes) {
    refilled = std::min(turn.out_bytes, turn.in_bytes);
    UNISONO_DISPATCH(empty_slot)(turn, refilled);
  } else if (turn.out_bytes != 0) {
    (turn.streaming ? copy_streaming : copy_plain)(turn.out, turn.slot, turn.out_bytes);
  }
  copy_plain(turn.slot + refilled, turn.in + refilled, turn.in_bytes - refilled);
}

}  // namespace unisono::impl
#endif
