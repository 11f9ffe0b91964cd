#include "healing/common.h"

namespace unisono::testing {
namespace {

TEST(ThreadGrowing, SparesWaitUntilThereIsRoom) {
  const Id id = create_id();
  in_threads(5, [&](int name) {
    Communicator world =
        name < 2 ? Communicator(id, name, 2, kJoinable) : Communicator::join(id, kAnyRank, kJoinable).communicator;
    if (name < 2) {
      await_newcomers(world, 3);
      EXPECT_FALSE(world.grow(2).communicator);
      grow_to(world, 3);
    }
    if (world.size() == 3) {
      await_newcomers(world, 2);
      grow_to(world, 5);
    }
    EXPECT_EQ(world.all_reduce(name, Op::sum), 10);
    EXPECT_EQ(world.rank() < 2 ? world.rank() : -1, name < 2 ? name : -1);
  });
}

TEST(ThreadGrowing, OldCommunicatorWorksOnButHasNoFurtherSuccessor) {
  const Id id = create_id();
  in_threads(2, [&](int name) {
    if (name == 1) {
      auto [world, finished] = Communicator::join(id, 0, kJoinable);
      EXPECT_EQ(world.rank(), 1) << "rank 0 is in use";
      EXPECT_EQ(world.broadcast(uint64_t{0}, 0), finished);
      return;
    }
    Communicator world(id, 0, 1, kJoinable);
    Communicator::Grown result{Communicator::adopt(nullptr), 0};
    uint64_t calls = 0;
    wait_until([&] {
      result = world.grow();
      EXPECT_EQ(result.finished_by_all, calls++);
      return bool(result.communicator);
    });
    std::ignore = result.communicator.broadcast(result.finished_by_all, 0);
    world.barrier();
    const auto is_refused = IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("Use the one that took its place"));
    EXPECT_THAT(error_of([&] { std::ignore = world.grow(); }), is_refused);
    EXPECT_THAT(error_of([&] { std::ignore = world.shrink(); }), is_refused);
  });
}

TEST(ThreadGrowing, BadCallsAreRefused) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  Communicator closed;
  EXPECT_THAT(error_of([&] { std::ignore = closed.grow(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("joinable")));
  EXPECT_THAT(error_of([&] { std::ignore = closed.id(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("joinable")));
  EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("its id")));
  EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(Id{}); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("id")));
  const Id id = create_id();
  EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(id, -2); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("-2")));
  EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(id, 0, {.timeout = 100ms}); }),
              IsError(UNISONO_TIMED_OUT, HasSubstr("no member of the job can be reached")));
  Communicator open(id, 0, 1, kJoinable);
  EXPECT_THAT(error_of([&] { std::ignore = open.grow(-1); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("-1")));
  EXPECT_THAT(error_of([&] { std::ignore = open.duplicate().grow(); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("joinable")));
  EXPECT_THAT(error_of([&] { std::ignore = Communicator::join(open.id(), 1, {.timeout = 2s}); }),
              IsError(UNISONO_TIMED_OUT, HasSubstr("have not called grow")));

  const Id other = create_id();
  in_threads(2, [&](int rank) {
    EXPECT_THAT(error_of([&] { Communicator(other, rank, 2, {.joinable = rank == 0}); }),
                IsError(UNISONO_INVALID_SETTING, HasSubstr("joinable")));
  });
}

}  // namespace
}  // namespace unisono::testing
