// What holds after a failure, and for abort, destroy and shrink.

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>

#include "promises/common.h"

namespace unisono::testing {
namespace {

UNISONO_ON_EVERY_TRANSPORT(AfterAFailure);

TEST_P(AfterAFailure, EveryLaterCallReturnsTheSameError) {
  const Steps steps;
  run(3, [&](Communicator& world) {
    std::array<int, 1> data{};
    Request persistent;
    world.barrier({.persistent = true, .request = &persistent});
    steps.meet(3);
    const Error first = error_of([&] { std::ignore = world.all_reduce(1, world.rank() == 2 ? Op::max : Op::sum); });
    EXPECT_EQ(first.status(), UNISONO_MISMATCH);
    const auto same = IsError(first.status(), std::string(first.what()));
    world.abort("too late to matter");
    for (int kind = 0; kind < kKindCount; ++kind) {
      EXPECT_THAT(error_of([&] { expect_conforms(world, {.kind = Kind(kind), .count = size_t(kind % 2)}); }), same);
    }
    for (const NamedCall& way : ways_to_derive()) EXPECT_THAT(error_of([&] { way.make(world); }), same) << way.name;
    EXPECT_THAT(error_of([&] { world.send(data, world.rank()); }), same);
    EXPECT_THAT(error_of([&] { world.receive(data, 0); }), same);
    EXPECT_THAT(error_of([&] { group([&] { world.barrier(); }); }), same);
    EXPECT_THAT(error_of([&] {
                  persistent.start();
                  persistent.wait();
                }),
                same);
    EXPECT_THAT(error_of([&] { world.check(); }), same);
    EXPECT_EQ(world.finished_calls(), 0);
  });
}

TEST_P(AfterAFailure, AbortAndDestroyReturnAtOnceAndKeepTheDeathAsTheReason) {
  const Steps steps;
  start(
      3,
      [&](int rank, const auto& join) {
        Communicator world = join();
        const std::vector<uint8_t> unwanted(8 * kMiB);
        std::array<int, 1> never{};
        std::array<Request, 2> requests;
        if (rank != 0) {
          world.send(unwanted, 0, 0, {.request = requests.data()});
          world.receive(never, 3 - rank, 0, {.request = &requests[1]});
        }
        steps.meet(3);
        if (rank == 0) raise(SIGKILL);
        const auto died = IsError(UNISONO_RANK_LOST, ContainsRegex("rank 0 .* died"));
        for (Request& request : requests) EXPECT_THAT(prompt_error_of([&] { request.wait(); }), died);
        steps.meet(5);
        EXPECT_EQ(prompt_error_of([&] { world.abort("giving up"); }).status(), UNISONO_OK);
        EXPECT_THAT(error_of([&] { world.barrier(); }), died);
        EXPECT_THAT(prompt_error_of([&] { world.close(); }).status(), AnyOf(UNISONO_OK, UNISONO_RANK_LOST));
      },
      all_succeed_but(0));
}

TEST_P(AfterAFailure, AbortWaitsForNobodyAndReachesAStoppedRankLater) {
  const Processes processes;
  const Steps steps;
  run(3, [&](Communicator& world) {
    processes.enrol(world.rank());
    steps.meet(3);
    if (world.rank() == 0) {
      processes.stop(1);
      // Two threads at once, and without a reason.
      in_threads(2, [&](int /*thread*/) { EXPECT_EQ(prompt_error_of([&] { world.abort(); }).status(), UNISONO_OK); });
      steps.await(4);
      processes.signal(1, SIGCONT);
    }
    if (world.rank() == 1) steps.await(4);
    EXPECT_THAT(failure_of(world), IsError(UNISONO_ABORTED, ContainsRegex("rank 0 .* aborted \"world\"$")));
    steps.meet(6);
  });
}

// Each call gets pages that are made untouchable as soon as it returns, whether it has failed or not.
void use_buffers_once_until_failure(Communicator& world, size_t bytes) {
  std::vector<std::shared_ptr<uint8_t>> used;
  const Stopwatch watch;
  const auto once = [&](const std::function<void(std::span<uint8_t> data)>& call) {
    uint8_t* const pages = used.emplace_back(map_pages(bytes)).get();
    const Error error = error_of([&] { call({pages, bytes}); });
    madvise(pages, bytes, MADV_DONTNEED);
    ASSERT_EQ(mprotect(pages, bytes, PROT_NONE), 0);
    if (error.status() == UNISONO_OK) return;
    EXPECT_EQ(error.status(), UNISONO_ABORTED) << error.what();
    // Time for a straggler to touch them.
    std::this_thread::sleep_for(5ms);
    throw Error(error);
  };
  for (int round = 0; round < 1000 && watch.within(kPatience); ++round) {
    const int root = round % world.size();
    once([&](auto data) { world.all_reduce(data, Op::sum); });
    once([&](auto data) { world.broadcast(data, root); });
    if (world.rank() == root) once([&](auto data) { world.send(data, (root + 1) % world.size()); });
    if (world.rank() == (root + 1) % world.size()) once([&](auto data) { world.receive(data, root); });
    once([&](auto data) { world.reduce(data, Op::sum, root); });
  }
}

void abort_at_many_moments(Communicator& world) {
  for (int round = 0; round < 12; ++round) {
    Communicator doomed = world.duplicate();
    world.barrier();
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(round * 1700us);
      if (world.rank() == round % world.size()) doomed.abort();
    });
    const Error error = error_of([&] {
      use_buffers_once_until_failure(doomed, round % 3 == 0 ? kShort : 2 * kMiB);
      failure_of(doomed);
      doomed.check();
    });
    EXPECT_EQ(error.status(), UNISONO_ABORTED);
  }
}

TEST_P(AfterAFailure, NothingTouchesTheBuffersOfABlockingCallThatHasReturned) { run(3, abort_at_many_moments); }

TEST(ThreadAfterAFailure, NothingTouchesTheBuffersOfABlockingCallThatHasReturned) {
  run_threads(3, abort_at_many_moments);
}

TEST(MappedMemory, FailedCallWaitsOnlyAWhileForAStoppedRankThatWorksInItsBuffers) {
  const Processes processes;
  const Steps steps;
  run_processes(2, [&](Communicator& world) {
    processes.enrol(world.rank());
    std::vector<uint8_t, Allocator<uint8_t>> data(32 * kMiB);
    world.all_reduce(data, Op::sum);
    steps.meet(2);
    const std::jthread stopper([&] {
      if (world.rank() == 1) return;
      std::this_thread::sleep_for(10ms);
      processes.stop(1);
      world.abort();
    });
    const Error error = prompt_error_of([&] {
      for (int i = 0; i < 100000; ++i) world.all_reduce(data, Op::sum);
    });
    EXPECT_EQ(error.status(), UNISONO_ABORTED);
    if (world.rank() == 0) processes.signal(1, SIGCONT);
    steps.meet(4);
  });
}

TEST(Destroy, WaitsOnlyAWhileForAStoppedReceiver) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "tcp");
  const Processes processes;
  const Steps steps;
  run_processes(2, [&](Communicator& world) {
    processes.enrol(world.rank());
    world.barrier();
    world.rank() == 0 ? receive_pattern(world, 1, 0, 1) : world.send(pattern(1, 0), 0);
    steps.meet(2);
    if (world.rank() == 1) return steps.await(3);
    processes.stop(1);
    const Stopwatch watch;
    const Error error = error_of([&] {
      for (int i = 0; i < 3; ++i) world.send(pattern(kShort, i), 1);
      world.close();
    });
    EXPECT_LT(watch.seconds(), 10 + kAtOnce.count());
    EXPECT_THAT(error.status(), AnyOf(UNISONO_OK, UNISONO_TIMED_OUT));
    processes.signal(1, SIGCONT);
    steps.take();
  });
}

size_t lines_of(const std::string& path) {
  std::ifstream file(path);
  return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
}

// Everything that a job could leave outside its processes. The namespaces are the test's own, so nothing else is here.
std::vector<size_t> count_leftovers() {
  const auto files_in = [](const char* folder) {
    return size_t(std::distance(std::filesystem::directory_iterator(folder), {}));
  };
  return {files_in("/dev/shm"), files_in("/tmp"), lines_of("/proc/thread-self/net/unix"), lines_of("/proc/sysvipc/shm"),
          lines_of("/proc/sysvipc/sem")};
}

TEST(Leftovers, NoneAfterAllRanksAreKilledAndTheAddressServesAgain) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    ASSERT_EQ(unshare(CLONE_NEWNS | CLONE_NEWIPC) + mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("none", "/dev/shm", "tmpfs", 0, nullptr) + mount("none", "/tmp", "tmpfs", 0, nullptr), 0);
    ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    hosts.enter(0);
    const std::vector<size_t> before = count_leftovers();
    for (const bool during_set_up : {true, false}) {
      const Steps steps;
      const std::vector<int> statuses = hosts.start({0, 0, 0, 1}, [&](int rank) {
        const std::jthread killer([&] {
          steps.await(4);
          std::this_thread::sleep_for(during_set_up ? 100ms : 5ms);
          raise(SIGKILL);
        });
        // Without rank 2, set-up cannot end.
        if (during_set_up) steps.take();
        if (during_set_up && rank == 2) return;
        Communicator world = Communicator::adopt(nullptr);
        Communicator part = Communicator::adopt(nullptr);
        std::vector<int, Allocator<int>> data(kMiB);
        const Error error = error_of([&] {
          world = Communicator({.timeout = kPatience});
          part = world.split(rank / 3);
          part.all_reduce(data, Op::sum);
          steps.meet(4);
          for (int i = 0; i < 1000; ++i) world.all_reduce(data, Op::sum);
        });
        if (steps.taken() < 4) throw Error(error);
        // A rank that hears of another's death must not get to clean up.
        raise(SIGKILL);
      });
      EXPECT_THAT(statuses, Each(128 + SIGKILL));
      EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process is left";
      eventually([&] { return count_leftovers() == before; }, kAtOnce);
      EXPECT_EQ(count_leftovers(), before);
    }
    hosts.run_ranks({0, 0, 0, 1}, [](Communicator& world) { EXPECT_EQ(world.all_reduce(1, Op::sum), 4); });
  });
}

std::vector<int> members_of(Communicator& comm, int old_rank) {
  std::vector<int> ranks(comm.size());
  comm.all_gather(std::array{old_rank}, ranks);
  return ranks;
}

TEST(Shrinking, WaitsFiveSecondsForARankThatDoesNotRespond) {
  const Processes processes;
  const Steps steps;
  run_processes(3, [&](Communicator& world) {
    processes.enrol(world.rank());
    steps.meet(3);
    if (world.rank() == 1) return steps.await(6);
    const Stopwatch watch;
    if (world.rank() == 0) processes.stop(1);
    if (world.rank() == 0) steps.take();
    steps.await(4);
    Communicator survivors = world.shrink(kPatience).communicator;
    if (world.rank() == 0) {
      EXPECT_GT(watch.seconds(), 4.5);
    }
    EXPECT_LT(watch.seconds(), 5 + kAtOnce.count());
    EXPECT_THAT(members_of(survivors, world.rank()), ElementsAre(0, 2));
    if (world.rank() == 0) processes.signal(1, SIGCONT);
    steps.take();
  });
}

TEST(ThreadShrinking, HalfOfTheLiveRanksIsNoMajorityButOneMoreIs) {
  in_threads(2, [](int one_more) {
    const int callers = 2 + one_more;
    std::vector<Communicator> ranks = local_ranks(4);
    const Stopwatch watch;
    in_threads(callers, [&](int index) {
      const int rank = 3 - index;
      std::vector<int> members;
      const Error error = prompt_error_of([&] {
        Communicator survivors = ranks[rank].shrink(kAtOnce / 8).communicator;
        members = members_of(survivors, rank);
      });
      EXPECT_GT(watch.seconds(), 0.9 * kAtOnce.count() / 8);
      if (one_more != 0) {
        EXPECT_THAT(members, ElementsAre(1, 2, 3)) << error.what();
      } else {
        EXPECT_THAT(error, IsError(UNISONO_RANK_LOST, HasSubstr("no majority")));
      }
    });
  });
}

TEST_P(AfterAFailure, ShrinkingAgainAndAgainEndsCallsInFlightAndCountsTheFinishedOnes) {
  const Steps steps;
  run(3, [&](Communicator& world) {
    for (int round = 0; round < 4; ++round) {
      for (int call = 0; call < round; ++call) world.barrier();
      Request unanswered;
      if (world.rank() == round % 3) world.barrier({.request = &unanswered});
      steps.meet(3 * round + 3);
      const int rank = world.rank();
      auto [survivors, finished_by_all] = world.shrink();
      EXPECT_EQ(finished_by_all, round);
      EXPECT_EQ(error_of([&] { unanswered.wait(); }).status(), rank == round % 3 ? UNISONO_ABORTED : UNISONO_OK);
      EXPECT_EQ(survivors.rank(), rank);
      world = std::move(survivors);
    }
    expect_working(world);
  });
}

}  // namespace
}  // namespace unisono::testing
