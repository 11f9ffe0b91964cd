#include "route/route.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "os/cpus.h"

namespace unisono::impl {
namespace {

using ::testing::ElementsAre;

Topology on_hosts(const std::vector<int>& hosts, Topology::Closeness closeness = {}) {
  std::vector<Topology::Place> places(hosts.size());
  for (size_t rank = 0; rank < hosts.size(); ++rank) places[rank].host = hosts[rank];
  return {places, closeness};
}

Signature floats(Collective collective, size_t bytes, uint8_t op = UNISONO_SUM) {
  return {.count = bytes / 4, .collective = collective, .type = UNISONO_FLOAT32, .op = op};
}

std::string way(const Signature& signature, const Topology& topology, const Environment& environment = {},
                const Facts& facts = {}) {
  const Route chosen = route(signature, topology, Policy(read_settings(environment)), facts);
  return fmt::format("{}: {}", name_of(chosen.path), algorithm_name(chosen));
}

TEST(Route, OnOneHostItChangesAtTheStatedSizes) {
  const Topology two = on_hosts({0, 0});
  EXPECT_EQ(way(floats(Collective::all_reduce, 2044), two), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::all_reduce, 2048), two), "shared memory: slots_of_two");
  EXPECT_EQ(way(floats(Collective::all_reduce, 32 * kKiB + 4), two), "shared memory: slots");
  EXPECT_EQ(way(floats(Collective::broadcast, 4096), two), "shared memory: short_broadcast");
  EXPECT_EQ(way(floats(Collective::broadcast, 4100), two), "shared memory: slots");
  EXPECT_EQ(way(floats(Collective::all_reduce, 2048), two, {}, {.buffers_are_mapped = true}),
            "shared memory: peer_buffers");
  EXPECT_EQ(way(floats(Collective::all_reduce, 2048), on_hosts({0, 0}, {.one_process = true})),
            "shared memory: peer_buffers");
  EXPECT_EQ(way(floats(Collective::scan, 8), two), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::gather, 8), two), "shared memory: pipes");
  EXPECT_EQ(way(floats(Collective::all_reduce, 504, function_code(126)), two), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::all_reduce, 508, function_code(127)), two), "planned: doubling");
  EXPECT_EQ(way(floats(Collective::all_reduce, 8), two, {{"UNISONO_TUNE", "all_reduce:halving"}}), "planned: halving");
}

TEST(Route, RootOfAReduceDoesMoreOfTheWorkIfItMoves) {
  const Topology eight = on_hosts(std::vector(8, 0));
  const Facts moves{.root_moves = true};
  EXPECT_EQ(way(floats(Collective::reduce, 2 * kKiB), eight), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::reduce, 2 * kKiB + 4), eight), "shared memory: slots");
  EXPECT_EQ(way(floats(Collective::reduce, 8 * kKiB), eight, {}, moves), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::reduce, 8 * kKiB + 4), eight, {}, moves), "shared memory: slots");
  const Topology many = on_hosts(std::vector(32, 0));
  EXPECT_EQ(way(floats(Collective::reduce, 4 * kKiB), many, {}, moves), "shared memory: one_step");
  EXPECT_EQ(way(floats(Collective::reduce, 4 * kKiB + 4), many, {}, moves), "shared memory: slots");
}

TEST(Route, ShortCallsOnFewHostsWithSeveralRanksMakeOneTrip) {
  const Topology two = on_hosts({0, 0, 0, 0, 1, 1, 1, 1});
  const auto is_planned = ::testing::StartsWith("planned");
  EXPECT_EQ(way(floats(Collective::reduce, 128 * kKiB), two), "across hosts: one_trip");
  EXPECT_THAT(way(floats(Collective::reduce, 128 * kKiB + 4), two), is_planned);
  EXPECT_EQ(way(floats(Collective::all_reduce, 32 * kKiB), two), "across hosts: one_trip");
  EXPECT_THAT(way(floats(Collective::all_reduce, 32 * kKiB + 4), two), is_planned);
  for (const Topology& no_subtrees : {on_hosts({0, 1, 0, 1, 0, 1, 0, 1}), on_hosts({0, 0, 0, 1, 1, 1, 1, 1})}) {
    EXPECT_EQ(way(floats(Collective::all_reduce, 4 * kKiB), no_subtrees), "across hosts: one_trip");
    EXPECT_THAT(way(floats(Collective::all_reduce, 4 * kKiB + 4), no_subtrees), is_planned);
  }
  EXPECT_TRUE(on_hosts({0, 0, 0, 0, 1, 1, 1}).hosts_are_subtrees());
  EXPECT_FALSE(on_hosts({0, 0, 0, 1, 1, 1}).hosts_are_subtrees());
  EXPECT_FALSE(on_hosts({0, 0, 1, 1, 1, 1}).hosts_are_subtrees());
  EXPECT_EQ(way(floats(Collective::all_to_allv, 0), two), "across hosts: one_trip");
  EXPECT_EQ(agents_between_hosts(floats(Collective::all_to_all, 8), two), 1);
  EXPECT_EQ(agents_between_hosts(floats(Collective::all_to_all, 8 * kKiB), two), 4);
  EXPECT_EQ(agents_between_hosts(floats(Collective::all_to_all, 8 * kKiB + 4), two), 0);
  EXPECT_THAT(way(floats(Collective::all_reduce, 8), on_hosts({0, 0, 1})), is_planned);
  EXPECT_THAT(way(floats(Collective::all_reduce, 8), on_hosts({0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5})), is_planned);
  EXPECT_EQ(way(floats(Collective::all_reduce, 8), two, {{"UNISONO_TUNE", "all_reduce:direct"}}), "planned: direct");
}

TEST(Route, LongCallsShareTheirWorkAmongTheRanksOfEachHost) {
  const Topology two = on_hosts({0, 0, 0, 0, 1, 1, 1, 1});
  const Topology four = on_hosts({0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3});
  for (const Collective collective : {Collective::reduce, Collective::broadcast}) {
    EXPECT_EQ(way(floats(collective, 4 * kMiB), two), "planned: two_level");
    EXPECT_EQ(way(floats(collective, 4 * kMiB), four, {{"UNISONO_MULTICAST", "off"}}), "planned: two_level");
  }
  // Doubling is chosen only while its bytes on the link cost less than the messages that it saves.
  Signature all_reduce = floats(Collective::all_reduce, 4 * kMiB);
  EXPECT_EQ(way(all_reduce, two), "planned: two_level_doubling");
  EXPECT_EQ(way(all_reduce, four), "planned: two_level");
  EXPECT_EQ(way(floats(Collective::all_reduce, 64 * kKiB), four), "planned: two_level_doubling");
  all_reduce.type = UNISONO_BFLOAT16;
  EXPECT_EQ(way(all_reduce, two), "planned: two_level");
}

TEST(Topology, RanksServeTheNearestFirstAndBeginWithDifferentOnes) {
  // Two NUMA nodes whose ranks alternate, each with two caches.
  std::vector<Topology::Place> places(8);
  for (int rank = 0; rank < 8; ++rank) places[rank] = {0, rank % 2, rank % 4};
  const Topology topology(places, {});
  EXPECT_THAT(topology.nearest_first(0), ElementsAre(4, 2, 6, 1, 3, 5, 7));
  EXPECT_THAT(topology.nearest_first(4), ElementsAre(0, 6, 2, 5, 7, 1, 3));
  EXPECT_THAT(on_hosts({0, 0, 1, 0, 0}).nearest_first(3), ElementsAre(4, 0, 1));
  EXPECT_THAT(on_hosts({0, 0, 1, 0, 0}).nearest_first(4), ElementsAre(0, 1, 3));
}

TEST(Route, MulticastNeedsThreeHostsAndLongBlocksUnlessForced) {
  const Topology three = on_hosts({0, 1, 2});
  const Signature broadcast = floats(Collective::broadcast, 64 * kKiB);
  const auto is_planned = ::testing::StartsWith("planned");
  EXPECT_EQ(way(broadcast, three), "multicast: multicast");
  EXPECT_THAT(way(floats(Collective::broadcast, 64 * kKiB - 4), three), is_planned);
  EXPECT_THAT(way(broadcast, on_hosts({0, 1, 1})), is_planned);
  EXPECT_THAT(way(broadcast, on_hosts({0, 1, 2}, {.one_network = true})), is_planned);
  EXPECT_THAT(way(broadcast, three, {}, {.multicast_serves = false}), is_planned);
  EXPECT_THAT(way(broadcast, three, {{"UNISONO_MULTICAST", "off"}}), is_planned);
  EXPECT_EQ(way(floats(Collective::broadcast, 8), on_hosts({0, 0}), {{"UNISONO_MULTICAST", "force"}}),
            "multicast: multicast");
}

TEST(Route, OnGpusItFollowsWhoSharesOne) {
  const Topology host = on_hosts({0, 0, 0, 0});
  const Topology shared = host.with_gpus(std::array{0, 0, 0, 0});
  const Topology separate = host.with_gpus(std::array{0, 1, 2, 3});
  const Signature sum = floats(Collective::all_reduce, 8);
  const Facts on_gpu{.on_gpu = true};
  const Environment fast{{"UNISONO_REPRODUCIBLE", "0"}};
  EXPECT_EQ(way(sum, shared, {}, on_gpu), "shared GPU: one_kernel");
  EXPECT_EQ(way(floats(Collective::scan, 8), shared, {}, on_gpu), "shared GPU: doubling");
  EXPECT_EQ(way(sum, separate, {}, on_gpu), "NCCL: gathered");
  EXPECT_EQ(way(sum, separate, fast, on_gpu), "NCCL: nccl");
  EXPECT_NE(way(sum, host.with_gpus(std::array{0, 0, 1, 1}), fast, on_gpu), "NCCL: nccl");
  for (const std::string& staged : {way(sum, shared, {}, {.on_gpu = true, .kernels_reach = false}),
                                    way(sum, separate, {}, {.on_gpu = true, .gpus_are_joined = false}),
                                    way(floats(Collective::all_reduce, 8, function_code(1)), shared, {}, on_gpu),
                                    way(sum, shared, {{"UNISONO_TRANSPORTS", "shm,nccl"}}, on_gpu),
                                    way(sum, separate, {{"UNISONO_TRANSPORTS", "shm,cuda"}}, on_gpu)}) {
    EXPECT_EQ(staged, "staged: host_chunks");
  }
}

TEST(Topology, EachLevelDividesTheOneAboveWhereAllRanksAreConfined) {
  // The hosts number their parts alike, and one rank of the second may run anywhere.
  const std::vector<Topology::Place> places{{0, 0, 0}, {7, 0, 0},   {0, 0, 4}, {0, 1, 8},
                                            {7, 1, 8}, {7, -1, -1}, {0, 0, 0}};
  const Topology topology(places, {});
  EXPECT_THAT(topology.hosts().ranks_of(0), ElementsAre(0, 2, 3, 6));
  EXPECT_THAT(topology.numa_nodes().ranks_of(0), ElementsAre(0, 2, 6));
  EXPECT_THAT(topology.numa_nodes().ranks_of(1), ElementsAre(1, 4, 5));
  EXPECT_THAT(topology.caches().ranks_of(0), ElementsAre(0, 6));
  EXPECT_EQ(topology.caches().count(), 4);
}

TEST(Topology, CpusAreLocatedInAMadeUpMachine) {
  const std::filesystem::path system = ::testing::TempDir() + "unisono-system-" + std::to_string(getpid());
  const auto write = [&](const std::string& file, const char* text) {
    std::filesystem::create_directories((system / file).parent_path());
    std::ofstream(system / file) << text << '\n';
  };
  write("node/online", "0,2");
  write("node/node0/cpulist", "0-3");
  write("node/node2/cpulist", "4-7,12");
  for (const char* cpu : {"4", "5"}) write(fmt::format("cpu/cpu{}/cache/index3/shared_cpu_list", cpu), "4-5,12");
  const auto place_of = [&](uint64_t cpus) {
    const CpuPlace place = locate_cpus(cpus, system);
    return std::pair(place.numa_node, place.cache);
  };
  EXPECT_EQ(place_of(0b1'0000'0010'0000), std::pair(2, 4));
  EXPECT_EQ(place_of(0b1111'0000), std::pair(2, -1));
  EXPECT_EQ(place_of(0b0001'1000), std::pair(-1, -1));
  std::filesystem::remove_all(system);
}

}  // namespace
}  // namespace unisono::impl
