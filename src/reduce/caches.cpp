#include "reduce/caches.h"

#include <cstring>

namespace unisono::impl {

const CacheHabits& cache_habits() {
#ifdef __x86_64__
  static const bool is_intel = __builtin_cpu_is("intel");
  static const bool is_skylake_server =
      __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake");
  static const CacheHabits habits{.prefetches = is_intel, .streams = !is_skylake_server};
#else
  static const CacheHabits habits;
#endif
  return habits;
}

void copy_ahead(std::byte* to, const std::byte* from, size_t bytes, bool source_is_written_next) {
  size_t done = 0;
  if (bytes > kPrefetchBytes && cache_habits().prefetches) {
    for (size_t fetched = 0; fetched < bytes; fetched += kCacheLine) {
      source_is_written_next ? prefetch_to_write(from + fetched) : prefetch_to_read(from + fetched);
      prefetch_to_write(to + fetched);
      if (fetched < kPrefetchBytes) continue;
      std::memcpy(to + done, from + done, kCacheLine);
      done += kCacheLine;
    }
  }
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace unisono::impl
