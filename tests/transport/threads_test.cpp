// The network transports with threads as ranks. Nothing here forks, so both sanitizer builds can run it.

#include <numeric>

#include "support/conformance.h"

namespace unisono::testing {
namespace {

class ThreadTransport : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "ucx" && HAS_UCX == 0) GTEST_SKIP() << "this build has no UCX";
  }

 private:
  ScopedVariable transports_{"UNISONO_TRANSPORTS", GetParam()};
  ScopedVariable interface_{"UNISONO_INTERFACE", "lo"};
  // Left alone, UCX would copy between the threads of a process by itself, and use no socket.
  ScopedVariable ucx_transports_{"UCX_TLS", "tcp"};
  ScopedVariable ucx_devices_{"UCX_NET_DEVICES", "lo"};
};

INSTANTIATE_TEST_SUITE_P(, ThreadTransport, ::testing::Values("tcp", "ucx"),
                         [](const auto& test) { return test.param; });

std::vector<int> numbers_from(int first, size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void expect_ring_step_arrives(Communicator& world, size_t count, int tag) {
  const int before = (world.rank() + world.size() - 1) % world.size();
  const std::vector<int> sent = numbers_from(world.rank() * 1000 + tag, count);
  std::vector<int> received(count, -1);
  Request receive;
  world.receive(received, before, tag, {.request = &receive});
  world.send(sent, (world.rank() + 1) % world.size(), tag);
  receive.wait();
  EXPECT_TRUE(received == numbers_from(before * 1000 + tag, count)) << count << " elements with tag " << tag;
}

TEST_P(ThreadTransport, RandomCallsGiveTheReferenceBits) {
  for (const int ranks : {2, 5}) {
    run_threads(ranks, [](Communicator& world) {
      expect_random_calls_conform(world, 3 * kKindCount, kMiB);
      EXPECT_EQ(world.counter(UNISONO_SHARED_MEMORY_BYTES), 0);
    });
  }
}

TEST_P(ThreadTransport, ShortAndLongMessagesArrive) {
  run_threads(3, [](Communicator& world) {
    for (const size_t count : {0, 1, 4096, 4097, 700001, 3}) expect_ring_step_arrives(world, count, 0);
  });
}

TEST_P(ThreadTransport, ThreadsSendAndReceiveOnOneCommunicatorAtOnce) {
  run_threads(2, [](Communicator& world) {
    in_threads(3, [&](int tag) {
      for (int step = 0; step < 20; ++step) expect_ring_step_arrives(world, step % 5 == tag ? 100000 : 10, tag);
    });
  });
}

TEST_P(ThreadTransport, EachThreadDrivesACommunicatorOfItsOwn) {
  run_threads(3, [](Communicator& world) {
    std::array parts{world.duplicate(), world.duplicate(), world.split(world.rank() % 2)};
    in_threads(int(parts.size()), [&](int index) {
      expect_random_calls_conform(parts[index], kKindCount, 256 * kKiB, index);
      expect_ring_step_arrives(parts[index], 50000, 0);
      parts[index].close();
    });
    EXPECT_EQ(world.all_reduce(1, Op::sum), 3);
  });
}

TEST_P(ThreadTransport, AbortEndsCallsInFlightAndSparesTheParent) {
  run_threads(3, [](Communicator& world) {
    std::vector<int> message(kMiB);
    std::vector<int> sums(kMiB);
    Communicator doomed = world.duplicate();
    Request send;
    Request reduction;
    // Rank 2 takes part in neither, so both are still in flight at the abort.
    if (world.rank() != 2) {
      doomed.send(message, 2, 0, {.request = &send});
      doomed.all_reduce(sums, Op::sum, {.request = &reduction});
    }
    world.barrier();
    if (world.rank() == 2) {
      doomed.abort("enough");
    } else {
      EXPECT_THAT(error_of([&] { reduction.wait(); }), IsError(UNISONO_ABORTED, HasSubstr("enough")));
      EXPECT_THAT(error_of([&] { send.wait(); }), IsError(UNISONO_ABORTED, HasSubstr("enough")));
    }
    EXPECT_EQ(world.all_reduce(1, Op::sum), 3);
  });
}

}  // namespace
}  // namespace unisono::testing
