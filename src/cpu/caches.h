// Ways to fetch lines that are in another core's cache, or in none.
#pragma once

#include <cstddef>

#include "base/bytes.h"

namespace unisono::impl {

// What has measured faster on this kind of processor.
struct CacheHabits {
  // Intel's hardware prefetchers stop at each page, and fetch lines only for reading. On Zen 3 only copies gain.
  // On Zen 5 nothing does, and memcpy moves lines between cores in little over half the time.
  bool prefetches_copies = false;
  bool prefetches_reductions = false;
  bool streams = true;      // Skylake servers write to memory faster through the cache than past it.
  bool overwrites = false;  // Their memcpy takes shared lines without fetching them, and so beats prefetching.
  // On Zen 3 and 4, long copies of glibc and the kernel can be many times slower at some alignments.
  bool memcpy_crawls = false;
  bool kernel_copies_gain = true;  // Over two copies side by side. From Zen 3 on they do not.
  bool has_chiplets = false;       // Between AMD's, lines can travel faster through memory than from cache to cache.
  // Of one rank's buffers. A very large cache is shared with many other cores, and often with other machines' admitted.
  // Intel's is hardly faster than memory.
  size_t most_cached = 16 * kMiB;
};

const CacheHabits& cache_habits();

inline constexpr size_t kPrefetchBytes = kKiB;

// Takes the line from other caches in one trip, where a read and then a write would take two.
inline void prefetch_to_write(const void* address) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_to_read(const void* address) { __builtin_prefetch(address, 0, 2); }

inline void prefetch_to_write(const std::byte* data, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLine) prefetch_to_write(data + offset);
}

inline void prefetch_to_read(const std::byte* data, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLine) prefetch_to_read(data + offset);
}

}  // namespace unisono::impl
