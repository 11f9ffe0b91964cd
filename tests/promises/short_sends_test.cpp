// A send of up to 16 KiB does not wait for its receive while less than 64 KiB to that peer is unreceived.

#include "promises/common.h"

namespace unisono::testing {
namespace {

using Burst = std::vector<size_t>;  // The bytes of each message.

void send_burst(Communicator& world, const Burst& burst, int peer, uint64_t seed = 0, int tag = 0) {
  for (const size_t bytes : burst) world.send(pattern(bytes, seed++), peer, tag);
}

void receive_burst(Communicator& world, const Burst& burst, int peer, uint64_t seed = 0, int tag = 0) {
  for (const size_t bytes : burst) receive_pattern(world, bytes, seed++, peer, tag);
}

// Both ranks send before either receives, so a send that waits is a deadlock.
void exchange_bursts(Communicator& world, const Burst& burst, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    send_burst(world, burst, 1 - world.rank(), round);
    receive_burst(world, burst, 1 - world.rank(), round);
    world.barrier();
  }
}

void ring_step(Communicator& world, const Burst& burst) {
  const int previous = (world.rank() + world.size() - 1) % world.size();
  send_burst(world, burst, (world.rank() + 1) % world.size(), world.rank());
  receive_burst(world, burst, previous, previous);
  world.barrier();
}

Burst full_window() { return Burst(kWindow / kShort, kShort); }

UNISONO_ON_EVERY_TRANSPORT(ShortSends);

TEST_P(ShortSends, RepeatedBurstsNeverWait) {
  run(2, [](Communicator& world) {
    for (const Burst& burst : {Burst(3, kShort), Burst(600, 4), full_window(), Burst(13, 5000)})
      exchange_bursts(world, burst, 25);
  });
}

TEST_P(ShortSends, LongestOneFitsWhileOneByteOfTheWindowIsLeft) {
  run(2, [](Communicator& world) { exchange_bursts(world, {kShort, kShort, kShort, kShort - 1, kShort}, 5); });
}

TEST_P(ShortSends, WindowHoldsAsManyEmptyOrOneByteMessagesAsItHasBytes) {
  run(2, [](Communicator& world) {
    for (const size_t bytes : {0, 1}) exchange_bursts(world, Burst(kWindow, bytes), 1);
  });
}

TEST_P(ShortSends, RingOf33RanksNeverWaits) {
  run(33, [](Communicator& world) {
    for (const Burst& burst : {Burst{kShort}, full_window()}) ring_step(world, burst);
  });
}

TEST(ShortSendsAtScale, RingOf130RanksNeverWaits) {
  run_processes(130, [](Communicator& world) { ring_step(world, full_window()); });
}

TEST_P(ShortSends, EachPeerAndTheRankItselfHaveAWindowOfTheirOwn) {
  run(6, [](Communicator& world) {
    for (int peer = 0; peer < 6; ++peer) send_burst(world, full_window(), peer, 10 * world.rank() + peer);
    for (int peer = 0; peer < 6; ++peer) receive_burst(world, full_window(), peer, 10 * peer + world.rank());
  });
}

// The first round also has to make the connection.
TEST_P(ShortSends, ReceiverNeedNotBeInTheLibrary) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    int round = 0;
    for (const Burst& burst : {full_window(), Burst(1, 1), full_window(), Burst(4096, 16), full_window()}) {
      if (world.rank() == 0) send_burst(world, burst, 1, round);
      steps.meet(4 * round + 2);
      if (world.rank() == 1) receive_burst(world, burst, 0, round);
      steps.meet(4 * round + 4);
      ++round;
    }
  });
}

TEST_P(ShortSends, OldMessagesThatStayUnreceivedTakeOnlyTheirOwnRoom) {
  const Steps steps;
  run(2, [&](Communicator& world) {
    const Burst old(3, kShort);
    if (world.rank() == 0) send_burst(world, old, 1, 0, 1);
    for (int round = 0; round < 30; ++round) {
      if (world.rank() == 0) world.send(pattern(kShort, round), 1);
      steps.meet(4 * round + 2);
      if (world.rank() == 1) receive_pattern(world, kShort, round, 0);
      steps.meet(4 * round + 4);
    }
    if (world.rank() == 1) receive_burst(world, old, 0, 0, 1);
  });
}

TEST_P(ShortSends, ReceiverMayBeStopped) {
  for (const Burst& burst : {full_window(), Burst(kWindow / 4, 4)}) {
    const Steps steps;
    const Processes processes;
    run(2, [&](Communicator& world) {
      processes.enrol(world.rank());
      if (world.rank() == 1) {
        steps.await(1);
        return receive_burst(world, burst, 0);
      }
      processes.stop(1);
      const Error error = error_of([&] { send_burst(world, burst, 1); });
      processes.signal(1, SIGCONT);
      steps.take();
      EXPECT_EQ(error.status(), UNISONO_OK) << error.what();
    });
  }
}

TEST_P(ShortSends, DataOutlivesASenderThatExitsWhileTheReceiverIsOutsideTheLibrary) {
  for (const Burst& burst : {Burst{4}, full_window(), Burst(kWindow / 4, 4)}) {
    const Processes processes;
    run(2, [&](Communicator& world) {
      processes.enrol(world.rank());
      if (world.rank() == 0) {
        send_burst(world, burst, 1);
        return world.close();
      }
      ASSERT_TRUE(processes.exits(0));
      receive_burst(world, burst, 0);
    });
  }
}

TEST_P(ShortSends, LongerMessagesAndFloodsArriveInOrder) {
  run(2, [](Communicator& world) {
    Burst flood;
    for (size_t i = 0; i < 600; ++i)
      flood.push_back(std::array{kShort, kShort + 1, size_t{0}, kShort - 1, i, kShort}[i % 6]);
    flood.insert(flood.end(), 100, kShort);
    if (world.rank() == 0) return send_burst(world, flood, 1);
    std::this_thread::sleep_for(50ms);
    receive_burst(world, flood, 0);
  });
}

TEST_P(ShortSends, SenderBeyondTheWindowHearsOfTheReceiversDeath) {
  start(
      2,
      [](int rank, const auto& join) {
        Communicator world = join();
        if (rank == 1) {
          receive_pattern(world, kShort, 0, 0);
          std::this_thread::sleep_for(100ms);
          raise(SIGKILL);
        }
        EXPECT_THAT(prompt_error_of([&] { send_burst(world, Burst(100000, kShort), 1); }),
                    IsError(UNISONO_RANK_LOST, HasSubstr("rank 1")));
      },
      all_succeed_but(1));
}

TEST(ThreadShortSends, ThreadsOfARankShareItsWindow) {
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    run_threads(2, [](Communicator& world) {
      const Burst quarter(4, kShort / 4);
      for (int round = 0; round < 20 && !::testing::Test::HasFailure(); ++round) {
        in_threads(4, [&](int tag) { send_burst(world, quarter, 1 - world.rank(), round + tag, tag); });
        in_threads(4, [&](int tag) { receive_burst(world, quarter, 1 - world.rank(), round + tag, tag); });
        world.barrier();
      }
    });
  }
}

TEST(ThreadShortSends, OneThreadSendsAndThenReceivesForAllRanks) {
  std::vector<Communicator> ranks = local_ranks(40);
  for (int rank = 0; rank < 40; ++rank) send_burst(ranks[rank], full_window(), (rank + 1) % 40, rank);
  for (int rank = 0; rank < 40; ++rank)
    EXPECT_NO_THROW(receive_burst(ranks[(rank + 1) % 40], full_window(), rank, rank));
}

}  // namespace
}  // namespace unisono::testing
