// One rank's view of a call, as the C entry points hand it to the paths.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/time.h"
#include "base/types.h"

namespace unisono::impl {

enum class Collective : uint8_t { all_reduce, reduce_scatter, all_gather, all_to_all, broadcast, barrier };

// How much of a buffer a collective uses, in blocks of `count` elements.
enum class Extent : uint8_t { none, one_block, block_per_rank };

struct CollectiveInfo {
  std::string_view name;
  Extent in;
  Extent out;
  bool reduces;
  bool rooted;
};

// Indexed by Collective.
inline constexpr std::array<CollectiveInfo, 6> kCollectives{{
    {"all_reduce", Extent::one_block, Extent::one_block, true, false},
    {"reduce_scatter", Extent::block_per_rank, Extent::one_block, true, false},
    {"all_gather", Extent::one_block, Extent::block_per_rank, false, false},
    {"all_to_all", Extent::block_per_rank, Extent::block_per_rank, false, false},
    {"broadcast", Extent::one_block, Extent::one_block, false, true},
    {"barrier", Extent::none, Extent::none, false, false},
}};

constexpr const CollectiveInfo& info(Collective collective) { return kCollectives[size_t(collective)]; }

constexpr size_t block_count(Extent extent, int ranks) {
  if (extent == Extent::none) return 0;
  return extent == Extent::one_block ? 1 : size_t(ranks);
}

enum class Placement : uint8_t { host, cuda };

// All that ranks must agree on in a call. It is small enough to travel whole with every frame, so a mismatch is seen
// before any payload is used, and can be spelled out.
struct Signature {
  uint64_t count = 0;
  int32_t root = 0;
  Collective collective = Collective::barrier;
  uint8_t type = 0;
  uint8_t op = 0;
  Placement placement = Placement::host;

  bool operator==(const Signature&) const = default;
};
static_assert(sizeof(Signature) == 16);

// "all_reduce(count=1024, float32, sum)". Safe on a signature that came from elsewhere.
std::string describe(const Signature& signature);

struct Call {
  Collective collective = Collective::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  size_t count = 0;
  unisono_type type = UNISONO_UINT8;
  unisono_op op = UNISONO_SUM;
  int root = 0;
  void* stream = nullptr;
  Seconds timeout{};
  unisono_memory memory = UNISONO_MEMORY_DETECT;
  Placement placement = Placement::host;
  uint64_t number = 0;  // Its place among the communicator's collectives, from 1.

  [[nodiscard]] size_t element_size() const { return kTypes[type].size; }
  [[nodiscard]] size_t block_bytes() const { return count * element_size(); }
  [[nodiscard]] Signature signature() const { return {count, root, collective, uint8_t(type), uint8_t(op), placement}; }
};

}  // namespace unisono::impl
