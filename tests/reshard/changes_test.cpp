#include <cmath>
#include <cstring>
#include <random>

#include "support/job.h"

namespace unisono::testing {
namespace {

// Rank 0 has `weights`, and rank 1 wants them. Both keep the truth.
template <class T>
struct Handover {
  Handover(Communicator& communicator, size_t count)
      : world(communicator), truth(count, T{1}), copy(count), plan(make_plan()) {}

  ReshardPlan make_plan() {
    const ShardLayout layout{{truth.size()}};
    return world.rank() == 0 ? world.reshard({{"w", truth, layout}}, {}) : world.reshard({}, {{"w", copy, layout}});
  }

  // Returns the bytes sent, as a share of all.
  double run(bool changes_only = true) {
    plan.run(changes_only);
    EXPECT_TRUE(world.rank() == 0 || std::memcmp(copy.data(), truth.data(), truth.size() * sizeof(T)) == 0);
    return double(world.all_reduce(plan.sent_bytes(), Op::sum)) / double(truth.size() * sizeof(T));
  }

  void change(double share) {
    std::bernoulli_distribution is_chosen(share);
    for (T& element : truth) element += T(is_chosen(random) ? 1 : 0);
  }

  Communicator& world;
  std::vector<T> truth;
  std::vector<T> copy;
  ReshardPlan plan;
  std::mt19937 random{7};  // NOLINT(bugprone-random-generator-seed): both ranks must draw alike.
};

template <class T>
void expect_few_bytes_for_few_changes(Communicator& world) {
  Handover<T> handover(world, 300001);
  EXPECT_EQ(handover.run(), 1);
  handover.change(0.02);
  EXPECT_LT(handover.run(), 0.045);
  EXPECT_LT(handover.run(), 0.001);
}

TEST(ThreadChanges, TwoPercentOfTheElementsTakeUnderFivePercentOfTheBytes) {
  run_threads(2, [](Communicator& world) {
    expect_few_bytes_for_few_changes<uint8_t>(world);
    expect_few_bytes_for_few_changes<uint16_t>(world);
    expect_few_bytes_for_few_changes<float>(world);
  });
}

TEST(ThreadChanges, NoShareOfChangesAtAnyLengthAddsHalfAPercent) {
  run_threads(2, [](Communicator& world) {
    for (const size_t count : {1, 511, 512, 513, 131072, 131073}) {
      Handover<uint16_t> handover(world, count);
      for (const double share : {0.0, 0.66, 0.67, 1.0, 0.01}) {
        handover.change(share);
        EXPECT_LT(handover.run(), 1.005) << count << ' ' << share;
      }
    }
  });
}

TEST(ThreadChanges, GapsOfEveryLengthAreKept) {
  run_threads(2, [](Communicator& world) {
    Handover<uint8_t> handover(world, 200000);
    handover.run();
    for (size_t place = 0, gap = 0; place < handover.truth.size(); place += ++gap) ++handover.truth[place];
    ++handover.truth.back();
    EXPECT_LT(handover.run(), 0.02);
  });
}

TEST(ThreadChanges, BitsAreComparedAndNotValues) {
  run_threads(2, [](Communicator& world) {
    Handover<float> handover(world, 1000);
    handover.truth[3] = 0.0F;
    handover.truth[4] = std::nanf("1");
    handover.run();
    handover.truth[3] = -0.0F;
    handover.truth[4] = std::nanf("2");
    EXPECT_LT(handover.run(), 0.01);
  });
}

TEST(ThreadChanges, AFullRunInBetweenIsWhatTheNextComparesWith) {
  run_threads(2, [](Communicator& world) {
    Handover<int> handover(world, 5000);
    handover.run();
    handover.truth[9] = 2;
    EXPECT_EQ(handover.run(false), 1);
    handover.truth[9] = 1;
    EXPECT_LT(handover.run(), 0.01);
  });
}

TEST(ThreadChanges, WhatTheReceiverOverwroteIsSentAgain) {
  run_threads(2, [](Communicator& world) {
    Handover<int> handover(world, kMiB);
    handover.run();
    handover.copy[kMiB / 2] = -1;
    EXPECT_THAT(handover.run(), AllOf(::testing::Gt(0.06), ::testing::Lt(0.07)));
    EXPECT_LT(handover.run(), 0.001);
  });
}

}  // namespace
}  // namespace unisono::testing
