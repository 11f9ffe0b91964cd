#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <numeric>
#include <thread>

#include "support/networks.h"
#include "support/steps.h"

namespace unisono::testing {
namespace {

using ::testing::Each;
using SharedInts = std::vector<int, Allocator<int>>;

void expect_to_end(Communicator& world) {
  EXPECT_EQ(error_of([&] { world.barrier(); }).status(), UNISONO_RANK_LOST);
}

// Every rank has a block in every window, its own too. Blocks are sent in two puts, and then read back.
template <class Memory>
void expect_blocks_to_arrive(Communicator& world) {
  constexpr size_t kLongest = 70001;
  Memory memory(kLongest * world.size() + world.rank());
  Window window = world.window(memory);
  for (int round = 0; const size_t count : {size_t{0}, size_t{2}, size_t{5000}, kLongest}) {
    const auto block = [&, salt = ++round](int from, int to) {
      std::vector<int> values(count);
      std::iota(values.begin(), values.end(), (salt * 64 + from * 8 + to) << 20);
      return values;
    };
    for (int peer = 0; peer < world.size(); ++peer) {
      EXPECT_EQ(window.size(peer), kLongest * world.size() + peer);
      const std::vector<int> data = block(world.rank(), peer);
      window.put(std::span(data).first(count / 3), peer, kLongest * world.rank());
      window.put(std::span(data).subspan(count / 3), peer, kLongest * world.rank() + count / 3);
      window.signal(peer);
      std::vector<int> back(count);
      window.get(back, peer, kLongest * world.rank());
      EXPECT_TRUE(back == data);
    }
    for (int peer = 0; peer < world.size(); ++peer) {
      window.wait(peer);
      EXPECT_TRUE(std::ranges::equal(std::span(memory).subspan(kLongest * peer, count), block(peer, world.rank())));
    }
    world.barrier();
  }
  window.close();
}

void expect_blocks_to_arrive_in_any_memory(Communicator& world) {
  expect_blocks_to_arrive<std::vector<int>>(world);
  expect_blocks_to_arrive<SharedInts>(world);
  world.rank() % 2 == 0 ? expect_blocks_to_arrive<SharedInts>(world) : expect_blocks_to_arrive<std::vector<int>>(world);
}

UNISONO_ON_EVERY_TRANSPORT(Windows);

TEST_P(Windows, PutsArriveBeforeTheirSignalAndGetsSeeThem) { run(4, expect_blocks_to_arrive_in_any_memory); }

TEST(Window, WorksWhereTheKernelMayNotCopy) {
  const ScopedVariable off("UNISONO_KERNEL_COPY", "off");
  run_processes(3, expect_blocks_to_arrive_in_any_memory);
}

TEST(ThreadWindow, WorksAmongThreadsAndAlone) {
  for (const int ranks : {1, 3}) run_threads(ranks, expect_blocks_to_arrive_in_any_memory);
}

TEST_P(Windows, TheTargetMakesNoCall) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    std::vector<int> memory(world.rank() == 1 ? kMiB : 0, 3);
    Window window = world.window(memory);
    if (world.rank() == 1) {
      steps.await(1);
      EXPECT_EQ(std::ranges::count(memory, 4), kMiB);
      return;
    }
    std::this_thread::sleep_for(150ms);  // The target's progress thread has gone to sleep.
    std::vector<int> data(kMiB);
    window.get(data, 1);
    EXPECT_EQ(std::ranges::count(data, 3), kMiB);
    std::ranges::fill(data, 4);
    window.put(data, 1);
    window.get({}, 1);
    steps.take();
  });
}

TEST_P(Windows, SignalsAreCountedAndOutliveTheirSender) {
  constexpr int kSignals = 5000;  // Their commands exceed what a receiver holds unasked.
  const Steps steps;
  run(2, [&](Communicator& world) {
    std::vector<int> memory(1);
    Window window = world.window(memory);
    if (world.rank() == 0) {
      window.put(std::array{9}, 1);
      for (int count = 0; count < kSignals; ++count) window.signal(1);
      window.close();
      steps.take();
      return expect_to_end(world);
    }
    steps.await(1);
    for (int count = 0; count < kSignals; ++count) window.wait(0);
    EXPECT_EQ(memory[0], 9);
    window.signal(0);
    EXPECT_THAT(error_of([&] { window.wait(0); }),
                IsError(UNISONO_RANK_LOST, ContainsRegex("rank 0 .* destroyed its window.*window_wait")));
  });
}

TEST_P(Windows, NothingIsWrittenOnceTheTargetHasDestroyedItsWindow) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    SharedInts memory(20000);
    Window window = world.window(memory);
    if (world.rank() == 0) {
      window.wait(1);
      error_of([&] { window.close(); });  // It may hear of the other's failure already.
      std::ranges::fill(memory, 0);
      steps.await(1);
      EXPECT_THAT(memory, Each(0));
      return expect_to_end(world);
    }
    const std::vector<int> data(memory.size(), 1);
    const auto put_until_refused = [&] {
      window.signal(0);
      for (const auto start = std::chrono::steady_clock::now(); std::chrono::steady_clock::now() - start < kPatience;)
        window.put(data, 0);
    };
    EXPECT_THAT(error_of(put_until_refused), IsError(UNISONO_RANK_LOST, HasSubstr("destroyed its window")));
    steps.take();
  });
}

TEST_P(Windows, ManyThreadsShareOne) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 50;
  run(2, [](Communicator& world) {
    std::vector<int> memory(kThreads * kRounds);
    Window window = world.window(memory);
    const int peer = 1 - world.rank();
    in_threads(kThreads, [&](int thread) {
      for (int place = thread * kRounds; place < (thread + 1) * kRounds; ++place) {
        window.put(std::array{place}, peer, place);
        window.signal(peer);
        window.wait(peer);
      }
    });
    for (int place = 0; place < kThreads * kRounds; ++place) EXPECT_EQ(memory[place], place);
  });
}

TEST_P(Windows, AWaitNamesADeadPeer) {
  const Steps steps;
  start(
      2,
      [&](int rank, const auto& join) {
        Communicator world = join();
        std::vector<int> memory(1);
        Window window = world.window(memory);
        if (rank == 1) steps.await(1);
        if (rank == 1) raise(SIGKILL);
        steps.take();
        EXPECT_THAT(error_of([&] { window.wait(1); }), IsError(UNISONO_RANK_LOST, HasSubstr("rank 1 (")));
      },
      [](const std::vector<int>& statuses) { EXPECT_THAT(statuses, ::testing::ElementsAre(0, 128 + SIGKILL)); });
}

TEST_P(Windows, AWaitNamesALatePeerAndEndsTheCommunicator) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    std::vector<int> memory(1);
    Window window = world.window(memory);
    world.rank() == 0 ? steps.await(1) : steps.take();
    const auto is_late = IsError(UNISONO_TIMED_OUT, AllOf(HasSubstr("in window_wait()"), HasSubstr("rank 1: ")));
    EXPECT_THAT(error_of([&] { world.rank() == 0 ? window.wait(1, {.timeout = 300ms}) : world.barrier(); }), is_late);
    EXPECT_THAT(error_of([&] { window.signal(0); }), is_late);
  });
}

TEST(ThreadWindow, AbortingTheCommunicatorEndsAWait) {
  run_threads(2, [](Communicator& world) {
    std::vector<int> memory(1);
    Window window = world.window(memory);
    if (world.rank() == 1) {
      window.wait(0);
      world.abort("enough");
    } else {
      window.signal(1);
    }
    EXPECT_THAT(error_of([&] { window.wait(world.rank()); }), IsError(UNISONO_ABORTED, HasSubstr("enough")));
  });
}

TEST(Window, OutlivesItsCommunicatorAndMapsSharedMemory) {
  run_processes(2, [](Communicator& world) {
    SharedInts shared(4);
    std::vector<int> own(4);
    Window window = world.duplicate().window(world.rank() == 0 ? std::span<int>(shared).subspan(1) : own);
    if (world.rank() == 1) {
      ASSERT_EQ(window.map(0).size(), 3);
      window.map(0)[2] = 8;
      return window.signal(0);
    }
    EXPECT_TRUE(window.map(1).empty());
    window.wait(1);
    EXPECT_EQ(shared[3], 8);
  });
}

TEST_P(Windows, BadArgumentsDoNothing) {
  run(2, [](Communicator& world) {
    std::vector<int> memory(4 + world.rank());
    std::vector<float> floats(1);
    const auto refused = [](const char* message) { return IsError(UNISONO_INVALID_ARGUMENT, HasSubstr(message)); };
    EXPECT_THAT(error_of([&] { world.rank() == 0 ? void(world.window(memory)) : void(world.window(floats)); }),
                refused("of int32 on rank 0, but of float32 on rank 1"));
    int* const nowhere = world.rank() == 1 ? nullptr : memory.data();
    EXPECT_THAT(error_of([&] { std::ignore = world.window(std::span(nowhere, 1)); }),
                refused("on rank 1, the window is null"));

    Window window = world.window(memory);
    const int peer = 1 - world.rank();
    std::array two{1, 1};
    for (const size_t offset : {window.size(peer) - 1, window.size(peer) + 1, SIZE_MAX}) {
      EXPECT_THAT(error_of([&] { window.put(two, peer, offset); }), refused("outside the window of rank"));
      EXPECT_THAT(error_of([&] { window.get(two, peer, offset); }), refused("outside the window of rank"));
    }
    EXPECT_THAT(error_of([&] { window.put(two, 2); }), refused("the peer is 2"));
    EXPECT_THAT(error_of([&] { window.wait(-1); }), refused("the peer is -1"));
    EXPECT_EQ(unisono_window_put(window.handle(), floats.data(), 1, UNISONO_FLOAT32, peer, 0, nullptr),
              UNISONO_INVALID_ARGUMENT);
    EXPECT_THAT(error_of([&] { window.signal(peer, {.stream = &two}); }), refused("has not started CUDA"));
    window.put(two, peer, window.size(peer) - 2);
    window.signal(peer);
    window.wait(peer);
    EXPECT_EQ(std::accumulate(memory.begin(), memory.end(), 0), 2);
  });
}

TEST(Window, AForkedChildIsRefusedAndDoesNoHarm) {
  run_processes(2, [](Communicator& world) {
    SharedInts memory(1);
    Window window = world.window(memory);
    const int peer = 1 - world.rank();
    expect_success(in_processes(1, [&](int /*index*/) {
      EXPECT_THAT(error_of([&] { window.put(memory, peer); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("forked")));
      window.close();
    }));
    window.put(std::array{1}, peer);
    window.signal(peer);
    window.wait(peer);
    EXPECT_EQ(memory[0], 1);
  });
}

}  // namespace
}  // namespace unisono::testing
