#include "route/prediction.h"

#include <cmath>

#include "base/text.h"
#include "route/route.h"

namespace unisono::impl {
namespace {

// An H100's, as docs/performance.md has them.
constexpr Seconds kGpuTimePerRank = 7us;
constexpr double kGpuCopyRate = 2.7e12;

std::string show(Seconds time) {
  if (time >= 1s) return fmt::format("{:.4g} s", time.count());
  return time >= 1ms ? fmt::format("{:.4g} ms", time / 1ms) : fmt::format("{:.4g} us", time / 1us);
}

Signature signature_of(const unisono_scenario& scenario) {
  std::vector<std::string_view> names;
  for (const CollectiveInfo& known : std::span(kCollectives).first(size_t(Collective::split)))
    names.push_back(known.name);
  Signature signature{.type = UNISONO_UINT8,
                      .placement = scenario.gpus_per_host != 0 ? Placement::cuda : Placement::host};
  try {
    signature.collective =
        Collective(parse_choice(trim(scenario.collective != nullptr ? scenario.collective : ""), names));
  } catch (const Error& error) {
    fail(UNISONO_INVALID_ARGUMENT, "the collective {}", error.what());
  }
  if (info(signature.collective).reduces) signature.type = UNISONO_FLOAT32;
  signature.count = 1;
  signature.count = info(signature.collective).lengths == Lengths::pairwise
                        ? 0
                        : scenario.bytes / std::max<size_t>(1, message_bytes(signature, scenario.rank_count));
  return signature;
}

std::vector<int> spread_over(int ranks, int places) {
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = int(int64_t{rank} * places / ranks);
  return labels;
}

Topology topology_of(const unisono_scenario& scenario, const Settings& settings, const Machine& network) {
  const int ranks = scenario.rank_count;
  const int hosts = std::max(1, scenario.host_count);
  std::vector<Topology::Place> places;
  for (const int host : spread_over(ranks, settings.allows(TransportKind::shm) ? hosts : ranks))
    places.push_back({host});
  const Topology topology(places, {.one_network = hosts == 1}, network);
  const int gpus = int(std::min<int64_t>(ranks, int64_t{hosts} * scenario.gpus_per_host));
  return gpus != 0 ? topology.with_gpus(spread_over(ranks, gpus)) : topology;
}

Machine machine_of(const unisono_scenario& scenario) {
  const auto& [size, collective, bytes, ranks, hosts, gpus, latency, bits_per_second] = scenario;
  if (ranks < 1 || ranks > kMostRanks)
    fail(UNISONO_INVALID_ARGUMENT, "the rank count is {}, but must be from 1 to {}", ranks, kMostRanks);
  if (hosts < 0 || hosts > ranks || gpus < 0)
    fail(UNISONO_INVALID_ARGUMENT, "{} ranks cannot fill {} hosts with {} GPUs each", ranks, hosts, gpus);
  if (!(latency >= 0) || !(bits_per_second >= 0))
    fail(UNISONO_INVALID_ARGUMENT, "the latency and the link's rate must be above zero");
  Machine machine;
  if (latency != 0) machine.latency = Seconds(latency);
  if (bits_per_second != 0) machine.link_rate = bits_per_second / 8;
  return machine;
}

std::string hand_written(const char* path, Seconds time) {
  return fmt::format("Path       {}\nPredicted  {}\n", path, show(time));
}

// The bytes that each rank reads and writes, if nothing is copied twice.
double traffic_of(Collective collective, size_t bytes) {
  const bool both_are_whole = collective == Collective::all_reduce || collective == Collective::all_to_all;
  return info(collective).in == Extent::none ? 0 : double(bytes) * (both_are_whole ? 2 : 1);
}

std::string list_plans(const unisono_scenario& scenario, Collective collective, const Route& chosen,
                       const Chooser& chooser, const Machine& machine) {
  std::string text = fmt::format("Algorithm  {}{}\nPredicted  {}\n\n  {:<18}{:>12}{:>14}\n", chosen.plan->name,
                                 chosen.is_tuned ? ", from UNISONO_TUNE" : "",
                                 show(chooser.load_of(*chosen.plan, collective).predict(scenario.bytes, machine)),
                                 "algorithm", "time", "connections");
  for (const PlannedAlgorithm& algorithm : algorithms_for(collective)) {
    const Load& load = chooser.load_of(algorithm, collective);
    text += fmt::format("  {:<18}{:>12}{:>14}\n", algorithm.name, show(load.predict(scenario.bytes, machine)),
                        load.connections());
  }
  return text;
}

std::string predict_on_gpus(const unisono_scenario& scenario, Collective collective, const Route& chosen,
                            const Topology& topology, const Machine& network) {
  const int ranks = topology.size();
  if (chosen.method == Method::one_kernel) {
    return hand_written("shared GPU, one kernel",
                        ranks * (kGpuTimePerRank + Seconds(traffic_of(collective, scenario.bytes) / kGpuCopyRate)));
  }
  if (chosen.method == Method::nccl_collective) return "Path       NCCL, with an algorithm of its own\n";
  if (chosen.method == Method::nccl_gathered) return "Path       NCCL's all-gather, and one kernel\n";
  const Machine machine{network.latency, network.link_rate, kGpuTimePerRank,
                        kGpuCopyRate / divide_up(ranks, topology.gpus()->count())};
  return fmt::format("Path       {}\n", chosen.path == PathKind::shared_gpu
                                            ? "shared GPU"
                                            : "NCCL, with the link's figures between any two GPUs") +
         list_plans(scenario, collective, chosen, topology.gpu_plans(), machine);
}

// Every block comes in over each link, after an opening round and before the acknowledgements.
Seconds time_by_multicast(const unisono_scenario& scenario, Collective collective, const Machine& machine) {
  const int hosts = std::max(2, scenario.host_count);
  const double arriving = double(scenario.bytes) * (collective == Collective::broadcast ? 1 : 1 - 1.0 / hosts);
  return 3 * doublings(hosts) * machine.latency + Seconds(arriving * 1514 / 1448 / machine.link_rate);
}

// The ranks find that out as they go.
bool is_too_long_for_one_trip(const unisono_scenario& scenario, Collective collective, const Topology& topology) {
  const size_t receivers = collective == Collective::gatherv ? 1 : topology.largest_host();
  return info(collective).lengths == Lengths::pairwise &&
         scenario.bytes / topology.size() * receivers > most_pairwise_bytes_for_host(collective, topology);
}

std::string predict_on_hosts(const unisono_scenario& scenario, const Signature& signature, const Topology& topology,
                             const Policy& policy, const Machine& machine) {
  const Collective collective = signature.collective;
  const PathKind path = route(signature, topology, policy).path;
  if (path == PathKind::shared_memory) {
    return hand_written("shared memory", machine.local_latency * doublings(topology.size()) / 2 +
                                             Seconds(traffic_of(collective, scenario.bytes) / machine.copy_rate));
  }
  if (path == PathKind::across_hosts && !is_too_long_for_one_trip(scenario, collective, topology)) {
    // At most the blocks of all other hosts come in over a link.
    const int operands = travels_in_slices(signature, topology) ? topology.hosts().count() - 1 : topology.size();
    const double arriving = traffic_of(collective, scenario.bytes) / 2 * (info(collective).reduces ? operands : 1);
    return hand_written("across hosts, in one trip",
                        machine.latency + machine.local_latency * doublings(int(topology.largest_host())) +
                            Seconds(arriving / machine.link_rate));
  }
  const Seconds by_multicast = time_by_multicast(scenario, collective, machine);
  if (path == PathKind::multicast && policy.multicast == Usage::force) return hand_written("multicast", by_multicast);
  const Route unicast = route(signature, topology, policy, {.multicast_serves = false});
  std::string plans =
      "Path       planned\n" + list_plans(scenario, collective, unicast, topology.host_plans(), machine);
  if (path != PathKind::multicast) return plans;
  return plans +
         fmt::format(
             "  {:<12}{:>12}\n\nIf all hosts hear the group, multicast is tried too, and kept unless it is slower.\n",
             "multicast", show(by_multicast));
}

}  // namespace

std::string predict(const unisono_scenario& scenario, const Settings& settings) {
  const Machine machine = machine_of(scenario);
  Signature signature = signature_of(scenario);
  const Topology topology = topology_of(scenario, settings, machine);
  const Policy policy(settings);
  if (!topology.gpus()) return predict_on_hosts(scenario, signature, topology, policy, machine);
  const Route chosen = route(signature, topology, policy, {.on_gpu = true});
  if (chosen.path != PathKind::staged)
    return predict_on_gpus(scenario, signature.collective, chosen, topology, machine);
  signature.placement = Placement::host;
  return "Staged through host memory, and then:\n" + predict_on_hosts(scenario, signature, topology, policy, machine);
}

}  // namespace unisono::impl
