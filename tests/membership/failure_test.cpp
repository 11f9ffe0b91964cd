#include <unistd.h>

#include <csignal>
#include <latch>

#include "support/job.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TEST(ThreadFailures, DifferentCountsAreShownToEveryRankBeforeDataIsTouched) {
  for (const size_t odd_count : {1022, 81920}) {
    run_threads(4, [&](Communicator& world) {
      std::vector<float> data(world.rank() == 3 ? odd_count : 1024, 1);
      world.barrier();
      const Error error = error_of([&] { world.all_reduce(data, Op::sum); });
      EXPECT_THAT(error, IsError(UNISONO_MISMATCH,
                                 AllOf(HasSubstr("call 2 on \"world\" differs between ranks"),
                                       HasSubstr("ranks 0-2: all_reduce(count=1024, float32, sum)"),
                                       HasSubstr("rank 3:    all_reduce(count=" + std::to_string(odd_count)))));
      EXPECT_THAT(data, Each(1));
      EXPECT_STREQ(error_of([&] { world.barrier(); }).what(), error.what());
    });
  }
}

TEST(ThreadFailures, RankThatLeftIsNamed) {
  run_threads(3, [](Communicator& world) {
    if (world.rank() == 1) return;
    EXPECT_THAT(error_of([&] { world.barrier(); }),
                IsError(UNISONO_RANK_LOST, ContainsRegex("rank 1 .* destroyed its communicator")));
  });
}

TEST(ThreadFailures, LateRankIsNamedAtTheTimeout) {
  std::latch timed_out(3);
  run_threads(3, [&](Communicator& world) {
    if (world.rank() != 2) {
      EXPECT_THAT(error_of([&] { world.barrier({.timeout = 1s}); }),
                  IsError(UNISONO_TIMED_OUT, HasSubstr("rank 2: is alive, but has not made this call")));
    }
    timed_out.arrive_and_wait();
  });
}

TEST(Failures, DeadRankIsNamedToEverySurvivor) {
  const Id id = create_id();
  const std::vector<int> statuses = in_processes(4, [&](int rank) {
    Communicator world(id, rank, 4, {.timeout = kPatience});
    world.barrier();
    if (rank == 0) raise(SIGKILL);
    EXPECT_THAT(error_of([&] { world.barrier(); }), IsError(UNISONO_RANK_LOST, ContainsRegex("rank 0 .* died")));
  });
  EXPECT_THAT(statuses, ElementsAre(128 + SIGKILL, 0, 0, 0));
}

TEST(Failures, ForkedChildCannotUseOrEndItsParentsCommunicator) {
  run_processes(2, [](Communicator& world) {
    Child child([&] {
      EXPECT_THAT(error_of([&] { world.barrier(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("forked child")));
      world.close();
    });
    EXPECT_EQ(child.wait(), 0);
    EXPECT_EQ(world.all_reduce(1, Op::sum), 2);
  });
}

}  // namespace
}  // namespace unisono::testing
