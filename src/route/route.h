// The one place where a collective's path and algorithm are chosen. Calls, `unisono plan` and the trace all go by it.
#pragma once

#include "base/settings.h"
#include "plans/tuning.h"
#include "route/topology.h"

namespace unisono::impl {

enum class PathKind : uint8_t { shared_memory, across_hosts, planned, multicast, shared_gpu, nccl, staged, undecided };

enum class Method : uint8_t {
  one_step,         // Every rank posts its whole input.
  short_broadcast,  // The root runs ahead.
  pipes,            // Each block goes its own way between the root and one rank.
  slots,            // Pieces pass through shared memory.
  slots_of_two,     // The same, in a form for two ranks.
  peer_buffers,     // The ranks work in each other's buffers.
  kernel_reads,     // The kernel copies from each other's.
  alone,
  one_trip,  // Agents trade what the ranks of their hosts have posted.
  plan,
  multicast,
  one_kernel,
  nccl_collective,
  nccl_gathered,  // NCCL gathers all inputs on every GPU, and one kernel reduces them.
  parts,          // Over parts: in the way of the route's path, by its plan if it has one.
  host_chunks,    // Each is a call of its own on host memory, with a route of its own.
};

struct Route {
  PathKind path = PathKind::undecided;
  Method method = Method::host_chunks;
  bool is_tuned = false;
  const PlannedAlgorithm* plan = nullptr;
};

std::string_view name_of(PathKind path);
std::string_view algorithm_name(const Route& route);

// The settings that bear on a route. All ranks have the same.
struct Policy {
  explicit Policy(const Settings& settings);

  Tuning tuning;
  Usage multicast;
  bool reproducible;
  bool allows_shared_gpu;
  bool allows_nccl;
};

// What the ranks learn from each other while a call runs. A path that learns something asks for the route again.
struct Facts {
  bool buffers_are_mapped = false;  // All ranks' lie in heaps that the others map.
  bool kernel_reads_pay = false;    // On this processor, for these buffers, and the system allows them.
  bool root_moves = false;          // The last such reduce had another.
  bool multicast_serves = true;     // All hosts hear the group, and it is not slower.
  bool on_gpu = false;
  bool kernels_reach = true;  // Every rank's buffers.
  bool gpus_are_joined = true;
  bool goes_ahead = false;  // Of the other ranks' threads, and so cannot wait to learn their buffers.
};

inline constexpr size_t kBytesInPost = 32;
inline constexpr size_t kOneStepInputLimit = 2 * kKiB;
inline constexpr size_t kLongestShortBroadcast = 4 * kKiB;
// From here, ranks save more by not copying than they pay for the closing step.
inline constexpr size_t kLeastPeerBufferBytes = 2 * kKiB;

inline constexpr size_t kMostTradesOfAgent = 2;
inline constexpr size_t kLongestParcel = 256 * kKiB;

constexpr bool has_one_sender(const CollectiveInfo& collective) {
  return collective.root == Root::plain || collective.root == Root::has_the_input;
}

// Among how many ranks a host shares its traffic with each other host, in a call of one trip. None if that does not
// suit.
int agents_between_hosts(const Signature& signature, const Topology& topology);
// Whether a host then sends one block for all its ranks, in a slice for each agent.
bool travels_in_slices(const Signature& signature, const Topology& topology);
// Where lengths are pairwise, what a rank may send to each host in such a call. With more, it goes on by a plan.
size_t most_pairwise_bytes_for_host(Collective collective, const Topology& topology);
// Nobody knows such a call's lengths ahead, so its agents go by what the last one of its kind sent.
int agents_for_pairwise(Collective collective, size_t bytes_between_hosts, const Topology& topology);

// Whether a GPU call goes through host memory. Unlike route(), it needs no GPUs in the topology.
bool must_stage(const Signature& signature, const Topology& topology, const Policy& policy, const Facts& facts);
// The route of a call on host memory that is to go by a plan, whatever else would serve.
Route route_by_plan(const Signature& signature, const Topology& topology, const Policy& policy);

namespace routing {

std::optional<Route> beyond_shared_memory(const Signature& signature, const Topology& topology, const Policy& policy,
                                          const Facts& facts);

// Beyond these, reading every rank's whole input costs more than a second step, and two ranks gain more by halving
// the work than by saving a step.
inline constexpr size_t kMostAllReducedInOneStep = 16 * kKiB;
inline constexpr size_t kMostReducedInOneStep = 8 * kKiB;  // In scans, and over parts.
inline constexpr size_t kMostReducedTwice = 32 * kKiB;

// For all but the basic collectives.
Method for_other_collectives(const Signature& signature, const Topology& topology, const Facts& facts);
bool shared_memory_serves(const Signature& signature, const Topology& topology);

[[gnu::always_inline]] inline Method for_long_blocks(size_t block, bool has_form_for_two, const Topology& topology,
                                                     const Facts& facts) {
  if (block >= kLeastPeerBufferBytes && (topology.is_one_process() || facts.buffers_are_mapped))
    return Method::peer_buffers;
  return topology.size() == 2 && has_form_for_two ? Method::slots_of_two : Method::slots;
}

[[gnu::always_inline]] inline Method in_shared_memory(const Signature& signature, const Topology& topology,
                                                      const Facts& facts) {
  const Collective collective = signature.collective;
  if (!is_basic(collective)) return for_other_collectives(signature, topology, facts);
  const size_t ranks = topology.size();
  const size_t block = signature.count * kTypes[signature.type].size;
  if (collective == Collective::broadcast) {
    if (block <= kLongestShortBroadcast) return Method::short_broadcast;
  } else {
    const size_t input = info(collective).in == Extent::block_per_rank ? block * ranks : block;
    const bool reads_all = collective == Collective::all_reduce && input > kBytesInPost;
    if (input < kOneStepInputLimit && (!reads_all || input * ranks <= kMostAllReducedInOneStep))
      return Method::one_step;
  }
  if (ranks == 1) return Method::alone;
  if (facts.kernel_reads_pay) return Method::kernel_reads;
  const bool has_form_for_two =
      collective == Collective::all_gather || (collective == Collective::all_reduce && block <= kMostReducedTwice);
  return for_long_blocks(block, has_form_for_two, topology, facts);
}

inline bool suits_shared_memory(const Signature& signature, const Topology& topology) {
  return topology.is_one_host() && ((is_basic(signature.collective) && signature.op < kScaledSumCode) ||
                                    shared_memory_serves(signature, topology));
}

}  // namespace routing

// It rests on its arguments alone, which are the same on all ranks, so they choose alike without a word. The commonest
// case is inline, since a short call's time is mostly that of its instructions.
[[gnu::always_inline]] inline Route route(const Signature& signature, const Topology& topology, const Policy& policy,
                                          const Facts& facts = {}) {
  if (facts.on_gpu || !routing::suits_shared_memory(signature, topology) || !policy.tuning.empty() ||
      policy.multicast == Usage::force) {
    if (const std::optional<Route> found = routing::beyond_shared_memory(signature, topology, policy, facts))
      return *found;
  }
  return {PathKind::shared_memory, routing::in_shared_memory(signature, topology, facts)};
}

}  // namespace unisono::impl
