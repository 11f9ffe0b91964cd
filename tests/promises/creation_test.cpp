// Making communicators while ranks die, descriptors run out, or the user interrupts.

#include <fcntl.h>
#include <sys/resource.h>

#include "promises/common.h"

namespace unisono::testing {
namespace {

UNISONO_ON_EVERY_TRANSPORT(Deriving);

// The victim is stopped inside the call before the others make it, so they get as far as its first step lets them.
TEST_P(Deriving, RankThatDiesInsideTheCallIsNamedAtOnce) {
  for (const NamedCall& way : ways_to_derive()) {
    for (const int victim : {0, 2}) {
      SCOPED_TRACE(way.name);
      const Steps steps;
      const Processes processes;
      start(
          3,
          [&](int rank, const auto& join) {
            Communicator world = join();
            processes.enrol(rank);
            way.make(world);
            steps.meet(3);
            if (rank == victim) return way.make(world);
            std::jthread killer([&] {
              if (rank != 1) return;
              std::this_thread::sleep_for(30ms);
              processes.stop(victim);
              steps.take();
              std::this_thread::sleep_for(60ms);
              processes.signal(victim, SIGKILL);
            });
            steps.await(4);
            EXPECT_THAT(prompt_error_of([&] { way.make(world); }), IsError(UNISONO_RANK_LOST, HasSubstr("died")));
          },
          all_succeed_but(victim));
    }
  }
}

// Leaves the process only `spare` descriptors to open.
class Scarcity {
 public:
  explicit Scarcity(int spare) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = kLimit;
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (int i = 0; i < kLimit; ++i) {
      if (const int descriptor = open("/dev/null", O_RDONLY); descriptor >= 0) taken_.push_back(descriptor);
    }
    release(spare);
  }
  Scarcity(const Scarcity&) = delete;
  Scarcity& operator=(const Scarcity&) = delete;
  ~Scarcity() { release(kLimit); }

 private:
  static constexpr int kLimit = 512;

  void release(int count) {
    for (; count > 0 && !taken_.empty(); --count, taken_.pop_back()) close(taken_.back());
  }

  std::vector<int> taken_;
};

auto names_the_limit() { return IsError(UNISONO_SYSTEM_ERROR, HasSubstr("ulimit -n")); }

struct Verdicts {
  std::atomic<int> succeeded;
  std::atomic<int> told;
  std::atomic<int> misled;
};

void join_beside_a_poor_rank(const Id& id, int rank, int ranks, Verdicts& verdicts) {
  const Error error = error_of([&] { Communicator(id, rank, ranks, {.timeout = kPatience}).barrier(); });
  if (error.status() == UNISONO_OK) {
    ++verdicts.succeeded;
    return;
  }
  EXPECT_THAT(error, names_the_limit());
  std::fflush(nullptr);
  ++(::testing::Value(error, names_the_limit()) ? verdicts.told : verdicts.misled);
}

// Returns how many of the others were told the reason. Those that never reached the poor rank are still waiting.
int create_with_a_poor_rank(int poor, int spare, bool must_succeed) {
  constexpr int kRanks = 5;
  const Id id = create_id();
  const std::shared_ptr<Verdicts> verdicts = across_processes<Verdicts>();
  std::vector<Child> others;
  for (int rank = 0; rank < kRanks; ++rank) {
    if (rank != poor) others.emplace_back([&] { join_beside_a_poor_rank(id, rank, kRanks, *verdicts); });
  }
  const Steps leave;
  const Steps done;
  Child child([&] {
    Communicator world = Communicator::adopt(nullptr);
    const Error error = prompt_error_of([&] {
      const Scarcity scarcity(spare);
      world = Communicator(id, poor, kRanks, {.timeout = kPatience});
    });
    if (world) world.barrier();
    done.take();
    if (spare == 0 || !world) {
      EXPECT_THAT(error, names_the_limit());
    }
    EXPECT_TRUE(world || !must_succeed);
    leave.await(1);
  });
  EXPECT_TRUE(eventually([&] { return done.taken() == 1; }, 2 * kPatience));
  eventually([&] { return verdicts->succeeded + verdicts->told + verdicts->misled == kRanks - 1; }, 150ms);
  EXPECT_EQ(verdicts->misled, 0);
  const int told = verdicts->told;
  // Rank 0 goes last, so that nobody lives to report its death.
  while (!others.empty()) others.pop_back();
  leave.take();
  EXPECT_EQ(child.wait(), 0);
  return told;
}

TEST(Descriptors, RunningOutDuringSetUpNamesTheLimitAtOnce) {
  int told = 0;
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    for (const int poor : {0, 3}) {
      for (const int spare : {0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 100}) {
        SCOPED_TRACE(::testing::Message() << transport << ", rank " << poor << " has " << spare << " to spare");
        told += create_with_a_poor_rank(poor, spare, spare == 100);
        if (HasFailure()) return;
      }
    }
  }
  EXPECT_GT(told, 0);
}

TEST(Descriptors, CreateAllSucceedsOrNamesTheLimitAtOnceAndLeaksNone) {
  for (const int spare : {0, 1, 2, 3, 5, 8, 20, 40, 400}) {
    SCOPED_TRACE(spare);
    Child child([&] {
      const size_t before = open_descriptors();
      std::vector<Communicator> ranks;
      const Error error = prompt_error_of([&] {
        const Scarcity scarcity(spare);
        ranks = local_ranks(32);
      });
      if (ranks.empty()) {
        EXPECT_THAT(error, names_the_limit());
        EXPECT_LT(spare, 400);
      }
      in_threads(int(ranks.size()), [&](int rank) { EXPECT_EQ(ranks[rank].all_reduce(1, Op::sum), 32); });
      ranks.clear();
      EXPECT_EQ(open_descriptors(), before);
    });
    ASSERT_EQ(child.wait(), 0);
  }
}

// An idle function that lets this thread's wait go on for a while, and then interrupts it.
class Impatience {
 public:
  unisono_comm_options options() { return options_with_idle(idle, this); }

  void expect_to_interrupt(const std::function<void()>& wait) {
    thread_ = std::this_thread::get_id();
    EXPECT_THAT(prompt_error_of(wait), IsError(UNISONO_ABORTED, HasSubstr("interrupted")));
    EXPECT_GE(calls_, kCalls);
  }

 private:
  static constexpr int kCalls = 50;

  static int idle(void* context) {
    auto* const self = static_cast<Impatience*>(context);
    return int{self->thread_ == std::this_thread::get_id() && ++self->calls_ >= kCalls};
  }

  std::atomic<std::thread::id> thread_;
  int calls_ = 0;
};

TEST(ThreadInterrupts, EndSetUpThroughAnIdOrAStore) {
  for (const int rank : {0, 1}) {
    for (const bool through_store : {false, true}) {
      SCOPED_TRACE(::testing::Message() << "rank " << rank << ", store " << through_store);
      Impatience impatience;
      const Id id = create_id();
      unisono_comm_options options = impatience.options();
      options.rank = rank;
      options.rank_count = 2;
      if (through_store) {
        options.store_set = [](const char*, const void*, size_t, void*) { return 0; };
        options.store_get = [](const char*, void*, size_t* size, void*) { return int(*size = 0); };
      } else {
        options.id = &id;
      }
      impatience.expect_to_interrupt([&] { create_with(options); });
    }
  }
}

TEST(Interrupts, EndSetUpAtAnAddressThatRefusesOrIsSilent) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (const auto& [alone, connected] : {std::pair{0, true}, {1, true}, {1, false}}) {
      hosts.set_connected(0, connected);
      expect_success(hosts.start({0, 1}, [alone = alone](int rank) {
        Impatience impatience;
        if (rank == alone) impatience.expect_to_interrupt([&] { create_with(impatience.options()); });
      }));
    }
  });
}

TEST(ThreadInterrupts, EndEveryWaitOnACommunicatorAndOnThoseMadeFromIt) {
  std::vector<NamedCall> waits = ways_to_derive();
  waits.push_back({"shrink", [](Communicator& comm) { std::ignore = comm.shrink(); }});
  waits.push_back({"barrier", [](Communicator& comm) { comm.barrier(); }});
  waits.push_back({"request", [](Communicator& comm) {
                     std::array<int, 1> data{};
                     Request request;
                     comm.receive(data, 1 - comm.rank(), 0, {.request = &request});
                     request.wait();
                   }});
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    for (const NamedCall& wait : waits) {
      for (const int rank : {0, 1}) {
        SCOPED_TRACE(::testing::Message() << wait.name << " on rank " << rank << " over " << transport);
        Impatience impatience;
        std::vector<Communicator> ranks = create_all_with(2, impatience.options());
        if (rank == 1) in_threads(2, [&](int each) { ranks[each] = ranks[each].duplicate(); });
        impatience.expect_to_interrupt([&] { wait.make(ranks[rank]); });
      }
    }
  }
}

TEST(ThreadInterrupts, AbortingTheParentEndsTheWaitForANewCommunicator) {
  for (const NamedCall& way : ways_to_derive()) {
    for (const int aborter : {0, 1}) {
      SCOPED_TRACE(way.name);
      std::vector<Communicator> ranks = local_ranks(2);
      const std::jthread thread([&] {
        std::this_thread::sleep_for(50ms);
        ranks[aborter].abort("enough");
      });
      EXPECT_THAT(prompt_error_of([&] { way.make(ranks[0]); }), IsError(UNISONO_ABORTED, HasSubstr("enough")));
    }
  }
}

TEST(Tuning, ThatDiffersBetweenRanksIsRefusedOnAll) {
  for (const char* odd_one : {"all_reduce:halving", "all_reduce:bytes=0-1K:direct", ""}) {
    const Id id = create_id();
    expect_success(in_processes(3, [&](int rank) {
      set_variable("UNISONO_TUNE", rank == 2 ? odd_one : "all_reduce:direct");
      EXPECT_THAT(
          prompt_error_of([&] { Communicator(id, rank, 3, {.timeout = kPatience}); }),
          IsError(UNISONO_INVALID_SETTING, ContainsRegex("settings differ between ranks.*ranks 0-1: .*UNISONO_TUNE")));
    }));
  }
}

TEST(Tuning, MayBeSpelledDifferently) {
  const Id id = create_id();
  expect_success(in_processes(2, [&](int rank) {
    set_variable("UNISONO_TUNE", rank == 0 ? "all_reduce:bytes=0-1K:direct" : " ALL_REDUCE:bytes=0-1024:Direct ");
    EXPECT_EQ(Communicator(id, rank, 2, {.timeout = kPatience}).all_reduce(1, Op::sum), 2);
  }));
}

TEST(ThreadMeeting, CallersFunctionIsNotUsedAfterCreation) {
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    const Steps steps;
    run_threads(3, [&](Communicator& outer) {
      const AllGather all_gather = [&](auto mine, auto all) { outer.all_gather(mine, all); };
      Communicator world(all_gather, outer.rank(), 3, {.timeout = kPatience});
      const uint64_t calls = outer.finished_calls();
      for (const NamedCall& way : ways_to_derive()) way.make(world);
      expect_working(world);
      steps.meet(3);  // Shrinking would abort the others' last calls.
      world.shrink().communicator.barrier();
      EXPECT_EQ(outer.finished_calls(), calls);
    });
  }
}

TEST(ThreadMeeting, FailureOfTheCallersFunctionIsReported) {
  unisono_comm_options options{.size = sizeof options, .timeout = kPatience.count(), .rank = 1, .rank_count = 2};
  options.all_gather = [](const void*, void*, size_t, void*) { return 17; };
  EXPECT_THAT(prompt_error_of([&] { create_with(options); }), IsError(UNISONO_SYSTEM_ERROR, HasSubstr("returned 17")));
  options.store_set = [](const char*, const void*, size_t, void*) { return 0; };
  options.store_get = [](const char*, void*, size_t*, void*) { return 18; };
  EXPECT_THAT(error_of([&] { create_with(options); }), IsError(UNISONO_INVALID_ARGUMENT, HasSubstr("only one of")));
  options.all_gather = nullptr;
  EXPECT_THAT(prompt_error_of([&] { create_with(options); }), IsError(UNISONO_SYSTEM_ERROR, HasSubstr("returned 18")));
}

}  // namespace
}  // namespace unisono::testing
