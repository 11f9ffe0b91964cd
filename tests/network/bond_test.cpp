#include "transport/bond.h"

#include <gtest/gtest.h>

#include <random>

#include "network/relay.h"

namespace unisono::impl {
namespace {

class Bonds {
 public:
  Bonds(uint64_t seed, size_t window, bool encrypts = false)
      : random(seed), ends{Bond(pool_, window, [] {}), Bond(pool_, window, [] {})}, encrypts_(encrypts) {}

  void add_strand() {
    Relay& relay = relays.emplace_back();
    if (encrypts_) {
      relay.ends[0].encrypt(Tls::Role::caller, {1, 2});
      relay.ends[1].encrypt(Tls::Role::listener, {1, 2});
      ASSERT_TRUE(eventually([&] {
        relay.pass_all();
        for (Socket& end : relay.ends) end.send({});
        return relay.ends[0].is_encrypted() && relay.ends[1].is_encrypted();
      }));
    }
    const StrandName name{0, copies_++};
    for (size_t side = 0; side < 2; ++side) ends[side].add(std::move(relay.ends[side]), name, side == 0);
  }

  // Each end sends `bytes` to the other, in pieces of any length, while `disturb` is called now and then.
  void trade(size_t bytes, const std::function<void()>& disturb) {
    std::vector<std::byte> data(bytes);
    for (size_t index = 0; index < bytes; index += 61) data[index] = std::byte(random());
    std::array received{std::vector<std::byte>(bytes), std::vector<std::byte>(bytes)};
    std::array<size_t, 2> sent{};
    std::array<size_t, 2> offered{};
    std::array<size_t, 2> arrived{};
    const auto any_length = [&] { return 1 + random() % (size_t{1} << random() % 20); };
    ASSERT_TRUE(eventually([&] {
      const size_t side = random() % 2;
      if (offered[side] == sent[side]) offered[side] = std::min(bytes, sent[side] + any_length());
      const iovec part{data.data() + sent[side], offered[side] - sent[side]};
      sent[side] += ends[side].send({&part, 1});
      std::byte beyond{};
      arrived[side] += arrived[side] == bytes ? ends[side].receive(&beyond, 1)
                                              : ends[side].receive(&received[side][arrived[side]],
                                                                   std::min(any_length(), bytes - arrived[side]));
      for (Relay& relay : relays) {
        relay.collect(side);
        relay.deliver(side, any_length());
      }
      if (random() % 64 == 0) disturb();
      return arrived[0] >= bytes && arrived[1] >= bytes;
    }));
    EXPECT_EQ(arrived, (std::array{bytes, bytes}));
    EXPECT_TRUE(received[0] == data && received[1] == data);
    EXPECT_EQ(ends[0].problem() + ends[1].problem(), "");
  }

  Relay& any_relay() { return *std::next(relays.begin(), ptrdiff_t(random() % relays.size())); }

 private:
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>();

 public:
  std::mt19937_64 random;
  std::array<Bond, 2> ends;
  std::list<Relay> relays;

 private:
  bool encrypts_;
  uint16_t copies_ = 0;
};

TEST(Bond, LosesAndDoublesNothingWhileSocketsComeAndGo) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const bool is_narrow = seed % 3 == 0;
    Bonds bonds(seed, is_narrow ? 32 * kKiB : Bond::kWidestWindow, seed % 4 == 1);
    int losses = 0;
    bonds.trade(is_narrow ? 2 * kMiB : 8 * kMiB, [&] {
      if (bonds.relays.size() <= bonds.random() % (1 + seed % 4)) return bonds.add_strand();
      if (losses == 20) return;
      ++losses;
      bonds.relays.remove_if([victim = &bonds.any_relay()](const Relay& relay) { return &relay == victim; });
    });
    EXPECT_GT(losses, 0);
  }
}

TEST(Bond, EncryptedStreamArrivesWholeThoughBytesAreFlippedReplayedAndForged) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Bonds bonds(seed, Bond::kWidestWindow, true);
    int changes = 0;
    bonds.trade(4 * kMiB, [&] {
      if (bonds.relays.empty() || bonds.ends[0].strands().empty() || bonds.ends[1].strands().empty()) {
        bonds.relays.clear();
        return bonds.add_strand();
      }
      std::string& held = bonds.any_relay().held[bonds.random() % 2];
      // Enough must follow for a record whose length has been changed to be complete.
      if (held.size() < 32 * kKiB || changes == 10) return;
      ++changes;
      const size_t place = bonds.random() % (8 * kKiB);
      if (seed % 3 == 0) held[place] ^= char(1 << bonds.random() % 8);
      if (seed % 3 == 1) held.insert(place, held.substr(0, place + 1));
      if (seed % 3 == 2) held.insert(place, "forged");
    });
    EXPECT_GT(changes, 0);
  }
}

TEST(Bond, EndThatBeganAfreshIsNotTakenForTheOldOne) {
  Bonds bonds(1, Bond::kWidestWindow);
  bonds.add_strand();
  bonds.trade(1000, [] {});
  bonds.relays.clear();
  Bond fresh(std::make_shared<BlockPool>(), Bond::kWidestWindow, [] {});
  Relay relay;
  bonds.ends[0].add(std::move(relay.ends[0]), {}, true);
  fresh.add(std::move(relay.ends[1]), {}, false);
  std::byte byte{};
  EXPECT_TRUE(eventually([&] {
    relay.pass_all();
    EXPECT_EQ(fresh.receive(&byte, 1) + bonds.ends[0].receive(&byte, 1), 0);
    return bonds.ends[0].is_forgotten() && fresh.strands().empty();
  }));
}

TEST(Bond, DataCountsAsDeliveredOnlyWhileItsSocketStands) {
  Bonds bonds(1, Bond::kWidestWindow);
  bonds.add_strand();
  std::array<std::byte, 100> data{};
  const iovec part{data.data(), data.size()};
  ASSERT_EQ(bonds.ends[0].send({&part, 1}), data.size());
  EXPECT_TRUE(eventually([&] { return bonds.ends[0].unacknowledged() == 0; }));
  bonds.ends[0].drop([](const Strand& /*any*/) { return true; });
  EXPECT_EQ(bonds.ends[0].unacknowledged(), data.size());
}

}  // namespace
}  // namespace unisono::impl
