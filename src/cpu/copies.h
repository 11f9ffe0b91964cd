// Copies of callers' data, each made in the way that suits the processor.
#pragma once

#include <cstddef>
#include <cstring>

#include "cpu/caches.h"

namespace unisono::impl {

// Never hands more than a line to memcpy.
void copy_by_lines(std::byte* to, const std::byte* from, size_t bytes);

// The pointers may be null if there are no bytes.
[[gnu::always_inline]] inline void copy_plain(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kLongestVectorMemcpy = 2 * kKiB;  // Beyond it, glibc turns to `rep movsb`.
  if (bytes > kLongestVectorMemcpy && cache_habits().memcpy_crawls) return copy_by_lines(to, from, bytes);
  if (bytes != 0) std::memcpy(to, from, bytes);
}

// For lines that are in another core's cache, or in none.
void copy_ahead(std::byte* to, const std::byte* from, size_t bytes);

// Writes past the cache.
void copy_streaming(std::byte* to, const std::byte* from, size_t bytes);

// A slot is emptied into `out` and refilled from `in`. Either length may be zero.
struct Turnover {
  std::byte* slot;
  std::byte* out;
  size_t out_bytes;
  const std::byte* in;
  size_t in_bytes;
  bool streaming;  // Whether `out` is written past the cache.
};

// In one pass, so that the waits for the slot, the input and the output overlap.
void turn_over(const Turnover& turnover);

}  // namespace unisono::impl
