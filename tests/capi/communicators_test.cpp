#include <map>
#include <mutex>

#include "support/conformance.h"

namespace unisono::testing {
namespace {

using ::testing::ElementsAre;

std::vector<int> world_ranks_of(Communicator& part, int world_rank) {
  std::vector<int> ranks(part.size());
  part.all_gather(std::array{world_rank}, ranks);
  return ranks;
}

TEST(ThreadCommunicators, SplitOrdersByKeyThenRankAndLeavesOutNoColor) {
  run_threads(6, [](Communicator& world) {
    Communicator part =
        world.split(std::array{7, kNoColor, 7, 0, 7, 7}[world.rank()], std::array{5, 0, -1, 0, 5, 2}[world.rank()]);
    ASSERT_EQ(bool(part), world.rank() != 1);
    if (!part) return;
    EXPECT_EQ(world_ranks_of(part, world.rank()), world.rank() == 3 ? std::vector{3} : (std::vector{2, 5, 0, 4}));
  });
}

TEST(ThreadCommunicators, SubsetNeedsOnlyItsMembers) {
  run_threads(4, [](Communicator& world) {
    if (world.rank() == 0) return;
    Communicator part = world.subset(std::array{3, 1});
    ASSERT_EQ(bool(part), world.rank() != 2);
    if (!part) return;
    EXPECT_THAT(world_ranks_of(part, world.rank()), ElementsAre(3, 1));
  });
}

TEST(ThreadCommunicators, DuplicatesWorkFromDifferentThreadsAtOnceAndOutliveTheParent) {
  run_threads(3, [](Communicator& world) {
    std::array copies{world.duplicate(), world.duplicate(), world.duplicate()};
    world.close();
    in_threads(3, [&](int index) { expect_random_calls_conform(copies[index], 2 * kKindCount, 1 << 17); });
  });
}

TEST(ThreadCommunicators, BadListsAndColorsAreRefused) {
  Communicator world;
  const auto says = [](const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); };
  EXPECT_THAT(error_of([&] { std::ignore = world.subset(std::array{0, 0}); }), says("rank 0 twice"));
  EXPECT_THAT(error_of([&] { std::ignore = world.subset(std::array{0, 1}); }), says("has rank 1, but"));
  EXPECT_THAT(error_of([&] { std::ignore = world.split(-5); }), says("the color is -5"));
}

TEST(ThreadCommunicators, RanksMeetOverTheCallersAllGather) {
  for (const char* transport : {"shm", "tcp"}) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    run_threads(3, [](Communicator& outer) {
      Communicator world([&](auto mine, auto all) { outer.all_gather(mine, all); }, outer.rank(), 3);
      EXPECT_THAT(world_ranks_of(world, outer.rank()), ElementsAre(0, 1, 2));
    });
  }
}

class MapStore {
 public:
  Store store() {
    return {[this](const std::string& key, const std::string& value) {
              const std::scoped_lock lock(mutex_);
              EXPECT_TRUE(values_.emplace(key, value).second);
            },
            [this](const std::string& key) {
              const std::scoped_lock lock(mutex_);
              return values_.contains(key) ? values_[key] : "";
            }};
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

TEST(ThreadCommunicators, RanksMeetOverTheCallersStore) {
  MapStore map;
  in_threads(5, [&](int rank) { EXPECT_EQ(Communicator(map.store(), rank, 5).all_reduce(rank, Op::sum), 10); });
}

TEST(ThreadCommunicators, RankMissingFromTheStoreIsNamed) {
  MapStore map;
  in_threads(2, [&](int rank) {
    EXPECT_THAT(error_of([&] { Communicator(map.store(), rank, 3, {.timeout = 300ms}); }),
                IsError(UNISONO_TIMED_OUT, HasSubstr("rank 2 of 3")));
  });
}

TEST(ThreadCommunicators, VariedBlocksThatCannotWorkAreRefused) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  Communicator& world = ranks[0];
  std::vector<int> data(10);
  const std::span in = std::span(data).first(2);
  const std::vector<size_t> counts{2, 3};
  const auto says = [](const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); };
  EXPECT_THAT(error_of([&] { world.all_gatherv(in, data, {counts, std::vector<size_t>{4, 5}}); }),
              says("overlap each other"));
  EXPECT_THAT(error_of([&] { world.all_gatherv(in, data, {counts, std::vector<size_t>{5, 1}}); }),
              says("partly overlap"));
  EXPECT_THAT(error_of([&] { world.all_gatherv(in, data, {counts, std::vector<size_t>{0, 8}}); }),
              says("but the call needs 11"));
  EXPECT_THAT(error_of([&] { world.gatherv(std::array{1}, data, {counts}, 0); }),
              says("own block has 1 elements in the input, but 2"));
  EXPECT_THAT(
      error_of([&] {
        check(unisono_all_gatherv(world.get(), in.data(), data.data(), nullptr, nullptr, UNISONO_INT32, nullptr));
      }),
      says("counts is null"));
  const std::array<size_t, 2> huge{2, SIZE_MAX - 1};
  EXPECT_THAT(
      error_of([&] {
        check(unisono_all_gatherv(world.get(), in.data(), data.data(), huge.data(), nullptr, UNISONO_INT32, nullptr));
      }),
      says("overflows"));
}

TEST(ThreadCommunicators, CppFormsOfTheRootedAndVariedCallsAgreeWithTheirDefinitions) {
  run_threads(2, [](Communicator& world) {
    const int rank = world.rank();
    const std::vector<size_t> counts{1, 2};
    std::vector<int> two{1 + rank, 5 + rank};
    std::vector<int> at_root(rank == 1 ? 4 : 0);
    world.gather(two, at_root, 1);
    world.reduce(two, Op::sum, 0);
    EXPECT_THAT(two, rank == 0 ? ElementsAre(3, 11) : ElementsAre(2, 6));
    world.scatter(at_root, two, 1);
    world.exscan(two, Op::sum);
    EXPECT_THAT(two, ElementsAre(1, 5));
    std::vector<int> own(counts[rank]);
    std::vector<int> three{7, 8, 9};
    world.reduce_scatterv(three, {counts}, own, Op::sum);
    world.gatherv(own, three, {counts}, 0);
    world.scatterv(three, {counts}, own, 0);
    EXPECT_EQ(own.back(), rank == 0 ? 14 : 18);
    const std::vector<size_t> incoming(2, counts[rank]);
    std::vector<int> result(2 * counts[rank]);
    world.all_to_allv(three, {counts}, result, {incoming});
    EXPECT_EQ(result, rank == 0 ? (std::vector{14, 7}) : (std::vector{16, 18, 8, 9}));
    world.fan_in(0);
    world.fan_out(0);
  });
}

}  // namespace
}  // namespace unisono::testing
