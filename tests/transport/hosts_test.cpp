#include "support/hosts.h"

#include <unistd.h>

#include <thread>

#include "promises/common.h"
#include "support/conformance.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

void conform(Communicator& world) { expect_random_calls_conform(world, 2 * kKindCount, 1 << 20); }

std::string sockets(const std::string& flags) { return shell("ss -Hn " + flags).output; }

TEST(Hosts, EvenAndInterleavedPlacementsConformOverIpv4AndIpv6) {
  for (const bool ipv6 : {false, true}) {
    Hosts::run(4, ipv6, [](const Hosts& hosts) {
      hosts.run_ranks({0, 0, 1, 1, 2, 2, 3, 3}, conform);
      hosts.run_ranks({0, 1, 2, 0, 1, 2}, conform);
    });
  }
}

TEST(Hosts, UcxJoinsHostsThatUseSharedMemoryInside) {
  if (HAS_UCX == 0) GTEST_SKIP() << "this build has no UCX";
  const ScopedVariable transports("UNISONO_TRANSPORTS", "shm,ucx");
  Hosts::run(2, false, [](const Hosts& hosts) { hosts.run_ranks({0, 0, 1, 1, 1}, conform); });
}

// Each host has a container bridge with the same address, and a second network that leads nowhere.
void add_decoys(const Hosts& hosts) {
  for (int host = 0; host < 2; ++host) {
    hosts.configure(
        host,
        "ip link add docker0 index 1000 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up\n"
        "ip address flush dev eth0; ip address add 10.9.0." +
            std::to_string(host + 1) +
            "/24 dev eth0\n"
            "ip address add 10.77.0." +
            std::to_string(host + 1) +
            "/24 dev eth0\n"
            "ip neigh add 10.9.0." +
            std::to_string(2 - host) + " lladdr 02:00:00:00:00:99 dev eth0");
  }
}

// Two levels of ranks pass the rounds of set-up on.
TEST(Hosts, InALargeJobRankZeroSendsNoMoreThanAFewOthers) {
  static constexpr int kRanks = 96;
  std::vector<int> host_of(kRanks, 1);
  host_of[0] = 0;
  Hosts::run(2, false, [&](const Hosts& hosts) {
    hosts.run_ranks(host_of, [](Communicator& world) {
      EXPECT_EQ(world.all_reduce(1, Op::sum), kRanks);
      if (world.rank() != 0) return;
      // Each rank adds more than 400 bytes to the rounds.
      EXPECT_LT(std::stoul(shell("awk '/eth0/ { print $10 }' /proc/net/dev").output), kRanks * kRanks * 400 / 4);
    });
    const ScopedVariable timeout("UNISONO_TIMEOUT", "3");
    expect_success(hosts.start(host_of, [](int rank) {
      if (rank == 50) return;
      EXPECT_THAT(error_of([] { Communicator(); }), IsError(UNISONO_TIMED_OUT, HasSubstr("rank 50")));
    }));
  });
}

TEST(Hosts, AnAddressThatIsReachableIsFound) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    add_decoys(hosts);
    hosts.run_ranks({0, 1}, [](Communicator& world) { EXPECT_EQ(world.duplicate().all_reduce(1, Op::sum), 2); });
  });
}

TEST(Hosts, NamedInterfaceIsTheOneThatListens) {
  const ScopedVariable interface("UNISONO_INTERFACE", "ib7, ETH0");
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (int host = 0; host < 2; ++host)
      hosts.configure(host,
                      "ip link add other type bridge; ip address add 10.5.0.1/24 dev other; ip link set other up");
    hosts.run_ranks({0, 1}, [](Communicator& world) {
      EXPECT_THAT(sockets("-lt"), ::testing::MatchesRegex("LISTEN[ 0-9]+ 10.77.0.[12]:[^\n]*\n"));
      world.barrier();
    });
  });
}

TEST(Hosts, WrongInterfaceIsRefusedWithTheChoices) {
  const ScopedVariable interface("UNISONO_INTERFACE", "ib7");
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [](int /*rank*/) {
      EXPECT_THAT(error_of([] { const Communicator world; }),
                  IsError(UNISONO_INVALID_SETTING, HasSubstr("This host has eth0, lo.")));
    }));
  });
}

TEST(Hosts, StartingByHandAcrossHostsNeedsAToken) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [](int /*rank*/) {
      set_variable("UNISONO_TOKEN", "");
      EXPECT_THAT(error_of([] { const Communicator world; }),
                  IsError(UNISONO_INVALID_SETTING, HasSubstr("Set UNISONO_TOKEN")));
    }));
  });
}

TEST(Hosts, JobOnOneHostListensOnlyOnLoopback) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    for (const std::string transport : {"shm", "tcp", HAS_UCX != 0 ? "ucx" : "tcp"}) {
      const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
      run_processes(2, [&](Communicator& world) {
        world.barrier();
        EXPECT_THAT(sockets("-ltu"),
                    ::testing::MatchesRegex(transport == "shm" ? "" : "(tcp +LISTEN[ 0-9]+ 127.0.0.1:[^\n]*\n)+"));
        world.barrier();
      });
    }
  });
}

TEST(Hosts, ConnectionsLeaveBbrForRenoUnlessARouteLocksIt) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    if (shell("echo bbr > /proc/sys/net/ipv4/tcp_congestion_control").status != 0) GTEST_SKIP() << "no BBR here";
    const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
    const auto expect_only = [](const char* used, const char* unused) {
      run_processes(2, [&](Communicator& world) {
        world.barrier();
        EXPECT_THAT(sockets("-ti state established"),
                    AllOf(::testing::HasSubstr(used), Not(::testing::HasSubstr(unused))));
        world.barrier();
      });
    };
    expect_only("reno", "bbr");
    hosts.configure(0, "ip route replace local 127.0.0.1 dev lo table local congctl lock bbr");
    expect_only("bbr", "reno");
  });
}

TEST(Hosts, DataConnectionsAreMadeOnFirstUse) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    const Steps steps;
    hosts.run_ranks({0, 1}, [&](Communicator& world) {
      const auto connections = [] { return std::ranges::count(sockets("-t state established"), '\n'); };
      // A control link each way, which the monitors dial in their own time.
      EXPECT_TRUE(eventually([&] { return connections() >= 2; }));
      EXPECT_EQ(connections(), 2);
      steps.meet(2);
      world.barrier();
      EXPECT_GT(connections(), 2);
      steps.meet(4);
    });
  });
}

TEST(Hosts, IdReachesOtherHostsOnlyIfMadeForThem) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.enter(2);  // The maker need not be a rank.
    const Id wide = create_id(Reach::any_host);
    const Id narrow = create_id(Reach::this_host);
    expect_success(hosts.start({0, 1}, [&](int rank) {
      EXPECT_EQ(Communicator(wide, rank, 2).all_reduce(1, Op::sum), 2);
      EXPECT_THAT(error_of([&] { Communicator(narrow, rank, 2); }),
                  IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("UNISONO_THIS_HOST")));
    }));
  });
}

TEST(Hosts, HostNameThatResolvesToLoopbackIsStillReached) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1}, [](int rank) {
      if (rank == 0) {
        const std::string name = "localhost";
        ASSERT_EQ(unshare(CLONE_NEWUTS), 0);
        ASSERT_EQ(sethostname(name.data(), name.size()), 0);
        set_variable("UNISONO_ADDRESS", name + ":29500");
      }
      EXPECT_EQ(Communicator({.timeout = kPatience}).all_reduce(1, Op::sum), 2);
    }));
  });
}

}  // namespace
}  // namespace unisono::testing
