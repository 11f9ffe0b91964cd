// Lost hosts, majorities and newcomers between hosts.

#include <unistd.h>

#include <numeric>

#include "healing/common.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAre;

std::vector<int> one_on_each(int hosts) {
  std::vector<int> host_of(hosts);
  std::iota(host_of.begin(), host_of.end(), 0);
  return host_of;
}

// Rank 0 does it, once no rank is in a call.
void between_calls(Communicator& world, const std::shared_ptr<std::atomic<int>>& arrivals,
                   const std::function<void()>& action) {
  world.barrier();
  ++*arrivals;
  if (world.rank() == 0) {
    wait_until([&] { return *arrivals == world.size(); });
    action();
    ++*arrivals;
  }
  wait_until([&] { return *arrivals > world.size(); });
}

TEST(LostHost, EndsEvenAnIdleCommunicatorWithoutTimeoutAndTheTieGoesToRankZero) {
  const ScopedVariable limit("UNISONO_HOST_TIMEOUT", "1500 MS");
  const ScopedVariable never("UNISONO_TIMEOUT", "never");
  const auto arrivals = across_processes<std::atomic<int>>();
  Hosts::run(2, false, [&](const Hosts& hosts) {
    expect_success(hosts.start({0, 1, 1, 0}, [&](int rank) {
      Communicator world;
      auto start = std::chrono::steady_clock::now();
      between_calls(world, arrivals, [&] { hosts.set_connected(1, false); });
      wait_until([&] { return unisono_comm_check(world.get()) != UNISONO_OK; });
      EXPECT_GT(std::chrono::steady_clock::now() - start, 400ms);
      const bool is_with_zero = rank % 3 == 0;
      EXPECT_THAT(error_of([&] { world.barrier(); }),
                  IsError(UNISONO_RANK_LOST,
                          AllOf(ContainsRegex(is_with_zero ? "rank [12] .* unreachable" : "rank [03] .* unreachable"),
                                Not(HasSubstr("died")))));
      const Error error = error_of([&] {
        Communicator survivors = world.shrink().communicator;
        EXPECT_THAT(names_in(survivors, rank), ElementsAre(0, 3));
      });
      EXPECT_THAT(error,
                  IsError(is_with_zero ? UNISONO_OK : UNISONO_RANK_LOST, HasSubstr(is_with_zero ? "" : "no majority")));
    }));
  });
}

TEST(LostHost, IsNamedOnceAfterTenSecondsAndByDefaultMayComeBack) {
  const auto arrivals = across_processes<std::atomic<int>>();
  Hosts::run(2, false, [&](const Hosts& hosts) {
    hosts.run_ranks({0, 1}, [&](Communicator& world) {
      const Communicator second = world.duplicate();
      between_calls(world, arrivals, [&] { hosts.set_connected(1, false); });
      if (world.rank() == 1) return world.barrier();
      ::testing::internal::CaptureStderr();
      std::this_thread::sleep_for(7s);
      const std::string early = ::testing::internal::GetCapturedStderr();
      ::testing::internal::CaptureStderr();
      std::this_thread::sleep_for(6s);
      const std::string late = ::testing::internal::GetCapturedStderr();
      EXPECT_EQ(early, "");
      EXPECT_THAT(late, ::testing::MatchesRegex("[^\n]*rank 1 [^\n]* has been unreachable for 1[^\n]*\n"));
      hosts.set_connected(1, true);
      world.barrier();
    });
  });
}

TEST(LostHost, StoppedProcessIsNotLost) {
  const ScopedVariable limit("UNISONO_HOST_TIMEOUT", "1");
  Hosts::run(2, false, [&](const Hosts& hosts) {
    hosts.run_ranks({0, 1}, [&](Communicator& world) {
      const int stopped = world.broadcast(int{getpid()}, 1);
      std::vector<int> data(4 * kMiB, 1);
      std::jthread waker;
      if (world.rank() == 0) {
        kill(stopped, SIGSTOP);
        waker = std::jthread([&] {
          std::this_thread::sleep_for(3s);
          kill(stopped, SIGCONT);
        });
      }
      world.all_reduce(data, Op::sum);
      EXPECT_EQ(data.back(), 2);
    });
  });
}

TEST(Quorum, EightHostsGoDownToOneRankOneKillAtATime) {
  constexpr std::array kVictims{3, 0, 7, 1, 5, 2, 4};
  Hosts::run(8, false, [&](const Hosts& hosts) {
    const std::vector<int> statuses = hosts.start(one_on_each(8), [&](int name) {
      Communicator world({.timeout = kPatience});
      for (int size = 8; const int victim : kVictims) {
        if (name == victim) raise(SIGKILL);
        expect_loss_and_shrink(world);
        ASSERT_EQ(world.size(), --size);
        // No victim goes before all have the new communicator.
        error_of([&] { world.barrier(); });
      }
      EXPECT_EQ(world.size(), 1);
    });
    EXPECT_THAT(statuses, ElementsAre(kKilled, kKilled, kKilled, kKilled, kKilled, kKilled, 0, kKilled));
  });
}

// As when a relay exits: both sides live, and each sees its connections end and its calls refused.
TEST(Quorum, ClosedConnectionsLeaveOneGroupUnderStrictAndTwoUnderClosed) {
  for (const bool is_strict : {true, false}) {
    const ScopedVariable quorum("UNISONO_QUORUM", is_strict ? "strict" : "closed");
    const auto arrivals = across_processes<std::atomic<int>>();
    Hosts::run(3, false, [&](const Hosts& hosts) {
      hosts.run_ranks({0, 1, 2}, [&](Communicator& world) {
        between_calls(world, arrivals, [&] {
          for (int host = 0; host < 3; ++host) {
            hosts.configure(
                host,
                std::string("nft 'add table inet relay; add chain inet relay in { type filter hook input priority 0; };"
                            "add rule inet relay in iifname eth0 ") +
                    (host == 0 ? "" : "ip saddr 10.77.0.1") + " tcp flags & rst == 0 reject with tcp reset'");
          }
        });
        const Error loss = error_of([&] { world.barrier(); });
        EXPECT_EQ(std::string_view(loss.what()).find("died") != std::string_view::npos && is_strict, false)
            << loss.what();
        int size = 0;
        const Error error = error_of([&] { size = world.shrink().communicator.size(); });
        EXPECT_EQ(size, world.rank() != 0 ? 2 : int{!is_strict}) << error.what();
      });
    });
  }
}

void replace_rank_zero_from_other_hosts(const Hosts& hosts) {
  const auto id = across_processes<Id>();
  const auto has_shrunk = across_processes<std::atomic<bool>>();
  const auto finish = [](Communicator world, int name) {
    grow_to(world, 4);
    EXPECT_THAT(names_in(world, name), ElementsAre(3, 1, 2, 4));
  };
  Child by_address([&] {
    hosts.enter(3);
    wait_until([&] { return has_shrunk->load(); });
    set_variable("UNISONO_ADDRESS", "10.77.0.3:29500");
    finish(Communicator::join(0, kJoinable).communicator, 3);
  });
  Child by_id([&] {
    hosts.enter(4);
    wait_until([&] { return has_shrunk->load(); });
    finish(Communicator::join(*id, kAnyRank, kJoinable).communicator, 4);
  });
  const std::vector<int> statuses = hosts.start({0, 1, 2}, [&](int name) {
    Communicator world(kJoinable);
    if (name == 0) raise(SIGKILL);
    if (name == 1) *id = world.id();
    expect_loss_and_shrink(world);
    if (name == 1) {
      hosts.set_connected(0, false);
      *has_shrunk = true;
    }
    finish(std::move(world), name);
  });
  EXPECT_THAT(statuses, ElementsAre(kKilled, 0, 0));
  EXPECT_EQ(by_address.wait(), 0);
  EXPECT_EQ(by_id.wait(), 0);
}

TEST(JoiningHosts, AnyMembersAddressOrAFreshIdServesWhenRankZerosHostIsGone) {
  const ScopedVariable token("UNISONO_TOKEN", "a secret");
  for (const char* encrypt : {"off", "on"}) {
    const ScopedVariable encryption("UNISONO_ENCRYPT", encrypt);
    Hosts::run(5, false, replace_rank_zero_from_other_hosts);
  }
}

TEST(JoiningHosts, RestartedRankIsToldToJoinAndThenGetsItsNumber) {
  const auto has_shrunk = across_processes<std::atomic<bool>>();
  Hosts::run(2, false, [&](const Hosts& hosts) {
    expect_success(hosts.start({0, 1, 1}, [&](int rank) {
      if (rank == 1) {
        EXPECT_EQ(Child([] {
                    const Communicator world(kJoinable);
                    raise(SIGKILL);
                  }).wait(),
                  kKilled);
        wait_until([&] { return has_shrunk->load(); });
        // Until a member has taken the address, the call is merely refused, and is repeated.
        EXPECT_THAT(error_of([] { const Communicator again(kJoinable); }),
                    IsError(UNISONO_INVALID_SETTING, HasSubstr("set UNISONO_JOIN=1")));
        set_variable("UNISONO_JOIN", "1");
      }
      Communicator world(kJoinable);
      if (rank != 1) expect_loss_and_shrink(world);
      *has_shrunk = true;
      grow_to(world, 3);
      EXPECT_EQ(world.rank(), rank);
    }));
  });
}

TEST(JoiningHosts, JobOfThreadsOnOneHostGrowsToAnother) {
  const auto id = across_processes<Id>();
  const auto is_open = across_processes<std::atomic<bool>>();
  Hosts::run(2, true, [&](const Hosts& hosts) {
    expect_success(in_processes(2, [&](int host) {
      hosts.enter(host);
      if (host == 1) {
        wait_until([&] { return is_open->load(); });
        EXPECT_EQ(Communicator::join(*id, kAnyRank, kJoinable).communicator.all_reduce(2, Op::sum), 3);
        return;
      }
      std::vector<Communicator> ranks = Communicator::create_all(2, kJoinable);
      *id = ranks[1].id();
      *is_open = true;
      in_threads(2, [&](int rank) {
        grow_to(ranks[rank], 3);
        EXPECT_EQ(ranks[rank].all_reduce(rank, Op::sum), 3);
      });
    }));
  });
}

}  // namespace
}  // namespace unisono::testing
