// The staging pipeline, on a device that finishes its copies late.

#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "paths/staged/pipeline.h"

namespace unisono::impl {
namespace {

constexpr size_t kSlotBytes = 64;

class LateCopier final : public Copier {
 public:
  LateCopier() : Copier(kSlotBytes) {}

  void copy(Direction direction, std::byte* to, const std::byte* from, size_t bytes) override {
    queues_[size_t(direction)].emplace_back([=] { return std::memcpy(to, from, bytes) != nullptr; });
  }
  void wait_until_produced(Direction direction, uint64_t chunks) override {
    queues_[size_t(direction)].emplace_back([this, chunks] { return gates().produced >= chunks; });
  }
  void mark_copied(Direction direction, uint64_t chunks) override {
    queues_[size_t(direction)].emplace_back([this, direction, chunks] {
      Copier::mark_copied(direction, chunks);
      return true;
    });
  }
  void check(bool /*may_ask*/) override {
    if (broken) fail(UNISONO_CUDA_ERROR, "the copy failed");
  }

  void step(Direction direction) {
    auto& queue = queues_[size_t(direction)];
    if (!queue.empty() && queue.front()()) queue.pop_front();
  }

  bool broken = false;

 private:
  std::array<std::deque<std::function<bool()>>, 2> queues_;
};

Steps add_one_slowly(Arguments chunk) {
  for (size_t i = 0; i < chunk.count; ++i) {
    chunk.out[i] = std::byte(int(chunk.in[i]) + 1);
    if (i % 16 == 0) co_yield Progress::stuck;
  }
}

Call in_place_call(std::vector<std::byte>& data) {
  Call call({.collective = Collective::all_reduce, .in = data.data(), .out = data.data(), .count = data.size()});
  call.residence = {.in_on_device = true, .out_on_device = true};
  return call;
}

TEST(Staging, NoSlotIsReusedBeforeItsCopyEnds) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto copier = std::make_shared<LateCopier>();
    std::discrete_distribution<int> actor{1.0 + random() % 30, 1.0 + random() % 30, 1.0 + random() % 30};
    for (const bool ahead : {false, true, false}) {
      std::vector<std::byte> data(random() % (12 * kSlotBytes));
      std::ranges::generate(data, [&] { return std::byte(random()); });
      std::vector<std::byte> expected = data;
      for (std::byte& value : expected) value = std::byte(int(value) + 1);

      const Call call = in_place_call(data);
      Pipeline pipeline(call, 0, 2, call.count, kSlotBytes, copier);
      std::optional<uint64_t> first;
      if (ahead) pipeline.enqueue_all(first.emplace(pipeline.reserve_chunks()));
      Counters counters;
      Steps steps = pipeline.run(first, add_one_slowly, counters);
      bool done = false;
      for (int turn = 0; turn < 100'000 && (!done || (ahead && !copier->idle())); ++turn) {
        const int next = actor(random);
        if (next < 2) copier->step(Direction(next));
        if (next == 2 && !done) done = steps.advance() == Progress::done;
      }
      ASSERT_EQ(data, expected) << "seed " << seed;
      ASSERT_EQ(counters.read(UNISONO_DEVICE_TO_HOST_BYTES), data.size());
      ASSERT_EQ(counters.read(UNISONO_HOST_TO_DEVICE_BYTES), data.size());
    }
  }
}

TEST(Staging, CopiesOutRunAheadOfTheHost) {
  const auto copier = std::make_shared<LateCopier>();
  std::vector<std::byte> data(10 * kSlotBytes);
  const Call call = in_place_call(data);
  Pipeline pipeline(call, 0, 2, call.count, kSlotBytes, copier);
  pipeline.enqueue_all(pipeline.reserve_chunks());
  for (int turn = 0; turn < 100; ++turn) copier->step(Direction::to_host);
  EXPECT_EQ(copier->gates().copied[size_t(Direction::to_host)], Copier::kSlots);
}

TEST(Staging, FailedCopyIsAnError) {
  const auto copier = std::make_shared<LateCopier>();
  std::vector<std::byte> data(kSlotBytes);
  const Call call = in_place_call(data);
  Pipeline pipeline(call, 0, 2, call.count, kSlotBytes, copier);
  Counters counters;
  Steps steps = pipeline.run(std::nullopt, add_one_slowly, counters);
  EXPECT_NE(steps.advance(), Progress::done);
  copier->broken = true;
  EXPECT_THAT([&] { steps.advance(); }, ::testing::ThrowsMessage<Error>("the copy failed"));
}

}  // namespace
}  // namespace unisono::impl
