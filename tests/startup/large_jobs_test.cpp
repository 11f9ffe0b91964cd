// A low limit on descriptors makes a small job set up as a large one does: through a tree.

#include <sys/prctl.h>
#include <sys/resource.h>

#include "bootstrap/id.h"
#include "promises/common.h"
#include "startup/common.h"

namespace unisono::testing {
namespace {

// The test's own descriptors would count against the limit.
void limit_descriptors(rlim_t count) {
  close_range(3, ~0U, 0);
  const rlimit limit{count, count};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

std::vector<int> in_blocks(int ranks, int hosts) {
  std::vector<int> host_of(ranks);
  for (int rank = 0; rank < ranks; ++rank) host_of[rank] = rank * hosts / ranks;
  return host_of;
}

TEST(LargeJobs, TwentyFourRanksNeedNoMoreDescriptorsThanThat) {
  const Id id = create_id();
  expect_success(in_processes(24, [&](int rank) {
    // For all but root, the limit also holds for descriptors that are on their way to another process.
    if (setuid(54321) == 0) prctl(PR_SET_DUMPABLE, 1);
    limit_descriptors(24);
    expect_sum_of_ranks({id, rank, 24, {.timeout = kPatience}});
  }));
  Hosts::run(1, false, [](const Hosts& hosts) {
    expect_success(hosts.start(in_blocks(24, 1), [](int /*rank*/) {
      limit_descriptors(24);
      for (int round = 0; round < 2; ++round) join_by_environment();
    }));
  });
}

TEST(LargeJobs, OnSeveralHostsSetUpWithFarFewerDescriptorsThanRanks) {
  Hosts::run(4, false, [](const Hosts& hosts) {
    expect_success(hosts.start(in_blocks(256, 4), [](int /*rank*/) {
      limit_descriptors(40);
      expect_sum_of_ranks(Communicator({.timeout = 3 * kPatience}));
    }));
  });
}

TEST(LargeJobs, MeetThoughRankZerosHostCallsItByLoopback) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start(in_blocks(16, 2), [](int rank) {
      limit_descriptors(48);
      set_variable("UNISONO_ADDRESS", "");
      set_variable("MASTER_ADDR", rank < 8 ? "127.0.1.1" : "10.77.0.1");
      set_variable("MASTER_PORT", "29500");
      join_by_environment();
    }));
  });
}

// Rules of routing stand in for a firewall. Every host has the same few ports, and an address that all others have too.
TEST(LargeJobs, PassAFirewallWithAndWithoutEncryption) {
  const ScopedVariable ports("UNISONO_PORTS", "29501-29508");
  Hosts::run(3, false, [](const Hosts& hosts) {
    if (shell("PATH=$PATH:/usr/sbin:/sbin ip rule add dport 1 prohibit").status != 0)
      GTEST_SKIP() << "no rules by port";
    for (int host = 0; host < 3; ++host) {
      hosts.configure(
          host,
          "ip rule add ipproto tcp sport 32768-65534 dport 32768-65534 prohibit; ip address add 172.17.0.1/16 dev lo");
    }
    for (const char* encrypt : {"off", "on"}) {
      const ScopedVariable encryption("UNISONO_ENCRYPT", encrypt);
      expect_success(hosts.start(in_blocks(12, 3), [](int /*rank*/) {
        limit_descriptors(47);
        join_by_environment();
      }));
    }
  });
}

// The victim dies between two rounds, wherever in the tree it has come to be.
TEST(LargeJobs, FailAtOnceWhoeverDies) {
  constexpr int kRanks = 12;
  for (int victim = 0; victim < kRanks; ++victim) {
    const unisono_id id = impl::create_id(UNISONO_THIS_HOST, {});
    expect_success(in_processes(kRanks, [&](int rank) {
      limit_descriptors(32);
      const auto exchange = impl::bootstrap_by_id(id, rank, kRanks, {.timeout = kPatience});
      const auto two_rounds = [&] {
        EXPECT_EQ(exchange->all_gather_values(rank).at(victim), victim);
        if (rank == victim) _exit(0);
        exchange->all_gather("");
      };
      EXPECT_THAT(two_rounds, ::testing::ThrowsMessage<impl::Error>(HasSubstr(fmt::format("rank {} died", victim))));
    }));
  }
}

TEST(LargeJobs, NameTheRankThatStallsAndNotThoseBelowIt) {
  const Steps told;
  constexpr int kRanks = 12;
  const unisono_id id = impl::create_id(UNISONO_THIS_HOST, {});
  expect_success(in_processes(kRanks, [&](int rank) {
    limit_descriptors(32);
    if (rank > 1) std::this_thread::sleep_for(100ms);  // So rank 1 gets children.
    const auto exchange = impl::bootstrap_by_id(id, rank, kRanks, {.timeout = 3s, .log = impl::LogLevel::off});
    exchange->all_gather("");
    if (rank == 1) told.await(1);
    EXPECT_THAT([&] { exchange->all_gather(""); },
                ::testing::ThrowsMessage<impl::Error>(ContainsRegex("for rank 1 of 12|rank 1 stopped")));
    told.take();
  }));
}

TEST(LargeJobs, PassOnTheLongestMessages) {
  constexpr int kRanks = 12;
  const unisono_id id = impl::create_id(UNISONO_THIS_HOST, {});
  const auto message_of = [](int rank) { return std::string(impl::Exchange::kLongestMessage - 16, char('a' + rank)); };
  expect_success(in_processes(kRanks, [&](int rank) {
    limit_descriptors(32);
    const auto exchange = impl::bootstrap_by_id(id, rank, kRanks, {.timeout = kPatience});
    for (int round = 0; round < 2; ++round) {
      const std::vector<std::string> all = exchange->all_gather(message_of(rank));
      for (int from = 0; from < kRanks; ++from) EXPECT_TRUE(all[from] == message_of(from));
    }
  }));
}

}  // namespace
}  // namespace unisono::testing
