#include <fmt/core.h>

#include <iterator>
#include <set>
#include <sstream>
#include <thread>

#include "network/faults.h"
#include "support/second_network.h"

namespace unisono::testing {
namespace {

// Joins hosts 0 and 1 by eth1 as well, and makes both links slow enough to be what holds a call up.
void add_second_link(const Hosts& hosts) {
  add_second_network(hosts, "eth1");
  for (int host = 0; host < 2; ++host)
    hosts.configure(
        host, "for link in eth0 eth1; do tc qdisc add dev $link root tbf rate 200mbit burst 64k latency 20ms; done");
}

constexpr size_t kCount = 2 << 20;

TEST(SeveralLinks, AllCarryDataInWhateverOrderTheyAreListed) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    add_second_link(hosts);
    expect_success(hosts.start({0, 1}, [](int rank) {
      set_variable("UNISONO_INTERFACE", rank == 0 ? "eth0,eth1" : "eth1,eth0");
      Communicator world({.timeout = kPatience});
      for (uint32_t round = 0; round < 2; ++round) expect_right_sum(world, kCount, round);
      for (const char* link : {"eth0", "eth1"}) EXPECT_GT(bytes_sent(link), kCount / 2) << link;
    }));
  });
}

TEST(SeveralLinks, CallFinishesOnTheOtherWhenOneFailsAndUsesItAgainLater) {
  const ScopedVariable interfaces("UNISONO_INTERFACE", "eth0,eth1");
  Hosts::run(2, false, [](const Hosts& hosts) {
    add_second_link(hosts);
    hosts.run_ranks({0, 1}, [&](Communicator& world) {
      const auto while_summing = [&](const std::function<void()>& fault) {
        const std::jthread later([&] {
          std::this_thread::sleep_for(40ms);
          if (world.rank() == 0) fault();
        });
        expect_right_sum(world, kCount);
      };
      world.barrier();
      while_summing([&] { hosts.set_connected(0, false); });
      expect_right_sum(world, 1);
      // Now the other goes, and in another way.
      while_summing([&] {
        hosts.set_connected(0, true);
        hosts.configure(0, "ip link set eth1 down");
      });
      expect_right_sum(world, kCount / 4);
    });
  });
}

// The algorithm that each rank takes for a broadcast, as its trace has it.
std::set<std::string> algorithms_at(const Hosts& hosts, const char* speed_of_rank_2) {
  std::string folder = "/tmp/unisono-trace-XXXXXX";
  EXPECT_NE(mkdtemp(folder.data()), nullptr);
  expect_success(hosts.start({0, 1, 2, 3}, [&](int rank) {
    set_variable("UNISONO_TRACE", folder + "/trace");
    set_variable("UNISONO_MULTICAST", "off");
    set_variable("UNISONO_LINK_SPEED", rank == 2 ? speed_of_rank_2 : "400Gbit");
    std::vector<int> data(1 << 16, rank);
    Communicator({.timeout = kPatience}).broadcast(data, 0);
    EXPECT_EQ(data.back(), 0);
  }));
  std::istringstream words(shell(fmt::format("cat {0}/* | grep -ow 'tree\\|chain'; rm -r {0}", folder)).output);
  return {std::istream_iterator<std::string>(words), {}};
}

TEST(LinkSpeed, OfTheSlowestHostChoosesTheAlgorithmForAll) {
  Hosts::run(4, false, [](const Hosts& hosts) {
    EXPECT_THAT(algorithms_at(hosts, "400Gbit"), ::testing::ElementsAre("tree"));
    EXPECT_THAT(algorithms_at(hosts, "100Mbit"), ::testing::ElementsAre("chain"));
  });
}

TEST(Ports, ListenersKeepToTheRange) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    const ScopedVariable ports("UNISONO_PORTS", "50000-50001");
    hosts.run_ranks({0, 0, 1, 1}, [](Communicator& world) {
      world.barrier();
      EXPECT_THAT(shell("ss -Hnlt").output, ::testing::MatchesRegex("(LISTEN[^:]*:5000[01] [^\n]*\n){2}"));
      world.barrier();
    });
    expect_success(hosts.start({0, 1, 1, 1}, [](int /*rank*/) {
      EXPECT_THAT(error_of([] { Communicator(); }),
                  IsError(UNISONO_INVALID_SETTING, HasSubstr("every port of UNISONO_PORTS=50000-50001 is taken")));
    }));
  });
}

}  // namespace
}  // namespace unisono::testing
