// Ranks that return before the others have come, and calls that advance although their thread has gone.

#include <fmt/format.h>

#include "promises/common.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

// Rank `root` has the blocks, or gets the result. A sender's data is `value`.
void rooted_call(Communicator& world, const std::string& name, size_t count, int root, int value) {
  const bool is_root = world.rank() == root;
  std::vector<int> own(count, name == "scatter" ? -1 : value);
  std::vector<int> all(count * world.size(), name == "scatter" ? value : -1);
  if (name == "gather") world.gather(own, all, root);
  if (name == "scatter") world.scatter(all, own, root);
  if (name == "reduce") world.reduce(own, Op::sum, root);
  ASSERT_THAT(own, Each(name == "reduce" && is_root ? value * world.size() : value));
  ASSERT_THAT(all, Each(name == "scatter" || (name == "gather" && is_root) ? value : -1));
}

constexpr std::array kRooted{"gather", "scatter", "reduce"};

TEST(RunningAhead, SenderOfARepeatedCallReturnsBeforeTheOthersHaveMadeIt) {
  for (const std::string name : kRooted) {
    const Steps steps;
    run_processes(3, [&](Communicator& world) {
      const int root = name == "scatter" ? 1 : 0;
      rooted_call(world, name, 100, 2, 1);
      if (world.rank() != 1) steps.await(1);
      rooted_call(world, name, 100, root, 2);
      steps.take();
    });
  }
}

void send_to_late_ranks(Communicator& world) {
  for (int call = 0; call < 900; ++call) {
    if (call % 50 == world.rank()) std::this_thread::sleep_for(2ms);
    const std::array<size_t, 5> counts{1, 20, 900, 3000, 20000};
    rooted_call(world, kRooted[call / 4 % 3], counts[call / 60 % 5], call / 7 % world.size(), call);
    if (call % 11 == 0) {
      const int root = call % world.size();
      ASSERT_EQ(world.broadcast(world.rank() == root ? call : -1, root), call);
    }
  }
}

TEST(RunningAhead, SenderOverwritesNothing) {
  run_processes(2, send_to_late_ranks);
  run_processes(3, send_to_late_ranks);
}

std::array<RankBody, 3> sequels() {
  return {[](Communicator& world) { world.barrier(); },
          [](Communicator& world) { std::ignore = world.broadcast(1, 0); }, [](Communicator& world) { world.close(); }};
}

// Each takes itself for a sender, so none waits.
TEST(RunningAhead, RootsThatDifferAreReportedByTheNextCallOfAnyKindOrByDestroy) {
  for (const std::string name : kRooted) {
    for (const RankBody& sequel : sequels()) {
      const Steps steps;
      run_processes(2, [&](Communicator& world) {
        rooted_call(world, name, 1, 0, 1);
        rooted_call(world, name, 1, name == "scatter" ? world.rank() : 1 - world.rank(), 1);
        steps.take();
        steps.await(2);
        EXPECT_THAT(prompt_error_of([&] { sequel(world); }),
                    IsError(UNISONO_MISMATCH, ContainsRegex(fmt::format("call 2 .*{0}.*root=.*{0}.*root=", name))));
      });
    }
  }
}

void move_the_root_of_broadcasts(Communicator& world) {
  for (const int root : {0, 1}) ASSERT_EQ(world.broadcast(world.rank(), root), root);
}

TEST(RunningAhead, RootOfBroadcastsThatKeepsMovingReturnsBeforeTheOthersHaveCome) {
  const Steps steps;
  run_processes(3, [&](Communicator& world) {
    move_the_root_of_broadcasts(world);
    if (world.rank() != 2) steps.await(1);
    EXPECT_EQ(world.broadcast(world.rank(), 2), 2);
    steps.take();
  });
}

TEST(RunningAhead, TwoRootsOfSuchABroadcastAreReportedByTheNextCallOrByDestroy) {
  for (const RankBody& sequel : sequels()) {
    const Steps steps;
    run_processes(2, [&](Communicator& world) {
      move_the_root_of_broadcasts(world);
      std::ignore = world.broadcast(0, world.rank());
      steps.meet(2);
      const auto go_on = [&] {
        sequel(world);
        world.barrier();
      };
      EXPECT_THAT(prompt_error_of(go_on), IsError(UNISONO_MISMATCH, ContainsRegex("call 3 .*root=0.*root=1")));
    });
  }
}

TEST(RunningAhead, RootOfABroadcastThatHasMovedOnlyOnceOrChangesItsCountIsToldAtOnce) {
  for (const bool changes_count : {false, true}) {
    run_processes(2, [&](Communicator& world) {
      changes_count ? move_the_root_of_broadcasts(world) : void(world.broadcast(0, 1));
      std::vector<int> data(changes_count ? 2 : 1);
      if (world.rank() == 0) {
        EXPECT_THAT(prompt_error_of([&] { world.broadcast(data, 0); }), IsError(UNISONO_MISMATCH, HasSubstr("root=")));
      } else {
        std::ignore = error_of([&] { world.broadcast(data, 1); });
      }
    });
  }
}

void await_many_at_once(Communicator& world) {
  for (int call = 0; call < 100; ++call) {
    std::array data{1};
    Request request;
    world.all_reduce(data, Op::sum, {.request = &request});
    request.wait();
  }
}

// After such a loop, the library no longer wakes its thread for each call.
TEST(RunningAhead, CallAdvancesUnattendedAfterManyThatWereAwaitedAtOnce) {
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const Steps steps;
    run_processes(2, [&](Communicator& world) {
      std::vector<int> data(100000);
      for (int round = 0; round < 20; ++round) {
        await_many_at_once(world);
        // Long enough, in some rounds, for the thread to have stopped looking in.
        std::this_thread::sleep_for(round % 5 * 25ms);
        Request request;
        if (round % 2 == 1) world.barrier();
        if (round % 4 < 2) {
          world.all_reduce(data, Op::sum, {.request = &request});
        } else if (world.rank() == 0) {
          world.send(data, 1, 0, {.request = &request});
        } else {
          world.receive(data, 0, 0, {.request = &request});
        }
        if (world.rank() == 0) steps.await(round + 1);
        request.wait();
        if (world.rank() == 1) steps.take();
      }
    });
  }
}

}  // namespace
}  // namespace unisono::testing
