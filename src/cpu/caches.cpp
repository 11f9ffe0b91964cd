#include "cpu/caches.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace unisono::impl {
namespace {

#ifdef __x86_64__
// GCC 12 has no name for Zen 5.
unsigned processor_family() {
  unsigned signature = 0;
  unsigned unused = 0;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}
#endif

CacheHabits habits_of_this_processor() {
#ifdef __x86_64__
  const bool is_intel = __builtin_cpu_is("intel");
  const bool is_amd = __builtin_cpu_is("amd");
  const bool is_skylake_server =
      __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake");
  constexpr unsigned kFamilyOfZen3And4 = 0x19;
  const unsigned amd_family = is_amd ? processor_family() : 0;
  const bool is_zen_3_or_4 = amd_family == kFamilyOfZen3And4;
  const bool is_zen_3_or_later = amd_family >= kFamilyOfZen3And4;
  return {.prefetches_copies = is_intel || is_zen_3_or_4,
          .prefetches_reductions = is_intel,
          .streams = !is_skylake_server,
          .overwrites = is_skylake_server,
          .memcpy_crawls = is_zen_3_or_4,
          .kernel_copies_gain = !is_zen_3_or_later,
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
