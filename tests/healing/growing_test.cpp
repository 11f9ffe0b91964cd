// Newcomers on one machine.

#include <unistd.h>

#include "healing/common.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAre;

class Growing : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "ucx" && HAS_UCX == 0) GTEST_SKIP() << "this build has no UCX";
  }

  const ScopedVariable transports_{"UNISONO_TRANSPORTS", GetParam()};
  const Id id_ = create_id();
};
INSTANTIATE_TEST_SUITE_P(, Growing, ::testing::Values("shm", "tcp", "ucx"),
                         [](const auto& test) { return test.param; });

TEST_P(Growing, ReplacementsGetTheLostNumbersInWhateverOrderTheyCome) {
  const auto stage = across_processes<std::atomic<int>>();
  const std::vector<int> statuses = in_processes(6, [&](int name) {
    Communicator world = Communicator::adopt(nullptr);
    uint64_t finished = 0;
    if (name < 4) {
      world = Communicator(id_, name, 4, kJoinable);
      if (name % 2 == 0) raise(SIGKILL);
      while (world.size() > 2) expect_loss_and_shrink(world);
      *stage = 1;
    } else {
      wait_until([&] { return *stage >= name - 3; });
      auto joined = Communicator::join(id_, name == 4 ? 2 : 0, kJoinable);
      world = std::move(joined.communicator);
      finished = joined.finished_by_all;
    }
    if (name != 5) {
      grow_to(world, 3);
      EXPECT_THAT(names_in(world, name), ElementsAre(1, 4, 3));
      *stage = 2;
      finished = grow_to(world, 4);
    }
    EXPECT_EQ(world.finished_calls(), 0);
    EXPECT_THAT(names_in(world, name), ElementsAre(5, 1, 4, 3));
    EXPECT_GE(finished, 1);
    EXPECT_EQ(world.all_reduce(finished, Op::min), world.all_reduce(finished, Op::max));
  });
  EXPECT_THAT(statuses, ElementsAre(kKilled, 0, kKilled, 0, 0, 0));
}

TEST_P(Growing, JobOutlivesAllItsFirstRanks) {
  const auto generation = across_processes<std::atomic<int>>();
  const std::vector<int> statuses = in_processes(5, [&](int name) {
    wait_until([&] { return *generation >= name - 1; });
    Communicator world =
        name == 0 ? Communicator(id_, 0, 1, kJoinable) : Communicator::join(id_, kAnyRank, kJoinable).communicator;
    if (name != 0) {
      expect_loss_and_shrink(world);
      ++*generation;
    }
    if (name == 4) return;
    grow_to(world, 2);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  });
  expect_success(statuses);
}

// Each newcomer ends itself at another moment of its admission.
TEST_P(Growing, NewcomerThatDiesOrStopsOnTheWayCostsNoMember) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  constexpr int kVictims = 8;
  const auto admissions = across_processes<std::atomic<int>>();
  const auto is_over = across_processes<std::atomic<bool>>();
  std::vector<Child> members;
  members.reserve(2);
  for (int rank = 0; rank < 2; ++rank) {
    members.emplace_back([&] {
      Communicator world(id_, rank, 2, kJoinable);
      while (!world.broadcast(is_over->load(), 0)) {
        std::this_thread::sleep_for(2ms);
        if (world.newcomers() == 0) continue;
        if (rank == 0) ++*admissions;
        Communicator grown = world.grow().communicator;
        if (!grown) continue;
        expect_loss_and_shrink(grown);
        world = std::move(grown);
        ASSERT_EQ(world.size(), 2);
      }
    });
  }
  for (int victim = 0; victim < kVictims; ++victim) {
    const int before = *admissions;
    const Child newcomer([&] {
      const Communicator::Grown joined = Communicator::join(id_, kAnyRank, kJoinable);
      raise(SIGKILL);
    });
    for (const auto start = std::chrono::steady_clock::now(); *admissions == before; std::this_thread::yield())
      ASSERT_LT(std::chrono::steady_clock::now() - start, kPatience);
    std::this_thread::sleep_for(victim * 300us);
    if (victim != 0) continue;
    kill(newcomer.pid(), SIGSTOP);
    std::this_thread::sleep_for(1s);
  }
  *is_over = true;
  for (Child& member : members) EXPECT_EQ(member.wait(), 0);
}

TEST(Newcomers, StoppedOneDoesNotCountUntilItIsContinued) {
  const Id id = create_id();
  Child newcomer([&] { Communicator::join(id, kAnyRank, kJoinable).communicator.barrier(); });
  EXPECT_EQ(Child([&] {
              Communicator world(id, 0, 1, kJoinable);
              await_newcomers(world, 1);
              kill(newcomer.pid(), SIGSTOP);
              await_newcomers(world, 0);
              EXPECT_FALSE(world.grow().communicator);
              kill(newcomer.pid(), SIGCONT);
              grow_to(world, 2);
              world.barrier();
            }).wait(),
            0);
  EXPECT_EQ(newcomer.wait(), 0);
}

TEST(Newcomers, OtherSettingsAreRefusedWithoutTheMembers) {
  const Id id = create_id();
  const auto is_refused = across_processes<std::atomic<bool>>();
  expect_success(in_processes(2, [&](int name) {
    if (name == 0) {
      const Communicator world(id, 0, 1, kJoinable);
      return wait_until([&] { return is_refused->load(); });
    }
    set_variable("UNISONO_QUORUM", " Strict");
    EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(id); }),
                IsError(UNISONO_INVALID_SETTING,
                        ContainsRegex("differ from those of the running job.*newcomer:.*QUORUM=strict")));
    *is_refused = true;
  }));
}

TEST(Newcomers, OtherTokenIsRefused) {
  const ScopedVariable address("UNISONO_ADDRESS", "@unisono-test-" + std::to_string(getpid()));
  const auto is_refused = across_processes<std::atomic<bool>>();
  expect_success(in_processes(2, [&](int name) {
    set_variable("UNISONO_TOKEN", name == 0 ? "right" : "wrong");
    if (name == 0) {
      set_variable("RANK", "0");
      set_variable("WORLD_SIZE", "1");
      Communicator world(kJoinable);
      wait_until([&] { return is_refused->load(); });
      EXPECT_EQ(world.newcomers(), 0);
      return;
    }
    EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(); }),
                IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_TOKEN")));
    *is_refused = true;
  }));
}

TEST(Newcomers, ReplacementHearsThatTheJobHasEnded) {
  const ScopedVariable join("UNISONO_JOIN", "yes");
  EXPECT_THAT(error_of([&] { Communicator(create_id(), 0, 2, kJoinable); }),
              IsError(UNISONO_RANK_LOST, HasSubstr("it has ended, or was not made joinable")));
  EXPECT_THAT(error_of([&] { Communicator(); }), IsError(UNISONO_INVALID_SETTING, HasSubstr("as joinable")));
}

}  // namespace
}  // namespace unisono::testing
