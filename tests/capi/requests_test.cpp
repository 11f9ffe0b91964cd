#include <future>
#include <latch>

#include "support/job.h"

namespace unisono::testing {
namespace {

using ::testing::Each;

TEST(ThreadRequests, NonblockingThenBlockingThenWaitAreBothRight) {
  run_threads(3, [](Communicator& world) {
    std::vector<int> first(200000, 1);
    std::vector<int> second(10, 2);
    Request request;
    world.all_reduce(first, Op::sum, {.request = &request});
    world.all_reduce(second, Op::sum);
    request.wait();
    EXPECT_EQ(first, std::vector<int>(200000, 3));
    EXPECT_THAT(second, Each(6));
  });
}

TEST(ThreadRequests, CallAdvancesWhileTheCallerDoesOtherThings) {
  run_threads(3, [](Communicator& world) {
    std::vector<int> data(500000, 1);
    std::promise<unisono_status> outcome;
    const auto notify = [](unisono_status status, void* promise) {
      static_cast<decltype(outcome)*>(promise)->set_value(status);
    };
    world.scan(data, Op::sum, {.callback = notify, .context = &outcome});
    EXPECT_EQ(outcome.get_future().get(), UNISONO_OK);
    EXPECT_EQ(data.back(), world.rank() + 1);
    world.close();
  });
}

TEST(ThreadRequests, PollingAloneCompletesMessagesButNotEarly) {
  std::latch polled(1);
  run_threads(2, [&](Communicator& world) {
    std::vector<int> data(100000, world.rank());
    Request request;
    if (world.rank() == 0) {
      world.receive(data, 1, 0, {.request = &request});
      EXPECT_FALSE(request.test());
      polled.count_down();
    } else {
      polled.wait();
      world.send(data, 0, 0, {.request = &request});
    }
    while (!request.test()) std::this_thread::yield();
    EXPECT_EQ(data.back(), 1);
  });
}

TEST(ThreadRequests, PersistentGroupRunsAgainOnNewData) {
  run_threads(3, [](Communicator& world) {
    std::array<int, 1> mine{};
    std::array<int, 3> all{};
    std::array<int, 1> from_the_left{};
    int completions = 0;
    Request request;
    group(
        [&] {
          world.all_gatherv(mine, all, {std::vector<size_t>{1, 1, 1}, std::vector<size_t>{2, 1, 0}});
          world.send(mine, (world.rank() + 1) % 3);
          world.receive(from_the_left, (world.rank() + 2) % 3);
        },
        {.persistent = true,
         .request = &request,
         .callback = [](unisono_status, void* count) { ++*static_cast<int*>(count); },
         .context = &completions});
    EXPECT_TRUE(request.test());
    for (int round = 1; round <= 50; ++round) {
      mine[0] = 10 * round + world.rank();
      request.start();
      request.wait();
      EXPECT_THAT(all, ::testing::ElementsAre(10 * round + 2, 10 * round + 1, 10 * round));
      EXPECT_EQ(from_the_left[0], 10 * round + (world.rank() + 2) % 3);
      EXPECT_EQ(completions, round);
    }
  });
}

TEST(ThreadRequests, MisuseIsRefused) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  Request once;
  Request again;
  ranks[0].barrier({.request = &once});
  EXPECT_THAT(error_of([&] { once.start(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("not persistent")));
  EXPECT_THAT(error_of([&] { ranks[0].barrier({.persistent = true}); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("needs options.request")));
  ranks[0].barrier({.persistent = true, .request = &again});
  again.start();
  EXPECT_THAT(error_of([&] { again.start(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("still in flight")));

  EXPECT_THAT(error_of([&] { ranks[0].close(); }), IsError(UNISONO_ABORTED, HasSubstr("while calls were in flight")));
  EXPECT_THAT(error_of([&] { once.wait(); }), IsError(UNISONO_ABORTED, HasSubstr("rank 0")));
  EXPECT_THAT(error_of([&] { again.start(); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("destroyed")));
}

TEST(ThreadRequests, TooManyCallsInFlightAreRefusedAtOnce) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  const Options detached{.callback = [](unisono_status, void*) {}};
  group(
      [&] {
        for (int i = 0; i < 65536; ++i) ranks[0].barrier();
      },
      detached);
  EXPECT_THAT(error_of([&] { ranks[0].barrier(detached); }),
              IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("at most 65536 calls")));
}

// The last rank to start a short call finds it over at once, and its next call reuses the request.
TEST(ThreadRequests, CallsThatAreOverAtOnceLeaveNothingBehind) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  for (size_t round = 0; round < 200; ++round) {
    const std::array<size_t, 2> counts{round % 3, round % 5};
    std::array<std::vector<size_t>, 2> outputs;
    std::array<Request, 2> requests;
    const std::array inputs{std::vector(counts[0], round), std::vector(counts[1], round + 1)};
    for (size_t rank = 0; rank < 2; ++rank) {
      outputs[rank].resize(counts[0] + counts[1]);
      ranks[rank].all_gatherv(inputs[rank], outputs[rank], {counts}, {.request = &requests[rank]});
    }
    std::vector expected = inputs[0];
    expected.insert(expected.end(), inputs[1].begin(), inputs[1].end());
    for (size_t rank = 0; rank < 2; ++rank) {
      requests[rank].wait();
      EXPECT_TRUE(requests[rank].test());
      EXPECT_EQ(outputs[rank], expected);
    }
    if (round % 2 == 0) group([&] { ranks[0].barrier(), ranks[1].barrier(); });
  }
  EXPECT_EQ(ranks[1].counter(UNISONO_CALLS), 300);
}

// Once they have learnt the habit, the starts take calls of up to 64 KiB as far as they can.
TEST(ThreadRequests, CallsThatAreAwaitedAtOnceAreRightAndSoIsAMismatchAfterThem) {
  run_threads(2, [](Communicator& world) {
    Request request;
    for (const size_t count : {size_t{1}, 16 * kKiB, 16 * kKiB + 1, 64 * kKiB, 64 * kKiB + 1}) {
      std::vector<uint8_t> data(count);
      Request again;
      world.all_reduce(data, Op::sum, {.persistent = true, .request = &again});
      for (int round = 0; round < 40; ++round) {
        std::ranges::fill(data, round);
        round % 2 == 0 ? again.start() : world.all_reduce(data, Op::sum, {.request = &request});
        (round % 2 == 0 ? again : request).wait();
        ASSERT_EQ(std::ranges::count(data, 2 * round), count);
      }
    }
    std::vector<uint8_t> data(32 * kKiB + world.rank());
    world.all_reduce(data, Op::sum, {.request = &request});
    EXPECT_THAT(error_of([&] { request.wait(); }), IsError(UNISONO_MISMATCH, HasSubstr("count=32769")));
  });
}

TEST(ThreadRequests, MismatchThatShowsAtOnceIsStillReportedByTheWait) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  std::array<std::vector<int>, 2> data{std::vector(1, 0), std::vector(2, 0)};
  std::array<Request, 2> requests;
  for (size_t rank = 0; rank < 2; ++rank) ranks[rank].all_reduce(data[rank], Op::sum, {.request = &requests[rank]});
  for (Request& request : requests)
    EXPECT_THAT(error_of([&] { request.wait(); }), IsError(UNISONO_MISMATCH, HasSubstr("count=2")));
}

// As in an atexit handler: the object was made first, so what the library keeps for the thread would end before it.
TEST(ThreadRequests, CallsWorkWhileTheirThreadEnds) {
  run_threads(2, [](Communicator& world) {
    int rounds = 0;
    const auto make_calls = [&](void* /*nothing*/) {
      const std::array<size_t, 2> counts{1, 1};
      const std::array own{world.rank()};
      std::array all{-1, -1};
      Request request;
      world.all_gatherv(own, all, {counts}, {.request = &request});
      request.wait();
      EXPECT_THAT(all, ::testing::ElementsAre(0, 1));
      group([&] {
        world.send(own, 1 - world.rank());
        world.receive(std::span(all).first(1), 1 - world.rank());
      });
      EXPECT_EQ(all[0], 1 - world.rank());
      EXPECT_EQ(world.duplicate().all_reduce(1, Op::sum), 2);
      ++rounds;
    };
    std::thread([&] {
      thread_local const std::shared_ptr<void> at_the_end(nullptr, make_calls);
      make_calls(nullptr);
    }).join();
    EXPECT_EQ(rounds, 2);
  });
}

TEST(ThreadRequests, FailureReachesTheCallbackWithItsMessage) {
  std::vector<Communicator> ranks = Communicator::create_all(2);
  std::promise<Error> outcome;
  const auto notify = [](unisono_status status, void* promise) {
    static_cast<decltype(outcome)*>(promise)->set_value({status, unisono_last_error()});
  };
  ranks[0].barrier({.callback = notify, .context = &outcome});
  ranks[1].abort("out of data");
  EXPECT_THAT(outcome.get_future().get(),
              IsError(UNISONO_ABORTED, ContainsRegex("rank 1 .* aborted \"world\": \"out of data\"")));
  ranks.clear();
}

}  // namespace
}  // namespace unisono::testing
