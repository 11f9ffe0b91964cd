#include <gmock/gmock.h>

#include "paths/fake_network.h"

namespace unisono::impl {
namespace {

constexpr uint64_t kCommunicator = 77;
using Bytes = std::vector<std::byte>;

struct Trial {
  Trial(int host_count, Weather weather, unsigned seed)
      : hosts(host_count),
        network(hosts, weather, seed),
        paces(hosts, Pace{64, 256, 1s, 2ms, std::vector<uint32_t>(hosts)}) {}

  // One flow for each of `sources`. Host 1 runs only once in `slowness` turns.
  ::testing::AssertionResult deliver(const std::vector<int>& sources, size_t most_bytes, bool varied,
                                     unsigned slowness = 1) {
    std::vector<Bytes> expected(sources.size());
    for (Bytes& block : expected) {
      block.resize(varied ? network.random() % (most_bytes + 1) : most_bytes);
      std::ranges::generate(block, [&] { return std::byte(network.random() >> 8); });
    }
    ++round;
    std::vector<std::vector<Bytes>> buffers(hosts, expected);
    std::vector<std::optional<Delivery>> deliveries(hosts);
    for (int host = 0; host < hosts; ++host) {
      std::vector<Delivery::Block> blocks;
      for (Bytes& block : buffers[host]) {
        if (sources[blocks.size()] != host) std::ranges::fill(block, std::byte{});
        blocks.push_back({sources[blocks.size()], block});
      }
      const auto link_to = [this, host](int other) -> Link& { return network.link(host, other); };
      deliveries[host].emplace(Delivery::Setting{network.port(host), link_to, paces[host], kCommunicator, round,
                                                 FakeNetwork::kPayloadBytes, hosts, host},
                               blocks);
    }
    for (int running = hosts, turn = 0; running != 0; ++turn, network.now += 200us) {
      if (turn == 100'000) return ::testing::AssertionFailure() << "it does not end";
      for (int host = 0; host < hosts; ++host) {
        if (!deliveries[host] || (host == 1 && turn % slowness != 0) ||
            deliveries[host]->advance(network.now) != Progress::done)
          continue;
        if (buffers[host] != expected) return ::testing::AssertionFailure() << "host " << host << " has wrong data";
        deliveries[host].reset();
        buffers[host].clear();
        --running;
      }
    }
    return network.links_are_empty() ? ::testing::AssertionSuccess()
                                     : ::testing::AssertionFailure() << "notes are left unread";
  }

  int hosts;
  FakeNetwork network;
  std::vector<Pace> paces;
  uint32_t round = 0;
};

TEST(Multicast, SurvivesLossDelayDuplicatesAndReordering) {
  for (unsigned seed = 1; seed <= 3000; ++seed) {
    std::mt19937 random(seed);
    const Weather weather{std::array{0.0, 0.01, 0.1, 0.5, 1.0}[random() % 5], 0.2 * double(random() % 2),
                          1ms * std::array{0.0, 0.3, 5.0}[random() % 3], random() % 8 == 0 ? 1ms : 1000s};
    Trial trial(2 + int(random() % 8), weather, seed);
    for (int call = 0; call < 2; ++call) {
      std::vector<int> sources(random() % 2 == 0 ? 1 : 1 + random() % 6);
      std::ranges::generate(sources, [&] { return int(random() % trial.hosts); });
      ASSERT_TRUE(trial.deliver(sources, 1600 / sources.size(), true, 1 + random() % 2 * 6)) << "seed " << seed;
    }
  }
}

TEST(Multicast, WithoutLossEachPacketIsSentOnceAndTheSourceIsNotFlooded) {
  constexpr size_t kPackets = 4000;
  Trial trial(64, {}, 1);
  ASSERT_TRUE(trial.deliver({5}, kPackets * FakeNetwork::kPayloadBytes, false, 4));
  EXPECT_EQ(trial.network.datagrams_sent, kPackets);
  constexpr size_t kChildren = 6;
  EXPECT_LE(trial.network.link_bytes_to[5] / sizeof(FlowNote), kChildren * (kPackets / 16 + 2));
}

TEST(Multicast, SenderSlowsUnderHeavyLossOnly) {
  for (const double loss : {0.005, 0.3}) {
    Trial trial(4, {.loss = loss}, 1);
    ASSERT_TRUE(trial.deliver({0}, 40'000, false));
    EXPECT_EQ(trial.paces[0].window < 64, loss > 0.1) << trial.paces[0].window;
  }
}

TEST(Multicast, OutageEndsTheDatagramsAndTheTreeCarriesTheRest) {
  Trial trial(5, {.outage_from = 2ms}, 1);
  ASSERT_TRUE(trial.deliver({0}, 10'000 * FakeNetwork::kPayloadBytes, false));
  EXPECT_LT(trial.network.datagrams_sent, 1500);
  EXPECT_TRUE(trial.paces[1].deaf);
}

TEST(Multicast, OnlyTheHostThatIsCutOffCountsAsDeaf) {
  for (int cut_off = 1; cut_off < 6; ++cut_off) {
    Trial trial(6, {.outage_from = 2ms, .outage_host = cut_off}, 1);
    ASSERT_TRUE(trial.deliver({0}, 5000 * FakeNetwork::kPayloadBytes, false));
    EXPECT_LT(trial.network.datagrams_sent, 1500);
    for (int host = 0; host < trial.hosts; ++host) EXPECT_EQ(trial.paces[host].deaf, host == cut_off) << host;
  }
}

TEST(Multicast, OneLateWindowMakesNobodyDeaf) {
  Trial trial(3, {.stall_until = 50ms}, 1);
  for (Pace& pace : trial.paces) pace.window = pace.most_window = 1000;
  ASSERT_TRUE(trial.deliver({0}, 5000 * FakeNetwork::kPayloadBytes, false));
  EXPECT_GT(trial.network.link_bytes_to[1], 1000 * FakeNetwork::kPayloadBytes) << "the window was not asked for";
  EXPECT_EQ(trial.network.datagrams_sent, 5000);
  for (const Pace& pace : trial.paces) EXPECT_FALSE(pace.deaf);
}

TEST(Multicast, ForeignAndMalformedDatagramsAreDropped) {
  Trial trial(2, {}, 1);
  const std::string payload(FakeNetwork::kPayloadBytes, 'x');
  for (const std::string& datagram : {std::string("junk"), pack(PacketHeader{kCommunicator + 1, 1, 0, 1, 0}) + payload,
                                      pack(PacketHeader{kCommunicator, 2, 0, 1, 0}) + payload,
                                      pack(PacketHeader{kCommunicator, 1, 9, 1, 0}) + payload,
                                      pack(PacketHeader{kCommunicator, 1, 0, 0, 0}) + payload,
                                      pack(PacketHeader{kCommunicator, 1, 0, 1, 99}) + payload,
                                      pack(PacketHeader{kCommunicator, 1, 0, 1, 0}) + "short"}) {
    trial.network.inject(1, datagram);
  }
  EXPECT_TRUE(trial.deliver({0}, 80, false));
}

}  // namespace
}  // namespace unisono::impl
