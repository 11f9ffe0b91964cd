// A communicator that is destroyed under other threads' calls. Only the sanitizers see every late use of it.

#include "promises/common.h"

namespace unisono::testing {
namespace {

// Destroying is legal only once the other thread is inside its call, which the idle function proves.
class Waiter {
 public:
  static unisono_comm_options options() { return options_with_idle(note_waiting, nullptr); }

  explicit Waiter(const std::function<void()>& call)
      : thread_([this, call] {
          current = this;
          error_ = prompt_error_of(call);
        }) {
    EXPECT_TRUE(eventually([&] { return waiting_.load(); }));
  }

  Error error() {
    thread_.join();
    return *error_;
  }

 private:
  static int note_waiting(void* /*context*/) {
    if (current != nullptr) current->waiting_ = true;
    return 0;
  }

  static inline thread_local Waiter* current = nullptr;
  std::atomic<bool> waiting_ = false;
  std::optional<Error> error_;
  std::jthread thread_;
};

using Unanswered = std::function<unisono_status(unisono_comm* comm, uint8_t* data, const unisono_options* options)>;

std::vector<Unanswered> unanswered_calls() {
  return {[](auto* comm, auto* /*data*/, auto* options) { return unisono_barrier(comm, options); },
          [](auto* comm, auto* data, auto* options) {
            return unisono_all_reduce(comm, data, data, kMiB, UNISONO_UINT8, UNISONO_SUM, options);
          },
          [](auto* comm, auto* data, auto* options) {
            return unisono_receive(comm, data, 4, UNISONO_UINT8, 1, 0, options);
          },
          [](auto* comm, auto* data, auto* options) {
            return unisono_send(comm, data, 64 * kMiB, UNISONO_UINT8, 1, 0, options);
          }};
}

std::vector<Unanswered> unanswered_calls_of_several_steps() {
  static unisono_comm* made = nullptr;
  static unisono_window* window = nullptr;
  static unisono_reshard* plan = nullptr;
  static constexpr std::array kBoth{0, 1};
  return {[](auto* comm, auto*... /*unused*/) { return unisono_comm_duplicate(comm, nullptr, &made); },
          [](auto* comm, auto*... /*unused*/) { return unisono_comm_split(comm, 0, 0, nullptr, &made); },
          [](auto* comm, auto*... /*unused*/) { return unisono_comm_subset(comm, kBoth.data(), 2, nullptr, &made); },
          [](auto* comm, auto* data, auto* options) {
            return unisono_window_create(comm, data, 1, UNISONO_UINT8, options, &window);
          },
          [](auto* comm, auto* /*data*/, auto* options) {
            return unisono_reshard_create(comm, nullptr, 0, nullptr, 0, options, &plan);
          }};
}

auto is_destroyed_in_flight() { return IsError(UNISONO_ABORTED, HasSubstr("while calls were in flight")); }

TEST(ThreadDestroy, AbortsThreadsThatWaitForARequest) {
  const std::shared_ptr<uint8_t> data = map_pages(64 * kMiB);
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    for (const Unanswered& call : unanswered_calls()) {
      std::vector<Communicator> ranks = create_all_with(2, Waiter::options());
      unisono_request* request = nullptr;
      const unisono_options options{.size = sizeof options, .request = &request};
      check(call(ranks[0].get(), data.get(), &options));
      Waiter first([&] { check(unisono_request_wait(request)); });
      Waiter second([&] { check(unisono_request_wait(request)); });
      EXPECT_THAT(prompt_error_of([&] { ranks[0].close(); }), is_destroyed_in_flight());
      EXPECT_THAT(first.error(), is_destroyed_in_flight());
      EXPECT_THAT(second.error(), is_destroyed_in_flight());
      EXPECT_THAT(failure_of(ranks[1]), is_destroyed_in_flight());
      EXPECT_EQ(unisono_request_destroy(request), UNISONO_OK);
    }
  }
}

TEST(ThreadDestroy, AbortsAThreadInABlockingCall) {
  const std::shared_ptr<uint8_t> data = map_pages(64 * kMiB);
  std::vector<Unanswered> calls = unanswered_calls();
  std::ranges::copy(unanswered_calls_of_several_steps(), std::back_inserter(calls));
  for (const char* transport : kShmAndTcp) {
    const ScopedVariable transports("UNISONO_TRANSPORTS", transport);
    for (const Unanswered& call : calls) {
      std::vector<Communicator> ranks = create_all_with(2, Waiter::options());
      Waiter waiter([&, comm = ranks[0].get()] { check(call(comm, data.get(), nullptr)); });
      ranks[0] = Communicator::adopt(nullptr);
      EXPECT_THAT(waiter.error(), is_destroyed_in_flight());
      EXPECT_THAT(failure_of(ranks[1]), is_destroyed_in_flight());
    }
  }
}

TEST(ThreadDestroy, AbortsAThreadThatWaitsForOthersToShrink) {
  std::vector<Communicator> ranks = create_all_with(2, Waiter::options());
  Waiter waiter([comm = ranks[0].get()] {
    unisono_comm* survivors = nullptr;
    check(unisono_comm_shrink(comm, kPatience.count(), nullptr, &survivors, nullptr));
  });
  ranks[0] = Communicator::adopt(nullptr);
  EXPECT_THAT(waiter.error(), is_destroyed_in_flight());
}

TEST(ThreadDestroy, AbortsAThreadThatWaitsForOthersToGrow) {
  for (const bool only_counts : {false, true}) {
    const Id id = create_id();
    std::array<unisono_comm*, 2> ranks{};
    in_threads(2, [&](int rank) {
      unisono_comm_options options = Waiter::options();
      options.rank = rank;
      options.rank_count = 2;
      options.id = &id;
      options.joinable = 1;
      check(unisono_comm_create(&options, &ranks.at(rank)));
    });
    const Communicator other = Communicator::adopt(ranks[1]);
    Waiter waiter([&] {
      int count = 0;
      unisono_comm* grown = nullptr;
      check(only_counts ? unisono_comm_newcomers(ranks[0], &count)
                        : unisono_comm_grow(ranks[0], 0, nullptr, &grown, nullptr));
    });
    std::ignore = unisono_comm_destroy(ranks[0]);
    EXPECT_THAT(waiter.error(), is_destroyed_in_flight());
  }
}

TEST(ThreadDestroy, AbortsAThreadThatRunsAResharding) {
  std::vector<Communicator> ranks = create_all_with(2, Waiter::options());
  std::array<unisono_reshard*, 2> plans{};
  in_threads(2, [&](int rank) {
    check(unisono_reshard_create(ranks[rank].get(), nullptr, 0, nullptr, 0, nullptr, &plans.at(rank)));
  });
  Waiter waiter([&] { check(unisono_reshard_run(plans[0], 0, nullptr)); });
  ranks[0] = Communicator::adopt(nullptr);
  EXPECT_THAT(waiter.error(), is_destroyed_in_flight());
  for (unisono_reshard* plan : plans) EXPECT_EQ(unisono_reshard_destroy(plan), UNISONO_OK);
}

TEST(ThreadDestroy, AbortsAGroupOverTwoCommunicatorsAndSparesTheOther) {
  for (const int destroyed : {0, 1}) {
    for (const bool blocking : {true, false}) {
      std::array jobs{create_all_with(2, Waiter::options()), create_all_with(2, Waiter::options())};
      Waiter waiter([&, first = jobs[0][0].get(), second = jobs[1][0].get()] {
        Request request;
        group(
            [&] {
              for (unisono_comm* comm : {first, second}) check(unisono_barrier(comm, nullptr));
            },
            {.request = blocking ? nullptr : &request});
        request.wait();
      });
      jobs[destroyed][0] = Communicator::adopt(nullptr);
      std::vector<Communicator>& spared = jobs[1 - destroyed];
      spared[1].barrier();
      EXPECT_THAT(waiter.error(), is_destroyed_in_flight());
      in_threads(2, [&](int rank) { EXPECT_EQ(spared[rank].all_reduce(1, Op::sum), 2); });
    }
  }
}

TEST(ThreadDestroy, MayRaceWithPollingAndWaiting) {
  for (int round = 0; round < 60; ++round) {
    std::vector<Communicator> ranks = local_ranks(2);
    Completions completions;
    Request request;
    ranks[0].barrier(completions.options(&request));
    in_threads(3, [&](int role) {
      if (role == round % 3) std::this_thread::sleep_for(round * 10us);
      const Error error = prompt_error_of([&] {
        if (role == 0) ranks[0].close();
        if (role == 1) request.wait();
        for (const Stopwatch watch; role == 2 && !request.test() && watch.within(kAtOnce);) std::this_thread::yield();
      });
      EXPECT_THAT(error, is_destroyed_in_flight());
    });
    EXPECT_EQ(completions.count(), 1);
  }
}

}  // namespace
}  // namespace unisono::testing
