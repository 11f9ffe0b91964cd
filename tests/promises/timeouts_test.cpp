// Which time counts towards a timeout. Lower bounds hold on any machine; upper bounds are generous.

#include <limits>

#include "promises/common.h"

namespace unisono::testing {
namespace {

// For calls that are meant to time out, and for those that must not although they last longer.
constexpr Seconds kBrief = 400ms;
constexpr Seconds kRoomy = 2s;

class Quietly {
  ScopedVariable quiet_{"UNISONO_LOG", "off"};
};

Error error_after(Seconds least, const std::function<void()>& action) {
  const Stopwatch watch;
  Error error = prompt_error_of(action);
  EXPECT_GE(watch.seconds(), 0.9 * least.count()) << error.what();
  return error;
}

auto is_timeout(const char* call) { return IsError(UNISONO_TIMED_OUT, HasSubstr(call)); }

// Messages with tag 1 and collectives, until the communicator fails or for longer than "at once".
void chatter(Communicator& world) {
  const Stopwatch watch;
  std::array more{1};
  for (int round = 0; round < 100000 && more[0] != 0; ++round) {
    more[0] = int{watch.within(kAtOnce + 1s)};
    world.rank() == 0 ? world.send(more, 1, 1) : world.receive(more, 0, 1);
    world.rank() == 1 ? world.send(more, 0, 1) : world.receive(more, 1, 1);
    world.barrier();
    std::this_thread::sleep_for(1ms);
  }
}

UNISONO_ON_EVERY_TRANSPORT(Timeouts);

TEST_P(Timeouts, MessageWithoutAPartnerTimesOutWhileOthersFlow) {
  const Quietly quietly;
  for (const bool sends : {false, true}) {
    run(2, [&](Communicator& world) {
      const std::shared_ptr<uint8_t> pages = map_pages(64 * kMiB);
      const std::span data(pages.get(), 64 * kMiB);
      const auto timed_out = is_timeout("with tag 7");
      in_threads(2 - world.rank(), [&](int thread) {
        if (thread == 0) {
          EXPECT_THAT(error_of([&] { chatter(world); }), timed_out);
          return;
        }
        const Options brief{.timeout = kBrief};
        EXPECT_THAT(
            error_after(kBrief, [&] { sends ? world.send(data, 1, 7, brief) : world.receive(data, 1, 7, brief); }),
            timed_out);
      });
    });
  }
}

TEST(ThreadTimeouts, OwnTimeoutRunsThoughNobodyWaitsAndOthersFlow) {
  const Quietly quietly;
  run_threads(2, [](Communicator& world) {
    std::array<int, 1> data{};
    Request request;
    if (world.rank() == 0) world.receive(data, 1, 7, {.timeout = kBrief, .request = &request});
    EXPECT_THAT(prompt_error_of([&] { chatter(world); }), is_timeout("with tag 7"));
  });
}

TEST(ThreadTimeouts, MessagesThatNobodyWaitsForOutlastTheTimeoutWhileCollectivesGoOn) {
  run_threads(2, [](Communicator& world) {
    std::vector<uint8_t> incoming(100);
    const std::vector<uint8_t> outgoing = pattern(kMiB, 2);
    Completions completions;
    world.barrier();
    Communicator hasty = world.duplicate({.timeout = kRoomy});
    Request receive;
    Request send;
    if (world.rank() == 0) {
      hasty.receive(incoming, 1, 0, {.request = &receive});
      hasty.send(outgoing, 1, 0, completions.options(&send));
    }
    const Stopwatch watch;
    std::array more{1};
    for (int round = 0; round < 1000 && more[0] != 0; ++round) {
      std::this_thread::sleep_for(20ms);
      more[0] = int{watch.within(kRoomy + 300ms)};
      hasty.all_reduce(more, Op::max, {.timeout = kPatience});
    }
    if (world.rank() == 1) {
      hasty.send(pattern(100, 1), 0);
      return receive_pattern(hasty, kMiB, 2, 0);
    }
    receive.wait();
    send.wait();
    EXPECT_EQ(incoming, pattern(100, 1));
  });
}

// The timeout has to serve for making the communicators too, so it cannot be brief. The cases run side by side.
TEST(ThreadTimeouts, ClockOfAPostedReceiveStartsAtItsFirstWaitOrPoll) {
  const Quietly quietly;
  in_threads(2, [](int polls) {
    std::vector<Communicator> ranks = local_ranks(2, kRoomy);
    std::array<int, 1> data{};
    Request request;
    ranks[0].receive(data, 1, 7, {.request = &request});
    std::this_thread::sleep_for(kRoomy + 300ms);
    ranks[0].check();
    EXPECT_THAT(
        error_after(kRoomy, [&] { polls == 0 ? request.wait() : void(eventually([&] { return request.test(); })); }),
        is_timeout("with tag 7"));
  });
}

TEST(ThreadTimeouts, ReceiveThatOnlyACallbackCanReportTimesOutByItself) {
  const Quietly quietly;
  std::array<int, 1> data{};
  Completions completions;
  std::vector<Communicator> ranks = local_ranks(2, kRoomy);
  ranks[0].receive(data, 1, 7, completions.options());
  EXPECT_TRUE(completions.reach(1, kAtOnce));
  EXPECT_EQ(completions.status(), UNISONO_TIMED_OUT);
}

TEST(ThreadTimeouts, EarlierMatchesAndOtherCallsOfTheGroupAreProgress) {
  const Quietly quietly;
  constexpr int kMessages = 12;
  in_threads(2, [](int grouped) {
    run_threads(2, [&](Communicator& world) {
      std::array<std::array<int, 1>, kMessages> data{};
      std::array<Request, kMessages> requests;
      const auto receive_all = [&] {
        for (int i = 0; i < kMessages; ++i)
          world.receive(data[i], 1, grouped * i, {.timeout = kRoomy, .request = grouped != 0 ? nullptr : &requests[i]});
      };
      if (world.rank() == 1) {
        for (int i = 0; i < kMessages; ++i) {
          std::this_thread::sleep_for(kRoomy / 10);
          world.send(std::array{i}, 0, grouped * i);
        }
        return;
      }
      grouped != 0 ? group(receive_all) : receive_all();
      for (int i = kMessages - 1; i >= 0; --i) {
        requests[i].wait();
        EXPECT_EQ(data[i][0], i);
      }
    });
  });
}

TEST(SlowLink, TransfersThatLastLongerThanTheirTimeoutSucceed) {
  const Quietly quietly;
  Hosts::run(2, false, [](const Hosts& hosts) {
    // Small socket buffers, since the time that they take to drain is progress that the sender cannot see.
    hosts.configure(0,
                    "tc qdisc add dev eth0 root tbf rate 40mbit burst 64k latency 20ms\n"
                    "echo 4096 65536 262144 >/proc/sys/net/ipv4/tcp_wmem");
    hosts.run_ranks({0, 1}, [](Communicator& world) {
      const std::vector<uint8_t> expected = pattern(14 * kMiB, 1);
      std::vector<uint8_t> data = world.rank() == 0 ? expected : std::vector<uint8_t>(expected.size());
      const Stopwatch watch;
      world.barrier();
      world.rank() == 0 ? world.send(data, 1, 0, {.timeout = kRoomy}) : world.receive(data, 0, 0, {.timeout = kRoomy});
      EXPECT_GT(watch.seconds(), kRoomy.count());
      EXPECT_TRUE(data == expected);
    });
  });
}

TEST(ThreadTimeouts, CallOverridesCommunicatorWhichOverridesTheVariable) {
  const Quietly quietly;
  const ScopedVariable variable("UNISONO_TIMEOUT", "200ms");
  std::array<int, 1> data{};
  const auto expect_timeout = [&](Communicator world, Seconds given, Seconds expected) {
    EXPECT_THAT(error_after(expected, [&] { world.receive(data, 0, 0, {.timeout = given}); }), is_timeout("receive"));
  };
  constexpr Seconds kNever(std::numeric_limits<double>::infinity());
  expect_timeout(Communicator(), {}, 200ms);
  expect_timeout(Communicator({.timeout = kBrief}).duplicate(), {}, kBrief);
  expect_timeout(Communicator({.timeout = kPatience}).duplicate({.timeout = kBrief}), {}, kBrief);
  expect_timeout(Communicator({.timeout = kNever}), kBrief, kBrief);
  expect_timeout(Communicator(), kBrief, kBrief);
}

TEST(Warning, IsPrintedOnceAndNothingGoesToStandardOutput) {
  const ScopedVariable talkative("UNISONO_LOG", "info");
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const Error error = error_of([] { local_ranks(2)[0].barrier({.timeout = kRoomy}); });
  const std::string errors = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "");
  EXPECT_THAT(error, is_timeout("barrier"));
  EXPECT_THAT(errors, HasSubstr("has waited"));
  EXPECT_EQ(errors.find("has waited"), errors.rfind("has waited")) << errors;
}

// Stops all ranks, as a batch system does, while rank 0 waits for rank 1. Rank 1 comes a moment after they continue.
class Suspension {
 public:
  explicit Suspension(int ranks)
      : ranks_(ranks), scheduler_([this] {
          steps_.await(ranks_);
          std::this_thread::sleep_for(100ms);
          for (int rank = 0; rank < ranks_; ++rank) processes_.stop(rank);
          std::this_thread::sleep_for(kRoomy + 200ms);
          for (int rank = 0; rank < ranks_; ++rank) processes_.signal(rank, SIGCONT);
          std::this_thread::sleep_for(100ms);
          steps_.take();
        }) {}
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;
  ~Suspension() { EXPECT_TRUE(::testing::Test::IsSkipped() || scheduler_.wait() == 0); }

  void enter(int rank) const {
    processes_.enrol(rank);
    steps_.meet(rank == 1 ? ranks_ + 1 : ranks_);
  }

 private:
  int ranks_;
  Steps steps_;
  Processes processes_;
  Child scheduler_;
};

TEST_P(Timeouts, TimeDuringWhichTheJobIsStoppedDoesNotCount) {
  const Quietly quietly;
  const Suspension suspension(3);
  run(3, [&](Communicator& world) {
    std::array comms{world.duplicate(), world.duplicate(), world.duplicate(), world.duplicate()};
    suspension.enter(world.rank());
    in_threads(4, [&](int which) {
      Communicator& comm = comms[which];
      std::array data{world.rank()};
      if (which == 0) comm.all_reduce(data, Op::sum, {.timeout = kRoomy});
      if (which == 1) data[0] = comm.split(0, 0, {.timeout = kRoomy}).size();
      if (which == 2) data[0] = comm.shrink(kRoomy).communicator.size();
      if (which == 3) {
        for (const int peer : {0, 2}) {
          if (world.rank() == 1) comm.send(std::array{3}, peer);
        }
        if (world.rank() == 1) return;
        comm.receive(data, 1, 0, {.timeout = kRoomy});
      }
      EXPECT_EQ(data[0], 3) << which;
    });
  });
}

// A store for several processes.
class StoreInMemory {
 public:
  Store store() {
    return {[this](const std::string& key, const std::string& value) {
              Entry& entry = entries_.at(used_++);
              key.copy(entry.key.data(), entry.key.size() - 1);
              entry.size = value.copy(entry.value.data(), entry.value.size());
            },
            [this](const std::string& key) {
              for (const Entry& entry : entries_) {
                if (entry.size != 0 && key == entry.key.data()) return std::string(entry.value.data(), entry.size);
              }
              return std::string();
            }};
  }

 private:
  struct Entry {
    std::atomic<size_t> size;
    std::array<char, 128> key{};
    std::array<char, 16 * kKiB> value{};
  };
  std::atomic<int> used_;
  std::array<Entry, 128> entries_;
};

TEST(StoppedSetUp, GoesOnHoweverTheRanksMeet) {
  const Quietly quietly;
  const Id id = create_id();
  const std::string socket = unused_socket();
  const std::shared_ptr<StoreInMemory> memory = across_processes<StoreInMemory>();
  const Suspension suspension(3);
  expect_success(in_processes(3, [&](int rank) {
    start_by_hand(socket, rank, 3);
    suspension.enter(rank);
    in_threads(3, [&](int way) {
      const CommunicatorOptions options{.timeout = kRoomy};
      Communicator world = Communicator::adopt(nullptr);
      if (way == 0) world = Communicator(id, rank, 3, options);
      if (way == 1) world = Communicator(options);
      if (way == 2) world = Communicator(memory->store(), rank, 3, options);
      EXPECT_EQ(world.all_reduce(1, Op::sum), 3);
    });
  }));
}

}  // namespace
}  // namespace unisono::testing
