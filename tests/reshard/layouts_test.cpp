#include <cmath>

#include "support/networks.h"
#include "support/random_layouts.h"

namespace unisono::testing {
namespace {

TEST(ThreadReshard, RandomLayoutsGiveExactWeights) {
  const char* const asked = std::getenv("RESHARD_ROUNDS");  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
  const uint64_t rounds = asked != nullptr ? std::stoul(asked) : 12;
  for (const int ranks : {1, 2, 5}) {
    run_threads(ranks, [&](Communicator& world) {
      for (uint64_t seed = 0; seed < rounds; ++seed) expect_exact_weights(world, seed * 10 + ranks, {8, 2000});
    });
  }
}

TEST(ThreadReshard, ThousandsOfSmallTensorsGiveExactWeights) {
  run_threads(3, [](Communicator& world) { expect_exact_weights(world, 5, {2000, 16}); });
}

UNISONO_ON_EVERY_TRANSPORT(ReshardLayouts);

TEST_P(ReshardLayouts, LongAndShortTensorsGiveExactWeights) {
  run(5, [](Communicator& world) {
    expect_exact_weights(world, 1, {20, 1000});
    expect_exact_weights(world, 13, {5, 150000});
  });
}

TEST(ThreadReshard, CastsRoundToNearestEven) {
  run_threads(2, [](Communicator& world) {
    const std::vector<float> values{-0.0F, 1.00390625F, 1.01171875F, 65520.0F, -INFINITY, 0x1p-24F, 0x1.8p-133F, NAN};
    std::vector<BFloat16> brain(values.size());
    std::vector<Float16> half(values.size());
    const ShardLayout layout{{values.size()}};
    std::vector<Shard> have;
    if (world.rank() == 0) have.emplace_back("w", values, layout);
    world.reshard(have, {{"w", brain, layout}, {"w", half, layout}}).run();
    const std::array<uint16_t, 7> as_brain{0x8000, 0x3f80, 0x3f82, 0x4780, 0xff80, 0x3380, 0x0002};
    const std::array<uint16_t, 7> as_half{0x8000, 0x3c04, 0x3c0c, 0x7c00, 0xfc00, 0x0001, 0x0000};
    for (size_t index = 0; index < as_brain.size(); ++index) {
      EXPECT_EQ(brain[index].bits, as_brain.at(index)) << index;
      EXPECT_EQ(half[index].bits, as_half.at(index)) << index;
    }
    EXPECT_GT(brain.back().bits & 0x7fff, 0x7f80);
    EXPECT_GT(half.back().bits & 0x7fff, 0x7c00);
  });
}

TEST(ThreadReshard, ThreeTensorsFillTheColumnsOfOneFusedBuffer) {
  run_threads(2, [](Communicator& world) {
    const std::vector<int> query{1, 2, 3, 4};
    const std::vector<int> key{5, 6, 7, 8};
    const std::vector<int> value{9, 10, 11, 12};
    std::vector<int> fused(6);
    std::vector<Shard> have;
    if (world.rank() == 0) have = {{"q", query, {{2, 2}}}, {"k", key, {{2, 2}}}, {"v", value, {{2, 2}}}};
    const ShardLayout column{{2, 1}, {2, 2}, {0, size_t(world.rank())}, {3, 1}};
    const std::span all(fused);
    world.reshard(have, {{"q", all, column}, {"k", all.subspan(1), column}, {"v", all.subspan(2), column}}).run();
    const int more = world.rank();
    EXPECT_THAT(fused, ::testing::ElementsAre(1 + more, 5 + more, 9 + more, 3 + more, 7 + more, 11 + more));
  });
}

}  // namespace
}  // namespace unisono::testing
