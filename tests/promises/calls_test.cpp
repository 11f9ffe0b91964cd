// The contracts of requests, groups, operators, counters and limits, at their edges.

#include <sys/resource.h>

#include <climits>

#include "promises/common.h"

namespace unisono::testing {
namespace {

auto is_refusal(const char* text) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(text)); }

TEST(ThreadContracts, LastErrorBelongsToItsThreadAndSurvivesSuccesses) {
  const Steps steps;
  in_threads(4, [&](int thread) {
    Communicator world;
    ASSERT_EQ(unisono_fan_in(world.get(), 10 + thread, nullptr), UNISONO_INVALID_ARGUMENT);
    const char* const message = unisono_last_error();
    steps.meet(4);
    expect_working(world);
    EXPECT_THAT(message, HasSubstr("the root is " + std::to_string(10 + thread)));
    EXPECT_STREQ(unisono_last_error(), message);
  });
}

TEST(ThreadContracts, ValuesJustOutsideTheListsHaveNoNameOrSize) {
  EXPECT_EQ(unisono_type_size(UNISONO_INT64_INDEXED), sizeof(Indexed<int64_t>));
  EXPECT_STREQ(unisono_op_name(UNISONO_MAXLOC), "maxloc");
  for (const int outside : {-1, UNISONO_INT64_INDEXED + 1, INT_MAX}) {
    EXPECT_EQ(unisono_type_size(unisono_type(outside)), 0);
    EXPECT_EQ(unisono_type_name(unisono_type(outside)), nullptr);
  }
  EXPECT_EQ(unisono_op_name(unisono_op(UNISONO_MAXLOC + 1)), nullptr);
  EXPECT_EQ(unisono_comm_size(nullptr), -1);
  EXPECT_EQ(unisono_request_destroy(nullptr), UNISONO_OK);
}

// In a child, since it loads the CUDA driver, which later tests could not take across a fork.
TEST(Contracts, InfoGivesItsTextDespiteABadSetting) {
  Child child([] {
    const ScopedVariable timeout("UNISONO_TIMEOUT", "soon");
    const char* text = nullptr;
    EXPECT_THAT(error_of([&] { check(unisono_info(&text)); }),
                IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_TIMEOUT=\"soon\": expected")));
    EXPECT_THAT(text, HasSubstr(unisono_version()));
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(ThreadContracts, ScenarioHasTheStatedDefaults) {
  const auto text_of = [](int hosts, double latency, double rate) {
    const unisono_scenario scenario{sizeof scenario, "all_reduce", 64 * kKiB, 16, hosts, 0, latency, rate};
    const char* text = nullptr;
    check(unisono_plan(&scenario, &text));
    return std::string(text);
  };
  EXPECT_EQ(text_of(0, 0, 0), text_of(1, 0, 0));
  EXPECT_EQ(text_of(4, 0, 0), text_of(4, 25e-6, 10e9));
  EXPECT_NE(text_of(4, 0, 0), text_of(4, 50e-6, 10e9));
  EXPECT_NE(text_of(4, 0, 0), text_of(4, 25e-6, 20e9));
}

TEST(ThreadContracts, CountersCountWhatSucceededAndAnyThreadMayReadThem) {
  run_threads(2, [](Communicator& world) {
    const std::jthread reader([&](const std::stop_token& stop) {
      uint64_t latest = 0;
      eventually([&] {
        const uint64_t calls = world.counter(UNISONO_CALLS);
        EXPECT_GE(calls, std::exchange(latest, calls));
        EXPECT_EQ(unisono_comm_check(world.get()), UNISONO_OK);
        return stop.stop_requested();
      });
    });
    std::vector<int> data(100);
    std::vector<int> all(200);
    for (int i = 0; i < 200; ++i) {
      world.all_gather(data, all);
      world.rank() == 0 ? world.send(data, 1) : world.receive(data, 0);
      EXPECT_THAT(error_of([&] { world.fan_in(2); }), is_refusal("the root is 2"));
    }
    EXPECT_EQ(world.finished_calls(), 200);
    EXPECT_EQ(world.counter(UNISONO_CALLS), 400);
    EXPECT_EQ(world.counter(UNISONO_SHARED_MEMORY_BYTES), 200 * 800);
    EXPECT_EQ(world.counter(UNISONO_PLANNED_BYTES), 200 * 400);
    for (const int outside : {-1, UNISONO_DEVICE_TO_HOST_BYTES + 1})
      EXPECT_EQ(world.counter(unisono_counter(outside)), 0);

    const Communicator copy = world.duplicate();
    const Communicator part = world.split(world.rank() == 0 ? kNoColor : 0);
    const Communicator pair = world.subset(std::array{1, 0});
    EXPECT_EQ(world.finished_calls(), 202);
    EXPECT_EQ(copy.finished_calls() + copy.counter(UNISONO_CALLS) + pair.counter(UNISONO_CALLS), 0);
  });
}

TEST(ThreadContracts, MessagesNameTheCommunicator) {
  const auto message_of = [](Communicator comm) {
    comm.abort();
    return std::string(error_of([&] { comm.check(); }).what());
  };
  Communicator parent({.name = "rows"});
  EXPECT_THAT(message_of(parent.split(3)), HasSubstr("\"rows/"));
  EXPECT_THAT(message_of(parent.duplicate({.name = "twin"})), HasSubstr("\"twin\""));
  EXPECT_THAT(error_of([&] { std::ignore = parent.duplicate({.mixed_placement = true}); }),
              is_refusal("only a name and a timeout"));
  EXPECT_THAT(message_of(std::move(parent)), HasSubstr("\"rows\""));
}

TEST(ThreadContracts, SplitTakesTheExtremeColorsAndKeys) {
  run_threads(4, [](Communicator& world) {
    EXPECT_EQ(world.split(INT_MAX, std::array{INT_MAX, 0, INT_MIN, -1}[world.rank()]).rank(),
              (std::array{3, 2, 0, 1}[world.rank()]));
    EXPECT_FALSE(world.split(kNoColor));
    EXPECT_FALSE(world.subset({}));
    EXPECT_EQ(world.subset(std::array{world.rank()}).size(), 1);
  });
}

TEST(ThreadContracts, PreparedCallOutlivesItsOperatorFactorAndArrays) {
  run_threads(2, [](Communicator& world) {
    const std::vector<int> in{1, 2, 3};
    std::vector<int> out(1 + world.rank());
    Request request;
    {
      int factor = 10 + world.rank();
      unisono_op op{};
      check(unisono_op_create_scaled_sum(&factor, UNISONO_INT32, &op));
      std::vector<size_t> counts{1, 2};
      std::vector<size_t> offsets{2, 0};
      world.reduce_scatterv(in, {counts, offsets}, out, Op(op), {.persistent = true, .request = &request});
      check(unisono_op_destroy(op));
      std::ranges::fill(counts, 99);
      std::ranges::fill(offsets, 99);
    }
    const Operator successor = Operator::scaled_sum(-1);
    request.start();
    request.wait();
    EXPECT_EQ(out, world.rank() == 0 ? std::vector{63} : (std::vector{21, 42}));
  });
}

TEST(ThreadContracts, ReduceLocalRunsOnTheThreadThatStartsIt) {
  std::thread::id worker;
  const Operator op = Operator::of<int>([&](int left, int right) {
    worker = std::this_thread::get_id();
    return left - right;
  });
  const std::array left{5};
  std::array right{2};
  Request request;
  reduce_local(left, right, op, {.persistent = true, .request = &request});
  in_threads(1, [&](int /*thread*/) {
    request.start();
    EXPECT_EQ(worker, std::this_thread::get_id());
  });
  request.wait();
  EXPECT_EQ(right[0], 3);
}

TEST(ThreadContracts, CallGoesOnWhenItsHandleIsDestroyedAndCallsBackOnce) {
  std::array<std::vector<int>, 2> data{std::vector(kMiB, 1), std::vector(kMiB, 2)};
  Completions completions;
  std::vector<Communicator> ranks = local_ranks(2);
  unisono_request* handle = nullptr;
  const unisono_options options{
      .size = sizeof options, .request = &handle, .callback = Completions::note, .context = &completions};
  check(unisono_all_reduce(ranks[0].get(), data[0].data(), data[0].data(), kMiB, UNISONO_INT32, UNISONO_SUM, &options));
  check(unisono_request_destroy(handle));
  ranks[1].all_reduce(data[1], Op::sum);
  ASSERT_TRUE(completions.reach(1));
  for (Communicator& rank : ranks) rank.close();
  EXPECT_EQ(completions.count(), 1);
  EXPECT_EQ(completions.status(), UNISONO_OK);
  for (const std::vector<int>& sums : data) EXPECT_EQ(std::ranges::count(sums, 3), kMiB);
}

TEST(ThreadContracts, CompleteRequestRepeatsItsStatusToAnyThreadEvenWithoutItsCommunicator) {
  std::vector<Communicator> ranks = local_ranks(2);
  Request succeeded;
  Request failed;
  ranks[0].barrier({.request = &succeeded});
  in_threads(4, [&](int thread) { thread == 0 ? ranks[1].barrier() : succeeded.wait(); });
  ranks[0].barrier({.request = &failed});
  ranks[1].abort("no more");
  for (int round = 0; round < 2; ++round, ranks.clear()) {
    in_threads(3, [&](int /*thread*/) {
      const auto aborted = IsError(UNISONO_ABORTED, HasSubstr("no more"));
      EXPECT_THAT(error_of([&] { failed.wait(); }), aborted);
      int complete = 0;
      EXPECT_THAT(error_of([&] { check(unisono_request_test(failed.get(), &complete)); }), aborted);
      EXPECT_EQ(complete, 1);
      EXPECT_TRUE(succeeded.test());
      succeeded.wait();
    });
  }
}

// Each completion posts the next receive, as a server would.
struct ReceiveChain {
  static constexpr int kLength = 5000;
  Communicator& world;
  std::array<int, 1> data{};
  std::atomic<int> received = 0;

  void post() { world.receive(data, 1, 0, {.callback = take, .context = this}); }

  static void take(unisono_status status, void* context) {
    auto& chain = *static_cast<ReceiveChain*>(context);
    ASSERT_EQ(status, UNISONO_OK);
    EXPECT_EQ(chain.data[0], chain.received);
    if (++chain.received < kLength) chain.post();
  }
};

TEST(ThreadContracts, CallbackMayStartTheNextCall) {
  run_threads(2, [](Communicator& world) {
    if (world.rank() == 1) {
      for (int i = 0; i < ReceiveChain::kLength; ++i) world.send(std::array{i}, 0);
      return;
    }
    ReceiveChain chain{world};
    std::this_thread::sleep_for(20ms);
    chain.post();
    EXPECT_TRUE(eventually([&] { return chain.received == ReceiveChain::kLength; }));
    world.close();
  });
}

TEST(ThreadContracts, CancelForgetsOnlyTheInnermostGroupAndARefusalOnlyItself) {
  run_threads(2, [](Communicator& world) {
    std::array<std::array<int, 1>, 3> data{{{1}, {10}, {100}}};
    group([&] {
      world.all_reduce(data[0], Op::sum);
      for (int depth = 2; depth <= 100; ++depth) check(unisono_group_begin());
      world.all_reduce(data[1], Op::sum);
      EXPECT_EQ(unisono_group_depth(), 100);
      in_threads(1, [](int /*thread*/) { EXPECT_EQ(unisono_group_depth(), 0); });
      check(unisono_group_end(nullptr));
      check(unisono_group_cancel());
      world.all_reduce(data[2], Op::sum);
      for (int depth = 98; depth > 1; --depth) check(unisono_group_end(nullptr));
      if (world.rank() == 0) {
        EXPECT_THAT(error_of([&] { world.fan_out(2); }), is_refusal("the root is 2"));
        EXPECT_THAT(error_of([&] { std::ignore = world.duplicate(); }), is_refusal("part of a group"));
      }
      EXPECT_THAT(data, ElementsAre(ElementsAre(1), ElementsAre(10), ElementsAre(100)));
    });
    EXPECT_THAT(data, ElementsAre(ElementsAre(2), ElementsAre(10), ElementsAre(200)));
    EXPECT_EQ(unisono_group_cancel(), UNISONO_INVALID_ARGUMENT);
  });
}

TEST(Allocations, ArePageAlignedZeroedAndSharedWithAForkedChild) {
  const size_t page = getpagesize();
  for (const size_t bytes : {size_t{1}, page, page + 1, 2 * kMiB + 1}) {
    const std::shared_ptr<uint8_t> memory(Allocator<uint8_t>().allocate(bytes), unisono_free);
    const std::span data(memory.get(), bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(data.data()) % page, 0);
    EXPECT_EQ(std::ranges::count(data, 0), bytes);
    EXPECT_EQ(Child([&] { data.back() = 7; }).wait(), 0);
    EXPECT_EQ(data.back(), 7);
  }
}

UNISONO_ON_EVERY_TRANSPORT(Order);

TEST_P(Order, FansReturnOnlyOnceTheRanksThatTheyWaitForHaveCalled) {
  const Steps calls;
  const Steps root_calls;
  run(5, [&](Communicator& world) {
    for (int round = 1; round <= 5; ++round) {
      const int root = round % 5;
      if (world.rank() == (2 * round + 1) % 5) std::this_thread::sleep_for(10ms);
      calls.take();
      world.fan_in(root);
      if (world.rank() == root) {
        EXPECT_EQ(calls.taken(), 5 * round);
        std::this_thread::sleep_for(10ms);
        root_calls.take();
      }
      world.fan_out(root);
      EXPECT_EQ(root_calls.taken(), round);
    }
  });
}

TEST_P(Order, MessagesAndCollectivesOvertakeEachOther) {
  run(2, [](Communicator& world) {
    for (const size_t bytes : {size_t{1}, kMiB}) {
      std::vector<uint8_t> sums(bytes, 1);
      const std::vector<uint8_t> message = pattern(bytes, 3);
      Request request;
      if (world.rank() == 0) {
        world.all_reduce(sums, Op::sum, {.request = &request});
        world.send(message, 1, INT_MAX);
        world.send(message, 1, 0, {.request = &request});
        world.all_reduce(sums, Op::sum);
      } else {
        receive_pattern(world, bytes, 3, 0, INT_MAX);
        for (int i = 0; i < 2; ++i) world.all_reduce(sums, Op::sum);
        receive_pattern(world, bytes, 3, 0);
      }
      request.wait();
      EXPECT_EQ(std::ranges::count(sums, 4), bytes);
    }
  });
}

// Rank 0 stays out of the library, so only its progress thread can do the work.
TEST_P(Order, CallsOfAllKindsAdvanceWhileTheirRankComputes) {
  const Steps steps;
  run(3, [&](Communicator& world) {
    std::vector<CheckedCall> calls;
    calls.reserve(kKindCount);
    for (int kind = 0; kind < kKindCount; ++kind)
      calls.push_back(prepare_call(world, {.kind = Kind(kind), .count = 50000, .root = kind % 3}));
    const std::vector<uint8_t> message = pattern(4 * kMiB, 1);
    Completions completions;
    const unisono_options background{.size = sizeof background, .callback = Completions::note, .context = &completions};
    for (const CheckedCall& call : calls) check(call.make(world.rank() == 0 ? &background : nullptr));
    if (world.rank() == 0) world.send(message, 2, 0, completions.options());
    if (world.rank() == 2) receive_pattern(world, message.size(), 1, 0);
    steps.meet(3);
    EXPECT_TRUE(world.rank() != 0 || completions.reach(kKindCount + 1));
    world.close();
    for (const CheckedCall& call : calls) call.verify();
  });
}

void trade_from_many_threads(Communicator& world) {
  constexpr int kPairs = 6;
  constexpr int kEach = 30;
  std::array<std::atomic<int>, kPairs * kEach> seen{};
  in_threads(2 * kPairs, [&](int thread) {
    std::array<int, kPairs> latest{};
    for (int i = 0; i < kEach; ++i) {
      // One length for each tag, since any thread may get any of its messages.
      const int tag = i % 2;
      std::vector<int> data(tag == 0 ? 2 : kShort, thread * kEach + i);
      if (thread < kPairs) {
        world.send(data, 1 - world.rank(), tag);
        continue;
      }
      world.receive(data, 1 - world.rank(), tag);
      ASSERT_EQ(std::ranges::count(data, data[0]), data.size());
      ++seen.at(data[0]);
      if (tag == 0) {
        EXPECT_GE(data[0], std::exchange(latest.at(data[0] / kEach), data[0]));
      }
    }
  });
  for (const std::atomic<int>& times : seen) EXPECT_EQ(times, 1);
}

TEST_P(Order, ManyThreadsShareTagsAndEachMessageArrivesOnce) { run(2, trade_from_many_threads); }

TEST(ThreadOrder, ManyThreadsShareTagsAndEachMessageArrivesOnce) { run_threads(2, trade_from_many_threads); }

TEST(ThreadLimits, TooManyRanksAreRefusedAtOnce) {
  EXPECT_THAT(prompt_error_of([] { Communicator(create_id(), 0, 16385, {.timeout = kPatience}); }),
              is_refusal("16384"));
  EXPECT_THAT(prompt_error_of([] { local_ranks(1025); }), is_refusal("1024"));
}

TEST(Limits, HostTakes1024Ranks) {
  Child child([] {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    std::vector<Communicator> ranks = local_ranks(1024);
    std::vector<std::array<int, 1>> sums(1024, {1});
    group([&] {
      for (int rank = 0; rank < 1024; ++rank) ranks[rank].all_reduce(sums[rank], Op::sum);
    });
    EXPECT_THAT(sums, Each(ElementsAre(1024)));
    ranks[1023].send(pattern(kShort, 1), 0);
    receive_pattern(ranks[0], kShort, 1, 1023);
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(ThreadLimits, LastCallThatFitsInFlightCompletesAndOneMoreChangesNothing) {
  constexpr int kMost = 65536;
  std::vector<std::array<int, 1>> data(kMost + 1, {-1});
  Completions completions;
  std::vector<Communicator> ranks = local_ranks(2);
  const auto post = [&](int first, int end) {
    group(
        [&] {
          for (int i = first; i < end; ++i) ranks[0].receive(data[i], 1);
        },
        completions.options());
  };
  post(0, kMost - 1);
  EXPECT_THAT(error_of([&] { post(kMost - 1, kMost + 1); }), is_refusal("at most 65536 calls"));
  post(kMost - 1, kMost);
  EXPECT_THAT(error_of([&] { post(kMost, kMost + 1); }), is_refusal("at most 65536 calls"));
  for (int i = 0; i <= kMost; ++i) ranks[1].send(std::array{i}, 0);
  ASSERT_TRUE(completions.reach(2));
  ranks[0].receive(data[kMost], 1);
  for (int i = 0; i <= kMost; ++i) ASSERT_EQ(data[i][0], i);
}

TEST(ThreadLimits, CallsInFlightAreCountedForEachCommunicator) {
  constexpr int kEach = 40000;
  std::vector<Communicator> ranks = local_ranks(2);
  const std::array sent{7};
  std::vector<std::array<int, 1>> received(kEach);
  group([&] {
    for (std::array<int, 1>& data : received) {
      ranks[0].send(sent, 1);
      ranks[1].receive(data, 0);
    }
  });
  EXPECT_THAT(received, Each(sent));
}

// Every 16 MiB of the addresses show the same memory, so the test needs little.
std::shared_ptr<uint8_t> map_repeating(size_t bytes, const std::vector<uint8_t>& period) {
  std::shared_ptr<uint8_t> pages = map_pages(bytes + period.size());
  const int file = memfd_create("period", 0);
  EXPECT_EQ(write(file, period.data(), period.size()), period.size());
  for (size_t at = 0; at + period.size() <= bytes; at += period.size()) {
    EXPECT_NE(
        mmap(pages.get() + at, period.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0),
        MAP_FAILED);
  }
  close(file);
  return pages;
}

TEST(Limits, MessageMayBeLongerThan4GiB) {
  constexpr size_t kWhole = size_t{1} << 32;
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    run_processes(2, [&](Communicator& world) {
      const std::shared_ptr<uint8_t> pages = map_repeating(kWhole, pattern(16 * kMiB, world.rank()));
      const std::span data(pages.get(), kWhole + 5);
      if (world.rank() == 0) {
        std::ranges::fill(data.last(5), 9);
        return world.send(data, 1);
      }
      world.receive(data, 0);
      EXPECT_EQ(std::memcmp(data.data(), pattern(16 * kMiB, 0).data(), 16 * kMiB), 0);
      EXPECT_EQ(std::ranges::count(data.last(5), 9), 5);
    });
  }
}

}  // namespace
}  // namespace unisono::testing
