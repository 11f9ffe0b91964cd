// Real sockets, between hosts that are network namespaces.

#include <fmt/core.h>

#include <csignal>
#include <thread>

#include "support/conformance.h"
#include "support/hosts.h"
#include "support/shell.h"

namespace unisono::testing {
namespace {

const std::vector<int> kEightHosts{0, 1, 2, 3, 4, 5, 6, 7};  // NOLINT(bugprone-throwing-static-initialization)

std::string loss_rule(int percent) {
  const std::string chance = percent == 100 ? "" : fmt::format("numgen random mod 100 '<' {}", percent);
  return "ethtool -K eth0 tx-udp-segmentation off; nft add table inet lossy\n"
         "nft add chain inet lossy in '{ type filter hook input priority 0; }'\n"
         "nft add rule inet lossy in meta l4proto udp " +
         chance + " drop";
}

void drop(const Hosts& hosts, int count, int percent) {
  for (int host = 0; host < count; ++host) hosts.configure(host, loss_rule(percent));
}

// From the kernel's own counters for this host.
size_t number_from(const char* command) { return std::stoull(shell(command).output); }
size_t bytes_sent() { return number_from("awk '/eth0/ { print $10 }' /proc/net/dev"); }
size_t datagrams_sent() { return number_from("awk '/^Udp: [0-9]/ { print $5 }' /proc/net/snmp"); }

void expect_exact(Communicator& world, size_t most_bytes = kMiB) {
  uint64_t seed = 0;
  for (const size_t bytes : {size_t{0}, size_t{1}, most_bytes / 7, most_bytes}) {
    for (const Kind kind : {Kind::broadcast, Kind::all_gather, Kind::all_gatherv}) {
      expect_conforms(world, {.kind = kind,
                              .count = kind == Kind::broadcast ? bytes : bytes / 4,
                              .type = UNISONO_UINT8,
                              .root = int(++seed % world.size()),
                              .seed = seed});
    }
  }
}

using MulticastLoss = ::testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(Percent, MulticastLoss, ::testing::Values(0, 1, 10, 100), ::testing::PrintToStringParamName());

TEST_P(MulticastLoss, ResultsAreExact) {
  const ScopedVariable use("UNISONO_MULTICAST", GetParam() == 100 ? "auto" : "force");
  Hosts::run(8, false, [](const Hosts& hosts) {
    if (GetParam() != 0) drop(hosts, 8, GetParam());
    hosts.run_ranks(kEightHosts, [](Communicator& world) {
      expect_exact(world);
      EXPECT_EQ(world.counter(UNISONO_MULTICAST_BYTES) == 0, GetParam() == 100);
    });
  });
}

TEST(Multicast, HostsWithSeveralRanksConformOverIpv4AndIpv6) {
  const ScopedVariable use("UNISONO_MULTICAST", "force");
  for (const bool ipv6 : {false, true}) {
    Hosts::run(3, ipv6, [](const Hosts& hosts) {
      hosts.run_ranks({0, 1, 1, 2, 1, 0, 1}, [](Communicator& world) {
        expect_exact(world);
        expect_random_calls_conform(world, 2 * kKindCount, kMiB);
        EXPECT_GT(world.counter(UNISONO_MULTICAST_BYTES), kMiB);
      });
    });
  }
}

TEST(Multicast, EachBlockGoesOnTheWireOnce) {
  Hosts::run(8, false, [](const Hosts& hosts) {
    hosts.run_ranks(kEightHosts, [](Communicator& world) {
      for (const Kind kind : {Kind::broadcast, Kind::all_gather}) {
        const size_t bytes = kind == Kind::broadcast ? 16 * kMiB : 2 * kMiB;
        const size_t before = bytes_sent();
        expect_conforms(world, {.kind = kind, .count = bytes, .type = UNISONO_UINT8, .root = 3});
        const size_t own = bytes_sent() - before;
        EXPECT_LE(world.all_reduce(own, kind == Kind::broadcast ? Op::sum : Op::max), bytes * 115 / 100);
      }
    });
  });
}

TEST(Multicast, SlowReceiverAndSmallMtuDoNotMatter) {
  const ScopedVariable use("UNISONO_MULTICAST", "force");
  Hosts::run(8, false, [](const Hosts& hosts) {
    hosts.configure_bridge("tc qdisc add dev port5 root tbf rate 100mbit burst 64k latency 5ms");
    hosts.configure(2, "ip link set eth0 mtu 1300");
    hosts.run_ranks(kEightHosts, [](Communicator& world) { expect_exact(world); });
  });
}

TEST(Multicast, FailureInMidCallFallsBackOrIsAnErrorIfForced) {
  for (const bool forced : {false, true}) {
    const ScopedVariable use("UNISONO_MULTICAST", forced ? "force" : "auto");
    Hosts::run(4, false, [&](const Hosts& hosts) {
      hosts.run_ranks({0, 1, 2, 3}, [&](Communicator& world) {
        const auto broadcast = [&] { expect_conforms(world, {.kind = Kind::broadcast, .count = kMiB}); };
        broadcast();
        if (world.rank() == 2) hosts.configure(2, loss_rule(100));
        if (forced) {
          const auto and_next = [&] {
            broadcast();
            world.barrier();
          };
          EXPECT_THAT(error_of(and_next), IsError(UNISONO_UNSUPPORTED, ContainsRegex("rank 2 .* no longer hears")));
          return;
        }
        for (int call = 0; call < 5; ++call) broadcast();
        EXPECT_EQ(world.counter(UNISONO_MULTICAST_BYTES), 8 * kMiB);
      });
    });
  }
}

TEST(Multicast, ForcingItWhereItIsMissingIsAnError) {
  const ScopedVariable use("UNISONO_MULTICAST", " Force ");
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.configure(1, loss_rule(100));
    hosts.run_ranks({0, 1, 2}, [](Communicator& world) {
      EXPECT_THAT(error_of([&] { std::ignore = world.broadcast(1, 0); }),
                  IsError(UNISONO_UNSUPPORTED, ContainsRegex("rank 1 .* does not hear the group")));
    });
  });
}

TEST(Multicast, NoneIsSentWhenOffOrOnOneHostUnlessForced) {
  for (const auto& [use, placement] :
       {std::pair{"off", std::vector{0, 1, 2}}, {"auto", {0, 0, 0}}, {"force", {0, 0, 0}}}) {
    const ScopedVariable setting("UNISONO_MULTICAST", use);
    const bool forced = use == std::string_view("force");
    Hosts::run(3, false, [&, placement = placement](const Hosts& hosts) {
      hosts.run_ranks(placement, [&](Communicator& world) {
        expect_exact(world);
        EXPECT_EQ(datagrams_sent() != 0, forced);
      });
    });
  }
}

TEST(Multicast, CommunicatorsSendAtOnce) {
  const ScopedVariable use("UNISONO_MULTICAST", "force");
  Hosts::run(3, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 2}, [](Communicator& world) {
      Communicator other = world.duplicate();
      in_threads(2, [&](int index) { expect_exact(index == 0 ? world : other, kMiB + index); });
    });
  });
}

TEST(Multicast, MismatchAndDeathAreReported) {
  const ScopedVariable use("UNISONO_MULTICAST", "force");
  Hosts::run(4, false, [](const Hosts& hosts) {
    hosts.run_ranks({0, 1, 2, 3}, [](Communicator& world) {
      std::vector<int> data(1000, world.rank());
      world.broadcast(data, 0);
      data.assign(1000, world.rank());
      EXPECT_THAT(error_of([&] { world.broadcast(data, world.rank() / 3); }),
                  IsError(UNISONO_MISMATCH, HasSubstr("rank 3")));
      EXPECT_THAT(data, ::testing::Each(world.rank()));
    });
    const std::vector<int> statuses = hosts.start({0, 1, 2, 3}, [](int rank) {
      Communicator world({.timeout = kPatience});
      std::vector<std::byte> data(16 * kMiB);
      world.broadcast(data, 0);
      const std::jthread killer([&] {
        std::this_thread::sleep_for(20ms);
        if (rank == 1) raise(SIGKILL);
      });
      const auto go_on = [&] {
        for (int call = 0; call < 1000; ++call) world.broadcast(data, 0);
      };
      EXPECT_THAT(error_of(go_on), IsError(UNISONO_RANK_LOST, HasSubstr("rank 1")));
    });
    EXPECT_THAT(statuses, ::testing::ElementsAre(0, 128 + SIGKILL, 0, 0));
  });
}

}  // namespace
}  // namespace unisono::testing
