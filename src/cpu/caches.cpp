#include "cpu/caches.h"

namespace unisono::impl {
namespace {

CacheHabits habits_of_this_processor() {
#ifdef __x86_64__
  const bool is_intel = __builtin_cpu_is("intel");
  const bool is_amd = __builtin_cpu_is("amd");
  const bool is_skylake_server =
      __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake");
  const bool is_zen_3_or_later = is_amd && !__builtin_cpu_is("amdfam17h");
  return {.prefetches_copies = is_intel || is_zen_3_or_later,
          .prefetches_reductions = is_intel,
          .streams = !is_skylake_server,
          .overwrites = is_skylake_server,
          .memcpy_crawls = is_zen_3_or_later,
          .has_chiplets = is_amd,
          .most_cached = (is_intel ? 4 : 16) * kMiB};
#else
  return {};
#endif
}

}  // namespace

const CacheHabits& cache_habits() {
  static const CacheHabits habits = habits_of_this_processor();
  return habits;
}

}  // namespace unisono::impl
