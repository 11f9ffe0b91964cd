// The rules of membership, without processes. SCHEDULES=100000 gives the simulation's long form.

#include <gmock/gmock.h>

#include "growth/lineage.h"
#include "healing/simulation.h"
#include "membership/shrink_state.h"

namespace unisono::testing {
namespace {

using impl::Evidence;
using impl::Quorum;
using impl::RankSet;
using ::testing::ElementsAre;

RankSet set_of(std::initializer_list<int> ranks) {
  RankSet set;
  for (const int rank : ranks) set.set(rank);
  return set;
}

TEST(Majority, TieGoesToTheSideWithTheLowestRankThatCounts) {
  Evidence evidence;
  EXPECT_TRUE(evidence.opposition(set_of({0, 3}), set_of({0, 1, 2, 3})).none());
  EXPECT_EQ(evidence.opposition(set_of({1, 2}), set_of({0, 1, 2, 3})), set_of({0, 3}));
  evidence.out = set_of({0});
  EXPECT_TRUE(evidence.opposition(set_of({1, 4}), set_of({0, 1, 2, 3, 4})).none());
  EXPECT_EQ(evidence.opposition(set_of({2, 3}), set_of({0, 1, 2, 3, 4})), set_of({1, 4}));
}

TEST(Majority, SetUpThatMayHaveSucceededElsewhereIsCountedToo) {
  Evidence evidence;
  evidence.add_attempt(set_of({0, 1, 2}));
  EXPECT_EQ(evidence.opposition(set_of({2, 3, 4}), set_of({0, 1, 2, 3, 4})), set_of({0, 1}));
  EXPECT_TRUE(evidence.opposition(set_of({1, 2, 3}), set_of({0, 1, 2, 3, 4})).none());
}

TEST(Majority, DeathsAreNotPresumedWhileARankMayHaveGoneOn) {
  Evidence evidence{.presumed_dead = set_of({1, 2})};
  EXPECT_TRUE(evidence.opposition(set_of({3, 4}), set_of({0, 1, 2, 3, 4})).none());
  evidence.vanished = set_of({0});
  EXPECT_EQ(evidence.opposition(set_of({3, 4}), set_of({0, 1, 2, 3, 4})), set_of({0, 1, 2}));
}

TEST(Majority, RunOfDeathsFitsButTooManyOpenAttemptsEndTheJob) {
  const RankSet everyone = ~RankSet() >> (impl::kMostRanksToShrink - 64);
  for (const bool are_proven : {true, false}) {
    Evidence evidence;
    RankSet members = everyone;
    for (size_t lost = 0; lost <= Evidence::kMostAttempts; ++lost) {
      EXPECT_TRUE(evidence.opposition(members, everyone).none());
      evidence.add_attempt(members);
      members.reset(lost);
      evidence.out[lost] = are_proven;
    }
    EXPECT_EQ(evidence.opposition(members, everyone).none(), are_proven);
  }
}

TEST(Numbering, FreeWishesComeFirstAndTheRestFollow) {
  const std::array present{0, 2, 4};
  const std::array wishes{-1, 3, 2, 3, 1};
  EXPECT_THAT(impl::number_newcomers(present, wishes, 100), ElementsAre(5, 3, 6, 7, 1));
  EXPECT_THAT(impl::number_newcomers(present, wishes, 5), ElementsAre(std::nullopt, 3, std::nullopt, std::nullopt, 1));
  EXPECT_THAT(impl::number_newcomers(present, wishes, 3), ::testing::Each(std::nullopt));
}

uint64_t schedule_count() {
  const char* text = secure_getenv("SCHEDULES");
  return text != nullptr ? std::stoul(text) : 3000;
}

TEST(Simulation, NoHangNoDisagreementAndUnderStrictOneLiveGroup) {
  Verdict sum;
  int going_on = 0;
  for (uint64_t seed = 0; seed < schedule_count(); ++seed) {
    const Verdict verdict = simulate({seed, seed % 4 == 0 ? Quorum::closed : Quorum::strict});
    ASSERT_EQ(verdict.violation, "") << "seed " << seed;
    going_on += int{verdict.goes_on};
    sum.faults_in_recovery += verdict.faults_in_recovery;
    sum.split_set_ups += verdict.split_set_ups;
    sum.admissions += verdict.admissions;
  }
  std::printf("%zu schedules: %d go on, %d faults during recovery, %d split set-ups, %d admissions\n", schedule_count(),
              going_on, sum.faults_in_recovery, sum.split_set_ups, sum.admissions);
  EXPECT_GT(going_on, schedule_count() / 2);
  EXPECT_GT(sum.split_set_ups, schedule_count() / 100);
  EXPECT_GT(sum.admissions, schedule_count() / 10);
}

// A leader that dies while it ends a set-up can leave its last follower without a majority.
TEST(Simulation, SurvivorsOfKillsNearlyAlwaysGoOn) {
  int survived = 0;
  int going_on = 0;
  for (uint64_t seed = 0; seed < schedule_count() / 4; ++seed) {
    const Verdict verdict = simulate({seed, Quorum::closed, true});
    ASSERT_EQ(verdict.violation, "") << "seed " << seed;
    survived += int{verdict.has_survivors};
    going_on += int{verdict.has_survivors && verdict.goes_on};
  }
  std::printf("%d of %d go on\n", going_on, survived);
  EXPECT_GT(going_on, 0.95 * survived);
}

TEST(Simulation, CatchesPlantedFlaws) {
  constexpr uint64_t kMostSchedules = 20000;
  for (const auto& [flaw, expected] : {std::pair{Flaw::attempts_are_forgotten, "two live groups"},
                                       {Flaw::closures_are_trusted, "two live groups"},
                                       {Flaw::last_call_is_the_leaders, "disagreement on the last call"}}) {
    std::string found;
    uint64_t seed = 0;
    while (found.empty() && seed < kMostSchedules) found = simulate({seed++, Quorum::strict, false, flaw}).violation;
    std::printf("flaw %d: \"%s\" after %zu schedules\n", int(flaw), found.c_str(), seed);
    EXPECT_EQ(found, expected);
  }
}

}  // namespace
}  // namespace unisono::testing
