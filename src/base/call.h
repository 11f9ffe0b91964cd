// One rank's view of a call, as the C entry points hand it to the paths.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/time.h"
#include "base/types.h"

namespace unisono::impl {

// Send and receive count as collectives here, since their arguments are checked and carried in the same way.
enum class Collective : uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  all_to_all,
  broadcast,
  barrier,
  reduce,
  gather,
  scatter,
  scan,
  exscan,
  fan_in,
  fan_out,
  gatherv,
  scatterv,
  all_gatherv,
  reduce_scatterv,
  all_to_allv,
  all_reduce_parts,
  reduce_scatter_parts,
  split,  // These, up to send, only name a call whose steps are others.
  duplicate,
  subset,
  grow,
  reshard,
  reshard_run,
  window,
  window_put,
  window_get,
  window_signal,
  window_wait,
  window_destroy,
  send,
  receive,
};

// Those that have kernels and NCCL calls of their own, and the shortest way through shared memory.
constexpr bool is_basic(Collective collective) { return collective <= Collective::barrier; }
constexpr bool is_over_parts(Collective collective) {
  return collective == Collective::all_reduce_parts || collective == Collective::reduce_scatter_parts;
}
constexpr bool is_message(Collective collective) { return collective >= Collective::send; }

// Those in which a rank may hear from nobody, and so cannot know that the others made the same call.
constexpr bool is_unconfirmed(Collective collective) {
  return collective == Collective::fan_in || collective == Collective::fan_out;
}

// How much of a buffer a collective uses.
enum class Extent : uint8_t { none, one_block, block_per_rank };

enum class Root : uint8_t { none, plain, has_the_input, has_the_output };

// Blocks are `count` long, or have lengths that all ranks know, or that only sender and receiver know.
enum class Lengths : uint8_t { equal, shared, pairwise };

struct CollectiveInfo {
  std::string_view name;
  Extent in;
  Extent out;
  bool reduces = false;
  Root root = Root::none;
  Lengths lengths = Lengths::equal;
};

// Indexed by Collective.
inline constexpr std::array<CollectiveInfo, 34> kCollectives{{
    {"all_reduce", Extent::one_block, Extent::one_block, true},
    {"reduce_scatter", Extent::block_per_rank, Extent::one_block, true},
    {"all_gather", Extent::one_block, Extent::block_per_rank},
    {"all_to_all", Extent::block_per_rank, Extent::block_per_rank},
    {"broadcast", Extent::one_block, Extent::one_block, false, Root::plain},
    {"barrier", Extent::none, Extent::none},
    {"reduce", Extent::one_block, Extent::one_block, true, Root::has_the_output},
    {"gather", Extent::one_block, Extent::block_per_rank, false, Root::has_the_output},
    {"scatter", Extent::block_per_rank, Extent::one_block, false, Root::has_the_input},
    {"scan", Extent::one_block, Extent::one_block, true},
    {"exscan", Extent::one_block, Extent::one_block, true},
    {"fan_in", Extent::none, Extent::none, false, Root::plain},
    {"fan_out", Extent::none, Extent::none, false, Root::plain},
    {"gatherv", Extent::one_block, Extent::block_per_rank, false, Root::has_the_output, Lengths::pairwise},
    {"scatterv", Extent::block_per_rank, Extent::one_block, false, Root::has_the_input, Lengths::pairwise},
    {"all_gatherv", Extent::one_block, Extent::block_per_rank, false, Root::none, Lengths::shared},
    {"reduce_scatterv", Extent::block_per_rank, Extent::one_block, true, Root::none, Lengths::shared},
    {"all_to_allv", Extent::block_per_rank, Extent::block_per_rank, false, Root::none, Lengths::pairwise},
    {"all_reduce_parts", Extent::one_block, Extent::one_block, true},  // The input's extent is that of each part.
    {"reduce_scatter_parts", Extent::block_per_rank, Extent::one_block, true},
    {"split", Extent::none, Extent::none},
    {"duplicate", Extent::none, Extent::none},
    {"subset", Extent::none, Extent::none},
    {"grow", Extent::none, Extent::none},
    {"reshard", Extent::none, Extent::none},
    {"reshard_run", Extent::none, Extent::none},
    {"window", Extent::none, Extent::none},
    {"window_put", Extent::none, Extent::none},
    {"window_get", Extent::none, Extent::none},
    {"window_signal", Extent::none, Extent::none},
    {"window_wait", Extent::none, Extent::none},
    {"window_destroy", Extent::none, Extent::none},
    {"send", Extent::one_block, Extent::none},
    {"receive", Extent::none, Extent::one_block},
}};

constexpr const CollectiveInfo& info(Collective collective) { return kCollectives[size_t(collective)]; }

constexpr size_t block_count(Extent extent, int ranks) {
  if (extent == Extent::none) return 0;
  return extent == Extent::one_block ? 1 : size_t(ranks);
}

enum class Placement : uint8_t { host, cuda, cuda_graph };

inline constexpr size_t kMostParts = (size_t{1} << 24) - 1;

// What ranks must agree on in a reduction over parts, besides what they must in any.
struct PartsTerms {
  uint32_t total : 24;  // Zero if the caller does not say.
  uint32_t out_type : 8;
};

// All that ranks must agree on in a call. It is small enough to travel whole with every frame, so a mismatch is seen
// before any payload is used, and can be spelled out.
struct Signature {
  uint64_t count = 0;
  union {
    int32_t root = 0;
    uint32_t lengths_digest;  // Collectives with Lengths::shared have this in place of a root.
    PartsTerms parts;
  };
  Collective collective = Collective::barrier;
  uint8_t type = 0;
  uint8_t op = 0;
  Placement placement = Placement::host;

  bool operator==(const Signature& other) const {
    return std::memcmp(this, &other, sizeof other) == 0;
  }  // NOLINT(bugprone-suspicious-memory-comparison): it has no padding.

  // Whether a receiver's count may exceed the sender's. Such calls do not reduce, so the operator's place is free.
  void accept_shorter() { op = UNISONO_MAX; }
  [[nodiscard]] bool accepts_shorter() const { return op == UNISONO_MAX && !info(collective).reduces; }
  [[nodiscard]] bool agrees_with(Signature other) const {
    if (accepts_shorter()) other.count = count;
    return *this == other;
  }
};
static_assert(sizeof(Signature) == 16);

// "all_reduce(count=1024, float32, sum)". Safe on a signature that came from elsewhere.
std::string describe(const Signature& signature, std::optional<int> peer = std::nullopt);

// What ranks compare besides the signature: the call's number, and above it a digest of the unconfirmed calls so far.
// The top two bits are left to the paths.
using Stamp = uint64_t;
inline constexpr int kStampNumberBits = 47;
constexpr uint64_t number_in(Stamp stamp) { return stamp % (uint64_t{1} << kStampNumberBits); }

using Factor = std::array<std::byte, 16>;

// An operator that the user made: a function, or else a scaled sum.
struct CustomOp {
  unisono_op_function function = nullptr;
  void* context = nullptr;
  size_t item_size = 0;
  unisono_type factor_type = UNISONO_FLOAT32;
  Factor factor{};
};

// How they appear in a signature. A function's code also tells the elements in each of its items, unless those are too
// many: ranks cut a message only between items, and must cut it alike.
inline constexpr uint8_t kScaledSumCode = 128;
inline constexpr uint8_t kFunctionOfLongItems = 255;
constexpr uint8_t function_code(size_t item_elements) {
  return uint8_t(std::min<size_t>(kScaledSumCode + item_elements, kFunctionOfLongItems));
}
constexpr bool is_function(uint8_t code) { return code > kScaledSumCode; }
constexpr size_t item_elements(uint8_t code) { return is_function(code) ? code - kScaledSumCode : 1; }

// The blocks of a buffer whose lengths vary, in elements. No offsets means that they follow each other.
struct Blocks {
  const size_t* counts = nullptr;
  const size_t* offsets = nullptr;
};

// A rank's parts of a reduction.
struct Parts {
  enum Source : uint32_t { in_input, behind_pointers, in_accumulator };

  const void* holder = nullptr;  // The array of pointers, or the accumulator.
  uint32_t held : 30 = 0;
  Source source : 2 = in_input;
  PartsTerms terms{};
};

// Not constexpr: GCC would then clear all of Arguments in one go, with a `rep stos` that every short call feels.
inline Parts no_parts() { return {}; }

// As the user gave them.
struct Arguments {
  Collective collective = Collective::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  size_t count = 0;  // Of each block; where lengths vary, of the buffer that has only one.
  unisono_type type = UNISONO_UINT8;
  unisono_op op = UNISONO_SUM;
  int root = 0;
  int peer = 0;
  int tag = 0;
  Blocks in_blocks{};
  Blocks out_blocks{};
  Parts parts = no_parts();
};

// What CUDA says about a call that is for the GPU.
struct Residence {
  void* context = nullptr;
  std::array<size_t, 2> extents{};  // Of the input and the output: the bytes up to the end of the last block.
  bool in_on_device = false;
  bool out_on_device = false;
  bool reachable = false;       // A kernel can use both buffers.
  bool follows_thread = false;  // Its stream meant something only on the thread that made the call.
};

struct Enqueueing;

struct Call : Arguments {
  explicit Call(const Arguments& arguments) : Arguments(arguments) {}

  Placement placement = Placement::host;
  unisono_memory memory = UNISONO_MEMORY_DETECT;
  const CustomOp* custom = nullptr;
  void* stream = nullptr;
  Seconds timeout{};
  bool has_own_timeout = false;
  bool in_place = false;      // Each block of the output is the same block of the input.
  bool may_meet_gpu = false;  // Another rank may turn out to have a GPU buffer, and then the call begins again.
  bool may_go_ahead = false;  // Its work may be enqueued before the other ranks have made the call.
  bool is_optional = false;   // A message of the library's own, whose peer may leave without its part.
  Signature signature{};
  uint64_t number = 0;  // Its place among the communicator's collectives, from 1.
  Stamp stamp = 0;

  Residence residence;
  Enqueueing* enqueueing = nullptr;  // Of a GPU call in a request that orders such calls.
  const Call* whole = nullptr;       // The user's call, if this one is a step of it.

  void become_step_of(const Call& outer) {
    number = outer.number;
    stamp = outer.stamp;
    whole = outer.whole != nullptr ? outer.whole : &outer;
  }

  // What other ranks compare with theirs.
  [[nodiscard]] const Signature& announced() const { return whole != nullptr ? whole->signature : signature; }
  [[nodiscard]] bool has_function() const { return custom != nullptr && custom->function != nullptr; }
  // What must not be cut: an element, or the struct of a user's operator.
  [[nodiscard]] size_t item_size() const {
    return has_function() && custom->item_size != 0 ? custom->item_size : element_size();
  }
  [[nodiscard]] size_t element_size() const { return kTypes[type].size; }
  [[nodiscard]] size_t block_bytes() const { return count * element_size(); }
};

// The bytes of each part, in a reduction over parts.
inline size_t part_bytes(const Call& call, int ranks) {
  return call.block_bytes() * block_count(info(call.collective).in, ranks);
}

// The bytes of this rank's larger buffer.
inline size_t payload_bytes(const Call& call, int ranks) {
  const auto count = [&](const void* buffer, Extent extent, const Blocks& blocks) {
    if (blocks.counts != nullptr) return std::accumulate(blocks.counts, blocks.counts + ranks, size_t{0});
    return buffer != nullptr ? call.count * block_count(extent, ranks) : 0;
  };
  const CollectiveInfo& collective = info(call.collective);
  return call.element_size() *
         std::max(count(call.in, collective.in, call.in_blocks) * std::max<size_t>(1, call.parts.held),
                  count(call.out, collective.out, call.out_blocks));
}

// Thrown by a path that sees another rank in a different call. The engine then finds out who called what.
struct Disagreement : std::exception {
  Disagreement(int other_rank, Stamp other_stamp, Signature other_signature)
      : rank(other_rank), number(number_in(other_stamp)), signature(other_signature) {}

  int rank;
  uint64_t number;
  Signature signature;
};

}  // namespace unisono::impl
