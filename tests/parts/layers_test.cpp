// What the public headers do not show of reductions over parts.

#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <set>

#include "paths/staged/staged_parts.h"
#include "reduce/accumulator.h"
#include "route/route.h"

namespace unisono::impl {
namespace {

TEST(Subtrees, AreAlignedAndCutOffAtTheLastPart) {
  EXPECT_EQ(subtrees_within(3, 15, 64), (std::vector<Subtree>{{3, 4}, {4, 8}, {8, 12}, {12, 14}, {14, 15}}));
  EXPECT_EQ(subtrees_within(3, 15, 15), (std::vector<Subtree>{{3, 4}, {4, 8}, {8, 15}}));
  EXPECT_EQ(subtrees_within(0, 15, 15), (std::vector<Subtree>{{0, 15}}));
  EXPECT_TRUE(subtrees_within(5, 5, 15).empty());
}

TEST(Subtrees, OfOneHeightAreJoinedInOneStep) {
  EXPECT_EQ(join_order(std::vector<Subtree>{{0, 4}, {4, 8}, {8, 12}, {12, 13}}), (JoinOrder{{0, 1, 2, 3}}));
  EXPECT_EQ(join_order(std::vector<Subtree>{{0, 2}, {2, 3}, {3, 4}, {4, 6}}), (JoinOrder{{1, 2}, {0, 4, 3}}));
}

TEST(AccumulatorMemory, GrowsWithTheLogarithmOfThePartsAndIsKept) {
  const std::array<std::byte, 2> part{};
  for (const size_t first : {0, 1, 5, 1023, 4097}) {
    Accumulator accumulator(Call({.collective = Collective::all_reduce, .count = 1, .type = UNISONO_BFLOAT16}));
    std::set<const std::byte*> places;
    for (size_t added = 0; added < 6000; ++added) {
      if (added % 3000 == 0) accumulator.reset(first);
      accumulator.add(part.data());
      for (const Accumulator::Node& node : accumulator.nodes()) places.insert(node.data.get());
      ASSERT_LE(places.size(), 2 * std::log2(std::min<size_t>(added + 1, 3000)) + 1) << first << " + " << added;
    }
  }
}

TEST(RouteOverParts, TakesEveryHostPathAndIsStagedOnGpus) {
  const Policy policy{Settings()};
  const auto path_of = [&](std::vector<Topology::Place> places, size_t count, const Facts& facts = {}) {
    const Topology topology = Topology(places, {}).with_gpus(std::vector<int>(places.size()));
    const Route taken = route({.count = count, .collective = Collective::all_reduce_parts, .type = UNISONO_FLOAT32},
                              topology, policy, facts);
    EXPECT_EQ(taken.method, facts.on_gpu ? Method::host_chunks : Method::parts);
    return taken.path;
  };
  EXPECT_EQ(path_of({{0}}, 8), PathKind::shared_memory);
  EXPECT_EQ(path_of(std::vector<Topology::Place>(256), 1 << 20), PathKind::shared_memory);
  EXPECT_EQ(path_of({{0}, {0}, {1}, {1}}, 8), PathKind::across_hosts);
  EXPECT_EQ(path_of({{0}, {0}, {1}, {1}}, 1 << 20), PathKind::planned);
  EXPECT_EQ(path_of({{0}, {0}}, 8, {.on_gpu = true}), PathKind::staged);
}

// A device that does one piece of work each time that it is asked how things stand.
class SlowDevice final : public Copier {
 public:
  SlowDevice() : Copier(64) {}

  void copy(Direction /*direction*/, std::byte* to, const std::byte* from, size_t bytes) override {
    work.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void mark_copied(Direction direction, uint64_t chunks) override {
    work.emplace_back([this, direction, chunks] { Copier::mark_copied(direction, chunks); });
  }
  void check(bool /*may_ask*/) override {
    work.front()();
    work.pop_front();
  }

  std::deque<std::function<void()>> work;
};

// Each byte of the output gets the second byte of the last part's element.
Steps take_from_last_part(const Call& call) {
  const std::byte* const last = call.in + (call.parts.held - 1) * call.block_bytes();
  for (size_t index = 0; index < call.count; ++index) call.out[index] = last[4 * index + 1];
  EXPECT_EQ(call.parts.source, Parts::in_input);
  co_return;
}

TEST(StagedParts, AreReadAfterTheStreamsWorkAndTheNarrowOutputComesBack) {
  constexpr size_t kCount = 333;
  for (const bool on_device : {true, false}) {
    for (const Parts::Source source : {Parts::in_input, Parts::behind_pointers}) {
      std::vector<std::byte> parts(2 * 4 * kCount);
      std::vector<std::byte> out(kCount + 1);
      const std::array<const void*, 2> pointers{parts.data(), &parts[4 * kCount]};
      Call call({.collective = Collective::all_reduce_parts,
                 .in = parts.data(),
                 .out = out.data(),
                 .count = kCount,
                 .type = UNISONO_FLOAT32,
                 .parts = {static_cast<const void*>(pointers.data()), 2, source, {0, UNISONO_FLOAT8_E4M3}}});
      call.residence = {.in_on_device = on_device, .out_on_device = true};
      const auto device = std::make_shared<SlowDevice>();
      device->work.emplace_back([&] {
        for (size_t index = 0; index < parts.size(); ++index) parts[index] = std::byte(index % 251);
      });
      Counters counters;
      Steps steps = stage_parts(call, 2, device, take_from_last_part, counters);
      for (int polls = 0; steps.advance() != Progress::done; ++polls) ASSERT_LT(polls, 10'000);
      for (size_t index = 0; index < kCount; ++index)
        ASSERT_EQ(out[index], std::byte((4 * (kCount + index) + 1) % 251));
      EXPECT_EQ(out.back(), std::byte{});
      EXPECT_EQ(counters.read(UNISONO_HOST_TO_DEVICE_BYTES), kCount);
    }
  }
}

}  // namespace
}  // namespace unisono::impl
