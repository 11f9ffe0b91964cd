#include "reduce/reduce.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/bytes.h"
#include "cpu/copies.h"

namespace unisono::impl {
namespace {

// Programs linked with -ffast-math flush subnormals, and some change the rounding. Three additions reveal either, at a
// small part of the cost of reading the environment.
bool float_environment_is_standard() {
  constexpr float kStep = std::numeric_limits<float>::epsilon();
  const volatile float tiny = std::numeric_limits<float>::denorm_min();
  const volatile float one = 1;
  return std::bit_cast<uint32_t>(tiny + tiny) == 2 && one + 0.75F * kStep > 1 && one + 0.25F * kStep == 1;
}

class StandardFloatEnvironment {
 public:
  StandardFloatEnvironment() : changed_(!float_environment_is_standard()) {
    if (!changed_) return;
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  StandardFloatEnvironment(const StandardFloatEnvironment&) = delete;
  StandardFloatEnvironment& operator=(const StandardFloatEnvironment&) = delete;
  ~StandardFloatEnvironment() {
    if (changed_) std::fesetenv(&callers_);
  }

 private:
  bool changed_;
  std::fenv_t callers_;
};

constexpr size_t kTileBytes = 2 * kKiB;
constexpr size_t kTiles = 8;

// Reduces the elements from `first` on of any number of sources, up to a tile of them. Runs of 16, 128, 1024... sources
// are subtrees of the reduction order, so each can be reduced by itself. NOLINTNEXTLINE(misc-no-recursion): five levels
// hold the most ranks.
void reduce_tile(const KernelKey& key, Partials partials, const KernelJob& job, size_t first) {
  std::array<const std::byte*, kMostKernelSources> sources{};
  size_t used = 0;
  if (job.sources.size() <= sources.size()) {
    const size_t offset = first * (partials.sources ? partial_size(key.type) : kTypes[key.type].size);
    for (const std::byte* source : job.sources) sources[used++] = source + offset;
    find_kernel(key, partials)({std::span(sources).first(used), job.targets, job.count, job.divisor});
    return;
  }
  size_t run = kMostKernelSources;
  while (run * kTiles < job.sources.size()) run *= kTiles;
  alignas(kCacheLine) std::array<std::array<std::byte, kTileBytes>, kTiles> tiles;
  for (size_t start = 0; start < job.sources.size(); start += run) {
    std::byte* const tile = tiles[used].data();
    const auto subtree = job.sources.subspan(start, std::min(run, job.sources.size() - start));
    reduce_tile(key, {partials.sources, true}, {subtree, {&tile, 1}, job.count, 1}, first);
    sources[used++] = tile;
  }
  find_kernel(key, {true, partials.targets})({std::span(sources).first(used), job.targets, job.count, job.divisor});
}

[[gnu::noinline]] void reduce_many(const KernelKey& key, Partials partials, const KernelJob& job) {
  const size_t target_size = partials.targets ? partial_size(key.type) : kTypes[key.type].size;
  const size_t tile_count = kTileBytes / partial_size(key.type);
  for (size_t first = 0; first < job.count; first += tile_count) {
    const size_t count = std::min(tile_count, job.count - first);
    std::byte* const result = job.targets.front() + first * target_size;
    reduce_tile(key, partials, {job.sources, {&result, 1}, count, job.divisor}, first);
    for (std::byte* target : job.targets.subspan(1)) {
      copy_plain(target + first * target_size, result, count * target_size);
    }
  }
}

}  // namespace

void reduce(const Reduction& reduction) {
  const StandardFloatEnvironment standard;
  const KernelKey key = kernel_key(reduction.type, reduction.op);
  const KernelJob job{reduction.sources, reduction.targets, reduction.count * key.parts, reduction.divisor};
  if (job.sources.size() <= kMostKernelSources) {
    find_kernel(key, reduction.partials)(job);
  } else {
    reduce_many(key, reduction.partials, job);
  }
}

void reduce_with(Kernel kernel, const KernelJob& job) {
  const StandardFloatEnvironment standard;
  kernel(job);
}

void shorten_doubles(std::byte* data, size_t count, bool to_odd) {
  const StandardFloatEnvironment standard;
  for (size_t index = 0; index < count; ++index) {
    double exact = 0;
    std::memcpy(&exact, data + index * sizeof exact, sizeof exact);
    const auto nearest = float(exact);
    auto bits = std::bit_cast<uint32_t>(nearest);
    if (to_odd && std::islessgreater(nearest, exact)) bits = (bits - uint32_t{std::abs(nearest) > std::abs(exact)}) | 1;
    std::memcpy(data + index * sizeof bits, &bits, sizeof bits);
  }
}

}  // namespace unisono::impl
