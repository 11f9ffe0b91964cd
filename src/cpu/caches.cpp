#include "cpu/caches.h"

namespace unisono::impl {

const CacheHabits& cache_habits() {
#ifdef __x86_64__
  static const bool is_intel = __builtin_cpu_is("intel");
  static const bool is_amd = __builtin_cpu_is("amd");
  static const bool is_skylake_server =
      __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake");
  static const CacheHabits habits{.prefetches = is_intel,
                                  .streams = !is_skylake_server,
                                  .overwrites = is_skylake_server,
                                  .memcpy_crawls = is_amd && !__builtin_cpu_is("amdfam17h"),
                                  .has_chiplets = is_amd,
                                  .most_cached = (is_intel ? 4 : 16) * kMiB};
#else
  static const CacheHabits habits;
#endif
  return habits;
}

}  // namespace unisono::impl
