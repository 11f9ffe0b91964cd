#include "cpu/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace unisono::impl {

#ifdef __x86_64__
// Each has all the features that Highway turns on for it.
int64_t supported_targets() {
  // Clang's builtin does not know F16C before version 19.
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  constexpr unsigned kBesideAvx2 = bit_AES | bit_PCLMUL | bit_FMA | bit_F16C;
  const bool has_avx2 = (features & kBesideAvx2) == kBesideAvx2 && __builtin_cpu_supports("avx2") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512cd");
  return HWY_ENABLED_BASELINE | (has_avx2 ? HWY_AVX2 : 0) | (has_avx512 ? HWY_AVX3 : 0);
}
#else
int64_t supported_targets() { return hwy::SupportedTargets(); }
#endif

hwy::ChosenTarget& chosen_target() {
  static constinit hwy::ChosenTarget chosen;
  if (!chosen.IsInitialized()) [[unlikely]]
    chosen.Update(supported_targets());
  return chosen;
}

}  // namespace unisono::impl
