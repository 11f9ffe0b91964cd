// A job on eight hosts that heals from random faults, with every result checked. CHAOS_FAULTS=1000 gives the long form.

#include <fmt/core.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "healing/common.h"

namespace unisono::testing {
namespace {

constexpr int kHosts = 8;
constexpr int kSpared = 2;  // The last hosts, whose processes live long enough to show a leak.
constexpr Seconds kCallTimeout = 1s;
constexpr Seconds kPatienceWithRanks = 2s;
constexpr int kLeftOut = 77;

struct Usage {
  size_t heap;
  size_t memory;
  size_t threads;
  size_t descriptors;
};

std::string describe(const Usage& usage) {
  return fmt::format("heap {} KiB, memory {} KiB, {} threads, {} descriptors", usage.heap >> 10, usage.memory >> 10,
                     usage.threads, usage.descriptors);
}

struct Board {
  struct Worker {
    std::atomic<uint64_t> full_steps;  // With all hosts in the job.
    std::atomic<bool> is_asked;
    Usage usage;
  };

  std::array<Worker, kHosts> workers;
  std::array<std::atomic<int64_t>, 1 << 16> owners;  // For each generation, the process of its group's rank 0.
  Id id;
};

class Worker {
 public:
  Worker(Board& board, int host) : board_(board), own_(board.workers[host]), host_(host) {}

  // Until it is killed.
  void run(bool is_first) {
    world_ = is_first ? Communicator(kJoinable) : join();
    if (is_first && host_ == 0) board_.id = world_.id();
    if (is_first) origin_ = 0;
    while (!::testing::Test::HasFailure()) {
      if (error_of([&] { work(); }).status() == UNISONO_OK) continue;
      const Error error = error_of([&] { move_to(world_.shrink(kPatienceWithRanks)); });
      if (error.status() == UNISONO_OK) continue;
      EXPECT_THAT(error, IsError(UNISONO_RANK_LOST, HasSubstr("no majority")));
      if (!::testing::Test::HasFailure()) _exit(kLeftOut);
    }
  }

 private:
  [[nodiscard]] Communicator join() const {
    if (host_ % 2 == 0) return Communicator::join(board_.id, host_, kJoinable).communicator;
    set_variable("UNISONO_ADDRESS", fmt::format("10.77.0.{}:29500", kHosts - int(host_ == kHosts - 1)));
    return Communicator::join(host_, kJoinable).communicator;
  }

  void move_to(Communicator::Survivors next) {
    world_ = std::move(next.communicator);
    if (origin_ >= 0) origin_ += int64_t(next.finished_by_all);
  }

  // All but newcomers must have the same count of calls, and no other group the same generation.
  void compare_notes() {
    std::array<int64_t, 3> most{origin_, generation_, world_.rank() == 0 ? getpid() : 0};
    world_.all_reduce(most, Op::max, {.timeout = kCallTimeout});
    if (origin_ >= 0) {
      EXPECT_EQ(origin_, most[0]);
    }
    origin_ = most[0];
    generation_ = most[1] + 1;
    world_.barrier({.timeout = kCallTimeout});
    int64_t owner = 0;
    if (!board_.owners.at(generation_).compare_exchange_strong(owner, most[2])) {
      EXPECT_EQ(owner, most[2]) << "two groups are live";
    }
  }

  void reduce_and_check() {
    const auto call = uint32_t(origin_ + world_.finished_calls());
    std::vector<uint32_t> data(1 + call * 2654435761U % (call % 16 == 1 ? 100000 : 500));
    for (uint32_t index = 0; index < data.size(); ++index) data[index] = (call + index) * (world_.rank() + 1);
    world_.all_reduce(data, Op::sum, {.timeout = kCallTimeout});
    const uint32_t factor = world_.size() * (world_.size() + 1) / 2;
    for (uint32_t index = 0; index < data.size(); ++index) ASSERT_EQ(data[index], (call + index) * factor);
  }

  // Until the communicator grows or fails.
  void work() {
    compare_notes();
    while (!::testing::Test::HasFailure()) {
      for (int call = 0; call < 2; ++call) reduce_and_check();
      if (world_.size() == kHosts) ++own_.full_steps;
      if (own_.is_asked) report_usage();
      std::this_thread::sleep_for(10ms);
      Communicator::Grown grown = world_.grow(kHosts, {.timeout = kCallTimeout});
      if (grown.communicator) return move_to(std::move(grown));
    }
  }

  void report_usage() {
    own_.usage = {mallinfo2().uordblks + mallinfo2().hblkhd, proportional_memory(),
                  size_t(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {})),
                  open_descriptors()};
    own_.is_asked = false;
  }

  Board& board_;
  Board::Worker& own_;
  int host_;
  Communicator world_ = Communicator::adopt(nullptr);
  int64_t origin_ = -1;  // The job's calls before this communicator's.
  int64_t generation_ = 0;
};

class Chaos {
 public:
  Chaos(const Hosts& hosts, uint64_t seed) : hosts_(hosts), random_(seed) {
    set_variable("WORLD_SIZE", std::to_string(kHosts));
    set_variable("UNISONO_ADDRESS", "10.77.0.1:29500");
    set_variable("UNISONO_TOKEN", "a secret");
    for (int host = 0; host < kHosts; ++host) start(host, true);
    await_health();
  }

  // In bursts of up to three, so that the later ones fall into the recovery, and a majority is always left.
  void inject(int faults) {
    while (faults > 0 && !::testing::Test::HasFailure()) {
      std::vector<std::function<void()>> repairs;
      Seconds longest = 0s;
      for (int burst = std::min(faults, below(3) == 0 ? 2 + below(2) : 1); burst > 0; --burst, --faults) {
        longest = std::max(longest, inject_one(repairs));
        std::this_thread::sleep_for(below(2) == 0 ? 100us * below(80) : 1ms * below(120));
      }
      std::this_thread::sleep_for(longest);
      for (const auto& repair : repairs) repair();
      await_health();
    }
  }

  Usage usage() {
    Board::Worker& spared = board_->workers[kHosts - 1];
    spared.is_asked = true;
    wait_until([&] { return !spared.is_asked; });
    return spared.usage;
  }

  [[nodiscard]] int left_out() const { return left_out_; }

 private:
  int below(int limit) { return int(random_() % limit); }

  void start(int host, bool is_first) {
    workers_[host].emplace([&] {
      hosts_.enter(host);
      set_variable("RANK", std::to_string(host));
      Worker(*board_, host).run(is_first);
    });
  }

  // Returns how long it is to last.
  Seconds inject_one(std::vector<std::function<void()>>& repairs) {
    const int host = below(kHosts - kSpared);
    const Seconds length = below(8) == 0 ? kCallTimeout + kPatienceWithRanks + 1s : 1ms * below(150);
    switch (below(5)) {
      case 0: hosts_.configure(below(kHosts), "ss -K -t state established > /dev/null"); return 0s;
      case 1:
        kill(workers_[host].value().pid(), SIGSTOP);
        repairs.emplace_back([this, host] { kill(workers_[host].value().pid(), SIGCONT); });
        return length;
      case 2:
        hosts_.set_connected(host, false);
        repairs.emplace_back([this, host] { hosts_.set_connected(host, true); });
        return length;
      default: start(host, false); return 0s;  // Which kills the process that was there.
    }
  }

  void replace_those_left_out() {
    for (int host = 0; host < kHosts; ++host) {
      siginfo_t exit{};
      waitid(P_PID, workers_[host].value().pid(), &exit, WEXITED | WNOHANG | WNOWAIT);
      if (exit.si_pid == 0) continue;
      if (workers_[host].value().wait() != kLeftOut) throw std::runtime_error(fmt::format("host {} failed", host));
      ++left_out_;
      start(host, false);
    }
  }

  void await_health() {
    const std::atomic<uint64_t>& steps = board_->workers.front().full_steps;
    wait_until([&, before = steps.load()] {
      replace_those_left_out();
      return steps >= before + 3;
    });
  }

  const Hosts& hosts_;
  std::mt19937_64 random_;
  std::shared_ptr<Board> board_ = across_processes<Board>();
  std::array<std::optional<Child>, kHosts> workers_;
  int left_out_ = 0;
};

int number_in(const char* variable, int fallback) {
  const char* text = secure_getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

TEST(Chaos, JobHealsFromKillsStopsCutsAndResetsAndStaysFlat) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  const int faults = number_in("CHAOS_FAULTS", 24);
  Child::longest_life += 2 * faults;
  Hosts::run(kHosts, false, [&](const Hosts& hosts) {
    Chaos chaos(hosts, number_in("CHAOS_SEED", 1));
    chaos.inject(faults / 4);
    const Usage early = chaos.usage();
    fmt::print("{}\n", describe(early));
    for (int quarter = 1; quarter < 4; ++quarter) {
      chaos.inject(faults / 4);
      fmt::print("{}\n", describe(chaos.usage()));
    }
    const Usage late = chaos.usage();
    fmt::print("{} faults left {} ranks out\n", faults, chaos.left_out());
    // Connections open as they are needed, and those to lost peers close a little later.
    EXPECT_LT(late.heap, early.heap + 16 * kMiB);
    EXPECT_LE(late.threads, early.threads + 1);
    EXPECT_LT(late.descriptors, early.descriptors + 8 * kHosts);
  });
}

}  // namespace
}  // namespace unisono::testing
