// What communicators cost their process, and that they do not get in each other's way.

#include <sys/resource.h>

#include <filesystem>

#include "promises/common.h"

namespace unisono::testing {
namespace {

struct Holdings {
  size_t threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  size_t descriptors = open_descriptors();
  size_t shared_mappings = count_shared_mappings();
  size_t resident = resident_bytes();

  static size_t count_shared_mappings() {
    size_t count = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) count += size_t{line.at(line.find(' ') + 4) == 's'};
    return count;
  }
};

void expect_back_to(const Holdings& before) {
  // A thread that has been joined is listed for a moment longer.
  eventually([&] { return Holdings().threads == before.threads; }, kAtOnce);
  const Holdings after;
  EXPECT_EQ(after.threads, before.threads);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(after.shared_mappings, before.shared_mappings);
}

void expect_idle() {
  const auto used = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return double(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           1e-6 * double(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
  };
  // The work of the last calls may reach into the first periods.
  double share_of_a_core = 1;
  for (int period = 0; period < 5 && share_of_a_core >= 0.05; ++period) {
    const Stopwatch watch;
    const double before = used();
    std::this_thread::sleep_for(400ms);
    share_of_a_core = (used() - before) / watch.seconds();
  }
  EXPECT_LT(share_of_a_core, 0.05);
}

void make_short_calls(Communicator& comm, int value) {
  EXPECT_EQ(comm.all_reduce(value, Op::sum), 2 * value);
  EXPECT_EQ(comm.broadcast(value + comm.rank(), 1), value + 1);
  std::array received{-1};
  Request request;
  comm.receive(received, 1 - comm.rank(), 0, {.request = &request});
  comm.send(std::array{value}, 1 - comm.rank());
  request.wait();
  EXPECT_EQ(received[0], value);
}

class ManyCommunicators : public ::testing::TestWithParam<const char*> {
 protected:
  // Two processes, which must hold nothing of the library's once `body` and its communicators are gone.
  static void run_pair(const std::function<void(Communicator& world, const Holdings& before)>& body) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", GetParam());
    const Id id = create_id();
    expect_success(in_processes(2, [&](int rank) {
      const Holdings before;
      Communicator world(id, rank, 2, {.timeout = kPatience});
      body(world, before);
      world.close();
      expect_back_to(before);
    }));
  }

  static void expect_cheap(int count, const std::function<Communicator(Communicator& world)>& make) {
    run_pair([&](Communicator& world, const Holdings& before) {
      make_short_calls(world, 0);
      const Holdings with_one;
      std::vector<Communicator> comms;
      for (int i = 0; i < count; ++i) {
        make_short_calls(comms.emplace_back(make(world)), i);
        // Threads for each would swamp the machine, so that fault is caught early.
        if (i != 20) continue;
        ASSERT_LE(world.all_reduce(Holdings().threads - before.threads, Op::max), 10);
      }
      expect_idle();
      const Holdings with_all;
      EXPECT_LE(with_all.threads, before.threads + 3);
      EXPECT_LE(with_all.descriptors, with_one.descriptors + 8);
      EXPECT_LE(with_all.resident, with_one.resident + count * 64 * kKiB);
      for (int i = 0; i < count; i += 37) make_short_calls(comms[i], i);
      world.barrier();
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, ManyCommunicators, ::testing::ValuesIn(kShmAndTcp),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(ManyCommunicators, ThousandDuplicatesCostAlmostNothing) {
  expect_cheap(1000, [](Communicator& world) { return world.duplicate(); });
}

TEST_P(ManyCommunicators, ThousandSplitsCostAlmostNothing) {
  expect_cheap(1000, [](Communicator& world) { return world.split(0, -world.rank()); });
}

TEST_P(ManyCommunicators, HundredsThatWereCreatedSeparatelyCostAlmostNothing) {
  expect_cheap(300, [](Communicator& world) {
    Id id = create_id();
    world.broadcast(id.bytes, 0);
    return Communicator(id, world.rank(), 2, {.timeout = kPatience});
  });
}

TEST_P(ManyCommunicators, PostedReceivesCostNoTimeWhileIdle) {
  const Steps steps;
  run_pair([&](Communicator& world, const Holdings& /*before*/) {
    constexpr int kReceives = 60000;
    if (world.rank() == 1) {
      steps.await(1);
      for (int i = 0; i < kReceives; ++i) world.send(std::array{i}, 0, i % 1000);
      return;
    }
    std::vector<std::array<int, 1>> data(kReceives, {-1});
    std::vector<Request> requests(kReceives);
    for (int i = 0; i < kReceives; ++i) world.receive(data[i], 1, i % 1000, {.request = &requests[i]});
    expect_idle();
    steps.take();
    for (int i = 0; i < kReceives; ++i) {
      requests[i].wait();
      ASSERT_EQ(data[i][0], i);
    }
  });
}

TEST_P(ManyCommunicators, ThoseThatComeAndGoOrFailLeaveNothingBehind) {
  run_pair([](Communicator& world, const Holdings& /*before*/) {
    const auto churn = [&](int rounds) {
      for (int round = 0; round < rounds; ++round) {
        Communicator copy = world.duplicate();
        make_short_calls(copy, round);
        // Nobody receives this.
        copy.send(pattern(kShort, round), 1 - world.rank(), 1);
        world.barrier();
        if (round % 2 == 0) copy.abort();
      }
      return Holdings();
    };
    const Holdings early = churn(50);
    const Holdings late = churn(200);
    EXPECT_LE(late.descriptors, early.descriptors + 8);
    EXPECT_LE(late.shared_mappings, early.shared_mappings + 8);
    EXPECT_LT(late.resident, early.resident + 2 * kMiB);
    world.barrier();
  });
}

TEST_P(ManyCommunicators, OneProcessServesTwoJobsWithDifferentSecrets) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", GetParam());
  const std::array sockets{unused_socket(), unused_socket()};
  const auto join = [&](int job, int rank, int secret) {
    start_by_hand(sockets[job], rank, 2);
    set_variable("UNISONO_TOKEN", "secret " + std::to_string(secret));
    return Communicator({.timeout = kPatience});
  };
  expect_success(in_processes(3, [&](int process) {
    if (process == 1) {
      EXPECT_THAT(error_of([&] { join(1, 1, 0); }), IsError(UNISONO_INVALID_SETTING, HasSubstr("cannot join the job")));
    }
    if (process < 2) {
      Communicator world = join(process, 1, process);
      for (int round = 0; round <= process; ++round) expect_working(world, process + round);
      return;
    }
    std::array jobs{join(0, 0, 0), join(1, 0, 1)};
    in_threads(2, [&](int job) { expect_working(jobs[job], job); });
    jobs[0].close();
    expect_working(jobs[1], 2);
  }));
}

void work_and_split(Communicator& world) {
  expect_working(world);
  Communicator part = world.split(world.rank() / 3);
  expect_working(part, 1);
}

TEST(RanksOfOneProcess, TalkOverTcpToEachOtherAndToOtherProcesses) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  run_processes(2, work_and_split, 3);
}

TEST(ThreadRanksOfOneProcess, TalkOverTcp) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  run_threads(5, work_and_split);
}

UNISONO_ON_EVERY_TRANSPORT(Isolation);

TEST_P(Isolation, CommunicatorThatFailsLeavesItsParentAndSiblingWorking) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  run(3, [](Communicator& world) {
    Communicator sibling = world.duplicate();
    for (const unisono_status failure : {UNISONO_MISMATCH, UNISONO_TIMED_OUT, UNISONO_ABORTED, UNISONO_RANK_LOST}) {
      Communicator doomed = world.duplicate();
      std::vector<int> data(failure == UNISONO_MISMATCH ? kMiB + world.rank() : kMiB);
      world.barrier();
      if (world.rank() != 2 || failure == UNISONO_MISMATCH) {
        const Options options{.timeout = failure == UNISONO_TIMED_OUT ? 100ms : kPatience};
        EXPECT_EQ(prompt_error_of([&] { doomed.all_reduce(data, Op::sum, options); }).status(), failure);
      } else if (failure == UNISONO_ABORTED) {
        doomed.abort();
      } else if (failure == UNISONO_RANK_LOST) {
        doomed.close();
      }
      expect_working(sibling, failure);
    }
    expect_working(world);
  });
}

// The buffers are unmapped as soon as the call has failed, so a link that still sends from them or into them crashes.
void transfer_until_failure(Communicator& doomed, bool by_message, const Steps& transfers) {
  constexpr size_t kBytes = 8 * kMiB;
  const std::shared_ptr<uint8_t> pages = map_pages(2 * kBytes);
  const std::span first(pages.get(), kBytes);
  const std::span second(pages.get() + kBytes, kBytes);
  const Stopwatch watch;
  for (int i = 0; i < 1000000 && watch.within(kPatience); ++i, transfers.take()) {
    group([&] {
      if (!by_message) return doomed.all_reduce(first, second, Op::sum);
      doomed.send(first, 1 - doomed.rank());
      doomed.receive(second, 1 - doomed.rank());
    });
  }
}

TEST_P(Isolation, AbortInMidTransferSpoilsNoOtherCommunicator) {
  const std::array<Steps, 4> transfers;
  run(2, [&](Communicator& world) {
    for (int round = 0; round < 4; ++round) {
      Communicator doomed = world.duplicate();
      in_threads(3, [&](int role) {
        if (role == 0) {
          EXPECT_EQ(error_of([&] { transfer_until_failure(doomed, round < 2, transfers[round]); }).status(),
                    UNISONO_ABORTED);
          return;
        }
        transfers[round].await(1);
        if (role == 1) return expect_working(world, round);
        std::this_thread::sleep_for(2ms);
        if (world.rank() == round % 2) doomed.abort();
      });
    }
    expect_working(world);
  });
}

// Rank 0 starts far more than any buffer holds, and rank 1 takes none of it.
class Backlog {
 public:
  explicit Backlog(Communicator& comm) : comm_(comm) {
    if (comm.rank() != 0) return;
    comm.broadcast(large_, 0, {.request = &requests_.emplace_back()});
    comm.send(large_, 1, 0, {.request = &requests_.emplace_back()});
    for (int i = 0; i < kShortOnes; ++i) comm.send(short_, 1, 1, {.request = &requests_.emplace_back()});
  }

  void clear() {
    for (Request& request : requests_) request.wait();
    if (comm_.rank() == 0) return;
    for (int i = 0; i < kShortOnes; ++i) receive_pattern(comm_, kShort, 2, 0, 1);
    receive_pattern(comm_, large_.size(), 1, 0);
    std::vector<uint8_t> data(large_.size());
    comm_.broadcast(data, 0);
    EXPECT_TRUE(data == large_);
  }

 private:
  static constexpr int kShortOnes = 1000;
  Communicator& comm_;
  std::vector<uint8_t> large_ = pattern(32 * kMiB, 1);
  std::vector<uint8_t> short_ = pattern(kShort, 2);
  std::vector<Request> requests_;
};

TEST_P(Isolation, DataThatIsNeverTakenHoldsUpNoOtherCommunicatorAndIsNotStored) {
  run(2, [](Communicator& world) {
    expect_working(world);
    for (const bool taken_in_the_end : {true, false}) {
      Communicator clogged = world.duplicate();
      std::optional<Backlog> backlog;
      if (world.rank() == 1) backlog.emplace(clogged);
      const size_t resident = resident_bytes();
      world.barrier();
      if (world.rank() == 0) backlog.emplace(clogged);
      expect_working(world, 1);
      // The promise for short sends holds for each communicator by itself.
      for (int i = 0; i < 3; ++i) world.send(pattern(kShort, i), 1 - world.rank(), 1);
      for (int i = 0; i < 3; ++i) receive_pattern(world, kShort, i, 1 - world.rank(), 1);
      if (world.rank() == 1) {
        EXPECT_LT(resident_bytes(), resident + 24 * kMiB);
      }
      taken_in_the_end ? backlog->clear() : clogged.abort();
    }
    expect_working(world, 2);
  });
}

TEST_P(Isolation, DeathEndsOnlyTheCommunicatorsThatHadTheRank) {
  const Steps steps;
  start(
      4,
      [&](int rank, const auto& join) {
        Communicator world = join();
        Communicator copy = world.duplicate();
        Communicator others = world.split(rank == 0 ? kNoColor : 0);
        steps.meet(4);
        if (rank == 0) raise(SIGKILL);
        for (Communicator* comm : {&world, &copy}) {
          EXPECT_THAT(prompt_error_of([&] { comm->barrier(); }),
                      IsError(UNISONO_RANK_LOST, ContainsRegex("rank 0 .* died")));
        }
        expect_working(others);
        Communicator more = others.duplicate();
        expect_working(more);
      },
      all_succeed_but(0));
}

}  // namespace
}  // namespace unisono::testing
