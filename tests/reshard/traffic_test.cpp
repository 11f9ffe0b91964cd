// Who sends how much.

#include <fstream>

#include "support/hosts.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAre;

constexpr size_t kWeightBytes = 4 * kMiB;

// As the kernel counts them on this thread's host.
std::array<uint64_t, 2> bytes_in_and_out() {
  std::ifstream devices("/proc/thread-self/net/dev");
  for (std::string word; devices >> word && word != "eth0:";) {
  }
  std::array<uint64_t, 9> columns{};
  for (uint64_t& column : columns) devices >> column;
  return {columns.front(), columns.back()};
}

// The first ranks are replicas, and the others want all. Returns what each rank sent.
std::vector<uint64_t> hand_over(Communicator& world, int replicas, size_t tensors = 1) {
  std::vector<uint8_t> weights(kWeightBytes, world.rank() < replicas ? 5 : 0);
  std::vector<Shard> shards;
  shards.reserve(tensors);
  const size_t each = weights.size() / tensors;
  for (size_t index = 0; index < tensors; ++index)
    shards.emplace_back(std::to_string(index), std::span(weights).subspan(index * each, each), ShardLayout{{each}});
  ReshardPlan plan = world.rank() < replicas ? world.reshard(shards, {}) : world.reshard({}, shards);
  plan.run();
  EXPECT_EQ(std::ranges::count(weights, 5), kWeightBytes);
  std::vector<uint64_t> sent(world.size());
  world.all_gather(std::array{plan.sent_bytes()}, sent);
  return sent;
}

TEST(ThreadReshardTraffic, ReplicasShareTheLoadOfOneTensorOrOfMany) {
  run_threads(5, [](Communicator& world) {
    constexpr size_t kShare = kWeightBytes / 4;
    for (const size_t tensors : {1, 1024})
      EXPECT_THAT(hand_over(world, 4, tensors), ElementsAre(kShare, kShare, kShare, kShare, 0));
  });
}

TEST(ReshardTraffic, WhatSeveralHostsWantCrossesEachLinkOnce) {
  Hosts::run(5, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 2, 2, 3, 4, 4}, [](Communicator& world) {
      const std::vector<uint64_t> sent = hand_over(world, 2);
      EXPECT_EQ(sent[0] + sent[1], kWeightBytes);
      EXPECT_NEAR(double(sent[0]), double(sent[1]), 64);
      // Headers and retransmissions come on top, but not a second copy.
      const auto [in, out] = bytes_in_and_out();
      EXPECT_LT(in, world.rank() < 2 ? kWeightBytes / 2 : kWeightBytes * 7 / 4);
      EXPECT_LT(out, world.rank() < 2 ? kWeightBytes * 7 / 8 : kWeightBytes * 7 / 4);
      EXPECT_GE(world.rank() < 2 ? 2 * out : in, kWeightBytes);
    });
  });
}

TEST(ReshardTraffic, AReplicaOnTheSameHostSparesTheNetwork) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 1},
                    [](Communicator& world) { EXPECT_THAT(hand_over(world, 2), ElementsAre(0, kWeightBytes, 0)); });
  });
}

TEST(ReshardTraffic, ScratchDoesNotGrowWithTheWeights) {
  run_processes(2, [](Communicator& world) {
    constexpr size_t kRows = 4096;
    constexpr size_t kColumns = 32 * kKiB;
    std::vector<uint8_t> weights(kRows * kColumns, 1);
    const std::vector<Shard> shards{{"w", weights, {.shape = {kRows, kColumns - 1}, .strides = {kColumns, 1}}}};
    const size_t before = proportional_memory();
    ReshardPlan plan = world.rank() == 0 ? world.reshard(shards, {}) : world.reshard({}, shards);
    plan.run();
    EXPECT_LT(proportional_memory(), before + weights.size() / 2);
  });
}

}  // namespace
}  // namespace unisono::testing
