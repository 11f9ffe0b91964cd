// Ranks that die, stop, come late, or are cut off; and how the others go on.

#include <unistd.h>

#include <csignal>
#include <thread>

#include "promises/common.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAreArray;

constexpr int kKilled = 128 + SIGKILL;

auto only_killed(const std::vector<int>& victims) {
  return [=](const std::vector<int>& statuses) {
    std::vector<int> expected(statuses.size());
    for (const int victim : victims) expected[victim] = kKilled;
    EXPECT_THAT(statuses, ElementsAreArray(expected));
  };
}

// A child wakes the process again.
void stop_for(Seconds time) {
  Child waker([&] {
    std::this_thread::sleep_for(time);
    kill(getppid(), SIGCONT);
  });
  raise(SIGSTOP);
}

UNISONO_ON_EVERY_TRANSPORT(Loss);

TEST_P(Loss, KilledRankIsNamedToEverySurvivorThoughItsChildLivesOn) {
  for (const int victim : {0, 3}) {
    start(
        5,
        [&](int rank, const auto& join) {
          Communicator world = join();
          if (rank == victim && fork() == 0) {
            std::this_thread::sleep_for(3s);
            _exit(0);
          }
          if (rank == victim) raise(SIGKILL);
          EXPECT_THAT(error_of([&] { world.barrier({.timeout = 2500ms}); }),
                      IsError(UNISONO_RANK_LOST, ContainsRegex("rank " + std::to_string(victim) + " .* died")));
        },
        only_killed({victim}));
  }
}

TEST_P(Loss, RankThatExitsWithoutClosingIsNamedToAReceiver) {
  run(2, [](Communicator& world) {
    if (world.rank() == 1) _exit(0);
    std::array<int, 1> data{};
    EXPECT_THAT(error_of([&] { world.receive(data, 1); }),
                IsError(UNISONO_RANK_LOST, ContainsRegex("rank 1 .* exited without destroying")));
  });
}

TEST_P(Loss, RankThatClosesEarlyIsNamed) {
  run(4, [](Communicator& world) {
    if (world.rank() == 2) return;
    EXPECT_THAT(error_of([&] { world.barrier(); }),
                IsError(UNISONO_RANK_LOST, ContainsRegex("rank 2 .* destroyed its communicator")));
  });
}

TEST_P(Loss, AbortReachesRanksThatWait) {
  run(4, [](Communicator& world) {
    if (world.rank() == 2) return world.abort("bad batch");
    EXPECT_THAT(error_of([&] { world.barrier(); }),
                IsError(UNISONO_ABORTED, ContainsRegex("rank 2 .* aborted .*bad batch")));
  });
}

TEST_P(Loss, StoppedAndLateRanksAreToldApart) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  const Steps past_barrier;
  run(4, [&](Communicator& world) {
    world.barrier();
    // A rank that has left a call may still have to resend its part, if both ends dialed at once.
    past_barrier.meet(4);
    if (world.rank() == 1) stop_for(2500ms);
    if (world.rank() == 3) std::this_thread::sleep_for(2500ms);
    EXPECT_THAT(error_of([&] { world.barrier({.timeout = 1500ms}); }),
                IsError(UNISONO_TIMED_OUT,
                        ContainsRegex("rank 1: +does not respond.*rank 3: +is alive, but has not made this call")));
  });
}

TEST_P(Loss, SlowRankGetsAWarningButEndsNothing) {
  run(2, [](Communicator& world) {
    if (world.rank() == 1) std::this_thread::sleep_for(4s);
    ::testing::internal::CaptureStderr();
    world.barrier({.timeout = 5500ms});
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                ContainsRegex(world.rank() == 0 ? "warning.*rank 1: is alive" : "^$"));
  });
}

TEST(SetUp, RankThatDiesDuringItIsNamed) {
  const Id id = create_id();
  only_killed({1})(in_processes(3, [&](int rank) {
    // Rank 2 comes only when rank 1 has arrived and died.
    if (rank == 1) {
      std::thread([] {
        std::this_thread::sleep_for(300ms);
        raise(SIGKILL);
      }).detach();
    }
    if (rank == 2) std::this_thread::sleep_for(1s);
    EXPECT_THAT(error_of([&] { Communicator(id, rank, 3, {.timeout = kPatience}); }),
                IsError(UNISONO_RANK_LOST, HasSubstr("rank 1 died during set-up")));
  }));
}

std::vector<int> old_ranks(Communicator& survivors, int rank) {
  std::vector<int> ranks(survivors.size());
  survivors.all_gather(std::array{rank}, ranks);
  return ranks;
}

TEST_P(Loss, SurvivorsShrinkPastRankZeroAndASecondDeath) {
  start(
      5,
      [](int rank, const auto& join) {
        Communicator world = join();
        const Error error = error_of([&] {
          world.barrier();
          if (rank == 0) raise(SIGKILL);
          world.barrier();
        });
        EXPECT_EQ(error.status(), UNISONO_RANK_LOST);
        if (rank == 1) {
          // The new leader dies while it waits for rank 4.
          std::thread([] {
            std::this_thread::sleep_for(200ms);
            raise(SIGKILL);
          }).detach();
        }
        if (rank == 4) std::this_thread::sleep_for(600ms);
        auto [survivors, finished_by_all] = world.shrink();
        EXPECT_THAT(old_ranks(survivors, rank), ElementsAre(2, 3, 4));
        EXPECT_EQ(finished_by_all, survivors.all_reduce(world.finished_calls(), Op::min));
        EXPECT_LE(finished_by_all, 1);
      },
      only_killed({0, 1}));
}

TEST(Shrink, OneSurvivorGoesOnWhereAllDeathsAreProven) {
  const Id id = create_id();
  only_killed({0, 1, 3})(in_processes(4, [&](int rank) {
    Communicator world(id, rank, 4);
    if (rank != 2) raise(SIGKILL);
    EXPECT_EQ(error_of([&] { world.barrier(); }).status(), UNISONO_RANK_LOST);
    EXPECT_EQ(world.shrink().communicator.size(), 1);
  }));
}

TEST(Shrink, StoppedRankIsLeftOutAndCannotGoOnAlone) {
  run_processes(3, [](Communicator& world) {
    if (world.rank() == 0) {
      stop_for(3s);
      EXPECT_THAT(error_of([&] { std::ignore = world.shrink(1s); }),
                  IsError(UNISONO_RANK_LOST, HasSubstr("no majority")));
      return;
    }
    std::this_thread::sleep_for(500ms);
    Communicator survivors = world.shrink(1s).communicator;
    EXPECT_THAT(old_ranks(survivors, world.rank()), ElementsAre(1, 2));
  });
}

TEST(Partition, CutLinkIsNamedAndOnlyTheMajorityGoesOn) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 2, 2}, [&](Communicator& world) {
      world.barrier();
      std::this_thread::sleep_for(200ms);
      if (world.rank() == 0) hosts.set_connected(0, false);
      std::this_thread::sleep_for(1s);
      const bool cut_off = world.rank() < 2;
      EXPECT_THAT(error_of([&] { world.barrier({.timeout = 1500ms}); }),
                  IsError(UNISONO_TIMED_OUT,
                          ContainsRegex(cut_off ? "rank 4: +cannot be reached" : "rank 1: +cannot be reached")));
      if (cut_off) {
        EXPECT_THAT(error_of([&] { std::ignore = world.shrink(2s); }),
                    IsError(UNISONO_RANK_LOST, HasSubstr("no majority")));
      } else {
        Communicator survivors = world.shrink(2s).communicator;
        EXPECT_THAT(old_ranks(survivors, world.rank()), ElementsAre(2, 3, 4));
      }
    });
  });
}

}  // namespace
}  // namespace unisono::testing
