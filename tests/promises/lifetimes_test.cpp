// Requests and calls that outlast their process, or the chance of a thread.

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "promises/common.h"

namespace unisono::testing {
namespace {

UNISONO_ON_EVERY_TRANSPORT(ForkedChild);

TEST_P(ForkedChild, IsRefusedItsParentsRequestsWhichGoOnUnharmed) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    std::array sum{1};
    std::array message{10 * world.rank()};
    if (world.rank() == 1) {
      steps.await(1);
      world.all_reduce(sum, Op::sum);
      return world.send(message, 0);
    }
    std::array<Request, 2> requests;
    world.all_reduce(sum, Op::sum, {.request = requests.data()});
    world.receive(message, 1, 0, {.persistent = true, .request = &requests[1]});
    requests[1].start();
    const auto refused = IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("forked child"));
    Child child([&] {
      alarm(unsigned(kAtOnce.count()));
      EXPECT_THAT(error_of([&] { requests[1].start(); }), refused);
      for (Request& request : requests) {
        EXPECT_THAT(error_of([&] { std::ignore = request.test(); }), refused);
        EXPECT_THAT(error_of([&] { request.wait(); }), refused);
        EXPECT_THAT(error_of([&] { check(unisono_request_destroy(request.get())); }), refused);
      }
      world.close();
    });
    EXPECT_EQ(child.wait(), 0);
    steps.take();
    for (Request& request : requests) request.wait();
    EXPECT_EQ(sum[0], 2);
    EXPECT_EQ(message[0], 10);
  });
}

// The parent's threads are at work while it forks, so the child may inherit any of their locks.
TEST(Fork, ChildrenMakeCommunicatorsOfTheirOwnWhileTheParentIsBusy) {
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const std::array ids{create_id(), create_id(), create_id()};
    run_processes(2, [&](Communicator& world) {
      for (const Id& id : ids) {
        std::vector<int> data(2 * kMiB, 1);
        Request request;
        world.all_reduce(data, Op::sum, {.request = &request});
        Child child([&] {
          alarm(unsigned(kPatience.count()));
          Communicator own(id, world.rank(), 2, {.timeout = kPatience});
          expect_working(own);
          own.close();
        });
        request.wait();
        EXPECT_EQ(std::ranges::count(data, 2), data.size());
        EXPECT_EQ(child.wait(), 0);
      }
      expect_working(world);
    });
  }
}

TEST(Fork, ChildJoinsItsParentInANewCommunicator) {
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    run_processes(2, [&](Communicator& world) {
      expect_working(world);
      const Id id = create_id();
      const auto join_as = [&](int rank) {
        Communicator family(id, rank, 2, {.timeout = kPatience});
        expect_working(family);
      };
      Child child([&] { join_as(1); });
      join_as(0);
      EXPECT_EQ(child.wait(), 0);
      expect_working(world);
    });
  }
}

void make_calls_of_many_kinds(Communicator& world) {
  const std::array<size_t, 2> counts{1, 1};
  std::array all{-1, -1};
  Request request;
  const std::array own{world.rank()};
  group([&] { world.all_gatherv(own, all, {counts}); });
  EXPECT_THAT(all, ::testing::ElementsAre(0, 1));
  world.barrier({.request = &request});
  request.wait();
  EXPECT_EQ(world.duplicate().all_reduce(1, Op::sum), 2);
}

// The handler is the first to be registered, and so runs after all that the library might have destroyed.
TEST(Exit, HandlersMayStillMakeCalls) {
  static Communicator* world = nullptr;
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const Id id = create_id();
    expect_success(in_processes(2, [&](int rank) {
      mallopt(M_PERTURB, 0x5a);  // NOLINT(concurrency-mt-unsafe)
      std::ignore = std::atexit([] {
        make_calls_of_many_kinds(*world);
        world->close();
        _exit(::testing::Test::HasFailure() ? 1 : 0);
      });
      world = new Communicator(id, rank, 2, {.timeout = kPatience});
      make_calls_of_many_kinds(*world);
      std::exit(2);  // NOLINT(concurrency-mt-unsafe)
    }));
  }
}

// Root ignores the limit on threads.
bool give_up_root() {
  constexpr uid_t kNobody = 65534;
  return (getuid() != 0 || setuid(kNobody) == 0) && prctl(PR_SET_DUMPABLE, 1) == 0 &&
         prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

void allow_threads(bool allowed) {
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  limit.rlim_cur = allowed ? limit.rlim_max : 0;
  setrlimit(RLIMIT_NPROC, &limit);
}

bool threads_can_be_forbidden() {
  return Child([] {
           if (!give_up_root()) _exit(1);
           allow_threads(false);
           pthread_t thread{};
           _exit(pthread_create(&thread, nullptr, [](void* nothing) { return nothing; }, nullptr) == 0 ? 1 : 0);
         }).wait() == 0;
}

void expect_nonblocking_calls_refused(Communicator& world, std::array<int, 1>& data, Completions& completions) {
  const auto refused = ::testing::Property(&Error::status, UNISONO_SYSTEM_ERROR);
  unisono_request* handle = nullptr;
  const unisono_options options{.size = sizeof options, .request = &handle};
  EXPECT_THAT(error_of([&] { check(unisono_receive(world.get(), data.data(), 1, UNISONO_INT32, 1, 0, &options)); }),
              refused);
  EXPECT_EQ(handle, nullptr);
  EXPECT_THAT(error_of([&] { world.all_reduce(data, Op::max, completions.options()); }), refused);
  EXPECT_THAT(error_of([&] { group([&] { world.receive(data, 1); }, completions.options()); }), refused);
  Request persistent;
  EXPECT_THAT(error_of([&] {
                world.receive(data, 1, 0, {.persistent = true, .request = &persistent});
                persistent.start();
              }),
              refused);
}

TEST(NoThreads, NonblockingCallIsRefusedAndLeavesNothingQueued) {
  if (!threads_can_be_forbidden()) GTEST_SKIP() << "this machine does not enforce RLIMIT_NPROC";
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const Id id = create_id();
    const Steps steps;
    expect_success(in_processes(2, [&](int rank) {
      ASSERT_TRUE(give_up_root());
      std::array untouched{-1};
      Completions completions;
      Communicator world(id, rank, 2, {.timeout = kPatience});
      allow_threads(false);
      if (rank == 0) expect_nonblocking_calls_refused(world, untouched, completions);
      steps.meet(2);
      // A call that had stayed queued would take this message, or meet this sum.
      world.send(pattern(4, rank), 1 - rank);
      receive_pattern(world, 4, 1 - rank, 1 - rank);
      EXPECT_EQ(world.all_reduce(1, Op::sum), 2);
      allow_threads(true);
      expect_working(world);
      world.close();
      EXPECT_EQ(untouched[0], -1);
      EXPECT_EQ(completions.count(), 0);
    }));
  }
}

}  // namespace
}  // namespace unisono::testing
