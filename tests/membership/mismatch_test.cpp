#include <fmt/format.h>

#include "support/conformance.h"
#include "support/networks.h"

namespace unisono::testing {
namespace {

UNISONO_ON_EVERY_TRANSPORT(Mismatch);

struct Difference {
  Scenario usual;
  Scenario odd;
  const char* odd_text;
};

TEST_P(Mismatch, EveryRankGetsAnErrorThatShowsWhoCalledWhat) {
  constexpr Scenario kSum{Kind::all_reduce, 1024};
  const std::vector<Difference> differences{
      {kSum, {Kind::all_reduce, 1022}, "all_reduce.count=1022"},
      {kSum, {Kind::all_reduce, 81920}, "all_reduce.count=81920"},  // Another algorithm.
      {kSum, {Kind::all_reduce, 1024, UNISONO_INT32}, "all_reduce.count=1024, int32"},
      {kSum, {Kind::all_reduce, 1024, UNISONO_FLOAT32, UNISONO_MAX}, "all_reduce.count=1024, float32, max"},
      {kSum, {Kind::broadcast, 1024}, "broadcast"},
      {kSum, {Kind::scan, 1024}, "scan"},                     // Another path.
      {kSum, {.kind = Kind::fan_out, .root = 1}, "fan_out"},  // It only listens.
      {{Kind::broadcast, 8}, {.kind = Kind::broadcast, .count = 8, .root = 3}, "broadcast.count=8, float32, root=3"},
      {{Kind::gather, 8}, {Kind::gather, 9}, "gather.count=9"},
      {{Kind::all_gatherv, 50}, {Kind::all_gatherv, 70}, "all_gatherv.counts with sum"},
  };
  for (const Difference& difference : differences) {
    run(4, [&](Communicator& world) {
      world.barrier();
      EXPECT_THAT(
          error_of([&] { expect_conforms(world, world.rank() == 3 ? difference.odd : difference.usual); }),
          IsError(UNISONO_MISMATCH, ContainsRegex(std::string("call 2 on \"world\" differs.*ranks 0-2: .*rank 3: +") +
                                                  difference.odd_text)));
    });
  }
}

TEST_P(Mismatch, PairwiseLengthsFailTheCallOnAllRanks) {
  run(4, [](Communicator& world) {
    const std::vector<size_t> sent{2, world.rank() == 3 ? size_t{0} : 2, 2, 2};
    const std::vector<size_t> expected(4, 2);
    std::vector<int> in(8);
    std::vector<int> out(8);
    EXPECT_THAT(error_of([&] { world.all_to_allv(in, {sent}, out, {expected}); }),
                IsError(UNISONO_MISMATCH, ContainsRegex("rank 3 .* sends 0 elements to rank 1.*expects 2")));
  });
}

TEST_P(Mismatch, LengthOfOneRootedBlockFailsTheCallOnAllRanks) {
  for (const size_t count : {2, 50000}) {
    for (const bool gathers : {true, false}) {
      run(3, [&](Communicator& world) {
        const std::vector<size_t> counts(3, count);
        std::vector<int> all(3 * count);
        std::vector<int> own(world.rank() == 2 ? count - 1 : count);
        const std::string text =
            gathers ? fmt::format("rank 2 .* sends {} elements to rank 1.*expects {}", count - 1, count)
                    : fmt::format("rank 1 .* sends {} elements to rank 2.*expects {}", count, count - 1);
        EXPECT_THAT(
            error_of([&] { gathers ? world.gatherv(own, all, {counts}, 1) : world.scatterv(all, {counts}, own, 1); }),
            IsError(UNISONO_MISMATCH, ContainsRegex(text)));
      });
    }
  }
}

TEST_P(Mismatch, RootThatRunsAheadIsStopped) {
  for (const bool both_are_root : {true, false}) {
    run(2, [&](Communicator& world) {
      for (int call = 0; call < 3; ++call) EXPECT_EQ(world.broadcast(call + world.rank(), 0), call);
      const Error error = error_of([&] {
        if (world.rank() == 1 && !both_are_root) world.barrier();
        for (int call = 0; call < 20; ++call) std::ignore = world.broadcast(call, world.rank());
        world.barrier();
      });
      EXPECT_THAT(error, IsError(UNISONO_MISMATCH, HasSubstr("differs between ranks")));
    });
  }
}

TEST_P(Mismatch, RankThatOnlySendsHearsOfItInItsNextCall) {
  run(3, [](Communicator& world) {
    const Error error = error_of([&] {
      world.fan_in(world.rank() == 2 ? 1 : 0);
      world.barrier();
    });
    EXPECT_THAT(error, IsError(UNISONO_MISMATCH, HasSubstr("differs between ranks")));
  });
}

}  // namespace
}  // namespace unisono::testing
