#include "route/route.h"

#include "route/nccl_abilities.h"

namespace unisono::impl {
namespace {

constexpr size_t kLeastMulticastBytes = 64 * kKiB;
constexpr size_t kMostMulticastFlows = 64;

bool suits_multicast(const Signature& signature, const Topology& topology, const Policy& policy) {
  const bool gathers =
      signature.collective == Collective::all_gather || signature.collective == Collective::all_gatherv;
  if (policy.multicast == Usage::off || (!gathers && signature.collective != Collective::broadcast)) return false;
  if (policy.multicast == Usage::force) return topology.size() > 1;
  const size_t flows = gathers ? topology.size() : 1;
  return !topology.is_one_network() && topology.hosts().count() > 2 && flows <= kMostMulticastFlows &&
         message_bytes(signature, topology.size()) >= flows * kLeastMulticastBytes;
}

bool has_one_kernel(const Signature& signature) {
  return signature.op < kScaledSumCode &&
         (is_basic(signature.collective) || signature.collective == Collective::reduce ||
          signature.collective == Collective::gather);
}

// Every call of NCCL is a kernel launch and a meeting of the GPUs, while the peers within one cost little.
std::optional<Route> with_fewest_nccl_calls(const Signature& signature, int ranks, const Policy& policy) {
  constexpr size_t kMostGatheredBytes = kMiB;
  if (nccl_can_do(signature, ranks, policy.reproducible)) return Route{PathKind::nccl, Method::nccl_collective};
  if (ranks > kMostGpuKernelSources) return std::nullopt;
  const bool reduces_whole =
      signature.collective == Collective::all_reduce || signature.collective == Collective::reduce;
  if (reduces_whole && signature.op < kScaledSumCode && message_bytes(signature, ranks) * ranks <= kMostGatheredBytes)
    return Route{PathKind::nccl, Method::nccl_gathered};
  const std::span<const PlannedAlgorithm> all = algorithms_for(signature.collective);
  const auto direct = std::ranges::find(all, "direct", &PlannedAlgorithm::name);
  return direct != all.end() ? std::optional(Route{PathKind::nccl, Method::plan, false, &*direct}) : std::nullopt;
}

Route route_on_gpus(const Signature& signature, const Topology& topology, const Policy& policy, const Facts& facts) {
  constexpr Route kStaged{PathKind::staged, Method::host_chunks};
  if (must_stage(signature, topology, policy, facts) || !topology.gpus()) return kStaged;
  const bool is_one_gpu = topology.gpus()->count() == 1;
  const bool has_one_each = topology.gpus()->count() == topology.size();
  if ((!has_one_each && !policy.allows_shared_gpu) || (!is_one_gpu && !policy.allows_nccl)) return kStaged;

  const PathKind path = is_one_gpu ? PathKind::shared_gpu : PathKind::nccl;
  if (const PlannedAlgorithm* const tuned = policy.tuning.find(signature, topology.size()))
    return {path, Method::plan, true, tuned};
  if (is_one_gpu && (facts.goes_ahead || has_one_kernel(signature))) return {path, Method::one_kernel};
  if (!is_one_gpu && has_one_each) {
    if (const std::optional<Route> chosen = with_fewest_nccl_calls(signature, topology.size(), policy)) return *chosen;
  }
  // Pieces do not overlap in time there, so a chain would gain nothing.
  const size_t bytes = signature.collective == Collective::broadcast ? 0 : message_bytes(signature, topology.size());
  return {path, Method::plan, false, &topology.gpu_plans().choose(signature.collective, bytes)};
}

}  // namespace

std::string_view name_of(PathKind path) {
  constexpr std::array kNames{"shared memory", "across hosts", "planned", "multicast",
                              "shared GPU",    "NCCL",         "staged",  "GPU"};
  return kNames.at(size_t(path));
}

std::string_view algorithm_name(const Route& route) {
  constexpr std::array kNames{"one_step",     "short_broadcast", "pipes", "slots",    "slots_of_two",
                              "peer_buffers", "kernel_reads",    "alone", "one_trip", "plan",
                              "multicast",    "one_kernel",      "nccl",  "gathered", "parts",
                              "host_chunks"};
  return route.plan != nullptr ? route.plan->name : kNames.at(size_t(route.method));
}

Policy::Policy(const Settings& settings)
    : tuning(settings.tune),
      multicast(settings.allows(TransportKind::multicast) ? settings.multicast : Usage::off),
      reproducible(settings.reproducible),
      allows_shared_gpu(settings.allows(TransportKind::cuda)),
      allows_nccl(settings.allows(TransportKind::nccl)) {}

bool must_stage(const Signature& signature, const Topology& topology, const Policy& policy, const Facts& facts) {
  return !facts.kernels_reach || !facts.gpus_are_joined || (!policy.allows_shared_gpu && !policy.allows_nccl) ||
         is_function(signature.op) || is_over_parts(signature.collective) ||
         (policy.multicast == Usage::force && suits_multicast(signature, topology, policy));
}

Route route_by_plan(const Signature& signature, const Topology& topology, const Policy& policy) {
  if (const PlannedAlgorithm* const tuned = policy.tuning.find(signature, topology.size()))
    return {PathKind::planned, Method::plan, true, tuned};
  const auto type = unisono_type(signature.type);
  const bool widens = !is_function(signature.op) && partial_size(type) > kTypes[type].size;
  return {PathKind::planned, Method::plan, false,
          &topology.host_plans().choose(signature.collective, message_bytes(signature, topology.size()), widens)};
}

// A slot must hold an item. The work of a long scan grows with the ranks there, and in a plan with their logarithm.
bool routing::shared_memory_serves(const Signature& signature, const Topology& topology) {
  constexpr size_t kMostItemBytesOfAllRanks = 128 * kKiB;
  constexpr size_t kMostRanksOfLongScan = 64;
  // A slot must hold an element of each of a rank's subtrees.
  constexpr size_t kMostRanksWithParts = 256;
  const size_t ranks = topology.size();
  if (is_over_parts(signature.collective)) return ranks <= kMostRanksWithParts && !is_function(signature.op);
  const size_t item = item_elements(signature.op) * kTypes[signature.type].size;
  const bool scans = signature.collective == Collective::scan || signature.collective == Collective::exscan;
  return ranks > 1 && !is_unconfirmed(signature.collective) && signature.op != kFunctionOfLongItems &&
         item * ranks <= kMostItemBytesOfAllRanks &&
         (!scans || ranks <= kMostRanksOfLongScan || message_bytes(signature, int(ranks)) <= kBytesInPost);
}

Method routing::for_other_collectives(const Signature& signature, const Topology& topology, const Facts& facts) {
  // Only the root reads the others' inputs, and they need not wait for that. If it moves, several work side by side.
  const size_t most_reduced_by_root = (facts.root_moves ? 128 : 16) * kKiB;
  constexpr size_t kMostInAnOutbox = 256 * kKiB;
  const size_t ranks = topology.size();
  const size_t bytes = signature.count * kTypes[signature.type].size;  // Of all blocks, where their lengths vary.
  const auto unless_short = [&](bool is_short, size_t block, bool has_form_for_two) {
    return is_short ? Method::one_step : for_long_blocks(block, has_form_for_two, topology, facts);
  };
  switch (signature.collective) {
    case Collective::reduce:
      return unless_short(bytes <= kBytesInPost || (bytes * ranks <= most_reduced_by_root && bytes <= 8 * kKiB), bytes,
                          true);
    case Collective::scan:
    case Collective::exscan:
      return unless_short(bytes <= kBytesInPost || bytes * ranks <= kMostReducedInOneStep, bytes, false);
    case Collective::all_gatherv:
      return unless_short(bytes < std::min(kOneStepInputLimit * ranks, kMostInAnOutbox), bytes / ranks, true);
    case Collective::reduce_scatterv: return unless_short(bytes < kOneStepInputLimit, bytes / ranks, false);
    case Collective::all_to_allv:
      if (facts.kernel_reads_pay) return Method::kernel_reads;
      return facts.buffers_are_mapped ? Method::peer_buffers : Method::slots;
    case Collective::all_reduce_parts:
    case Collective::reduce_scatter_parts: return Method::parts;
    default: return Method::pipes;
  }
}

std::optional<Route> routing::beyond_shared_memory(const Signature& signature, const Topology& topology,
                                                   const Policy& policy, const Facts& facts) {
  if (facts.on_gpu) return route_on_gpus(signature, topology, policy, facts);
  const auto or_over_parts = [&](Method method) {
    return is_over_parts(signature.collective) ? Method::parts : method;
  };
  if (policy.tuning.find(signature, topology.size()) == nullptr) {
    if (facts.multicast_serves && suits_multicast(signature, topology, policy))
      return Route{PathKind::multicast, Method::multicast};
    if (suits_shared_memory(signature, topology)) return std::nullopt;
    // A call that has found multicast wanting goes on with a plan.
    if (facts.multicast_serves && agents_between_hosts(signature, topology) != 0)
      return Route{PathKind::across_hosts, or_over_parts(Method::one_trip)};
  }
  Route planned = route_by_plan(signature, topology, policy);
  planned.method = or_over_parts(planned.method);
  return planned;
}

}  // namespace unisono::impl
