#include "comm/forecast.h"

#include <cmath>

#include "paths/multicast/multicast_path.h"
#include "schedule/model.h"
#include "schedule/tuning.h"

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
  for (const CollectiveInfo& known : std::span(kCollectives).first(size_t(Collective::send)))
    names.push_back(known.name);
  Signature signature{.type = UNISONO_UINT8,
                      .placement = scenario.gpus_per_host != 0 ? Placement::cuda : Placement::host};
  try {
    signature.collective =
        Collective(parse_choice(trim(scenario.collective != nullptr ? scenario.collective : ""), names));
  } catch (const Error& error) {
    fail(UNISONO_INVALID_ARGUMENT, "the collective {}", error.what());
  }
  signature.count = 1;
  signature.count = info(signature.collective).lengths == Lengths::pairwise
                        ? 0
                        : scenario.bytes / std::max<size_t>(1, message_bytes(signature, scenario.rank_count));
  return signature;
}

Topology spread_over(int ranks, int places) {
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = int(int64_t{rank} * places / ranks);
  return Topology(labels);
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

std::string list_plans(const unisono_scenario& scenario, const Signature& signature, const PlannedAlgorithm* tuned,
                       const Topology& topology, const Machine& machine) {
  Chooser chooser(topology);
  const Collective collective = signature.collective;
  const bool is_gpu_broadcast = scenario.gpus_per_host != 0 && collective == Collective::broadcast;
  const PlannedAlgorithm& chosen =
      tuned != nullptr ? *tuned
                       : chooser.choose(collective, is_gpu_broadcast ? 0 : message_bytes(signature, topology.size()));
  std::string text = fmt::format("Algorithm  {}{}\nPredicted  {}\n\n  {:<12}{:>12}{:>14}\n", chosen.name,
                                 tuned != nullptr ? ", from UNISONO_TUNE" : "",
                                 show(chooser.load_of(chosen, collective).predict(scenario.bytes, machine)),
                                 "algorithm", "time", "connections");
  for (const PlannedAlgorithm& algorithm : algorithms_for(collective)) {
    const Load& load = chooser.load_of(algorithm, collective);
    text += fmt::format("  {:<12}{:>12}{:>14}\n", algorithm.name, show(load.predict(scenario.bytes, machine)),
                        load.connections());
  }
  return text;
}

std::string forecast_on_gpus(const unisono_scenario& scenario, const Settings& settings, const Signature& signature,
                             const PlannedAlgorithm* tuned, int gpus, const Machine& network) {
  const int ranks = scenario.rank_count;
  const Collective collective = signature.collective;
  const bool has_own_code = tuned == nullptr && is_basic(collective);
  if (gpus == 1 && has_own_code) {
    return hand_written("shared GPU, one kernel",
                        ranks * (kGpuTimePerRank + Seconds(traffic_of(collective, scenario.bytes) / kGpuCopyRate)));
  }
  const bool nccl_reduces =
      !settings.reproducible && (collective == Collective::reduce || (has_own_code && info(collective).reduces));
  const bool nccl_moves = collective == Collective::broadcast || collective == Collective::all_gather;
  if (gpus == ranks && tuned == nullptr && (nccl_moves || nccl_reduces))
    return "Path       NCCL, with an algorithm of its own\n";
  const Machine machine{network.latency, network.link_rate, kGpuTimePerRank, kGpuCopyRate / divide_up(ranks, gpus)};
  return fmt::format("Path       {}\n",
                     gpus == 1 ? "shared GPU" : "NCCL, with the link's figures between any two GPUs") +
         list_plans(scenario, signature, tuned, spread_over(ranks, gpus), machine);
}

}  // namespace

std::string forecast(const unisono_scenario& scenario, const Settings& settings) {
  const Machine machine = machine_of(scenario);
  const Signature signature = signature_of(scenario);
  const int ranks = scenario.rank_count;
  const int hosts = std::max(1, scenario.host_count);
  const PlannedAlgorithm* const tuned = Tuning(settings.tune).find(signature, ranks);
  const bool has_own_code = tuned == nullptr && is_basic(signature.collective);
  const double traffic = traffic_of(signature.collective, scenario.bytes);

  const int gpus = int(std::min<int64_t>(ranks, int64_t{hosts} * scenario.gpus_per_host));
  const bool multicasts = tuned == nullptr && MulticastPath::is_enabled(settings, ranks, hosts) &&
                          MulticastPath::suits(settings, signature, ranks);
  const bool must_multicast = multicasts && settings.multicast == MulticastUse::force;
  if (gpus != 0 && !must_multicast && (gpus == ranks || settings.allows(TransportKind::cuda)) &&
      (gpus == 1 || settings.allows(TransportKind::nccl))) {
    return forecast_on_gpus(scenario, settings, signature, tuned, gpus, machine);
  }

  const std::string staging = gpus != 0 ? "Staged through host memory, and then:\n" : "";
  const int places = settings.allows(TransportKind::shm) ? hosts : ranks;
  // Every block comes in over each link, after an opening round and before the acknowledgements.
  const double arriving =
      double(scenario.bytes) * (signature.collective == Collective::broadcast ? 1 : 1 - 1.0 / std::max(2, hosts));
  const Seconds by_multicast =
      3 * doublings(std::max(2, hosts)) * machine.latency + Seconds(arriving * 1514 / 1448 / machine.link_rate);
  if (must_multicast) return staging + hand_written("multicast", by_multicast);
  if (places == 1 && has_own_code) {
    return staging + hand_written("shared memory",
                                  machine.local_latency * doublings(ranks) / 2 + Seconds(traffic / machine.copy_rate));
  }
  std::string plans =
      staging + "Path       planned\n" + list_plans(scenario, signature, tuned, spread_over(ranks, places), machine);
  if (!multicasts) return plans;
  return plans +
         fmt::format(
             "  {:<12}{:>12}\n\nIf all hosts hear the group, multicast is tried too, and kept unless it is slower.\n",
             "multicast", show(by_multicast));
}

}  // namespace unisono::impl
