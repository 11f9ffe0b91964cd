// Short by default. FAULT_ROUNDS=1000 and SOAK_SECONDS=600 give the long forms.

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/conformance.h"
#include "support/hosts.h"

namespace unisono::testing {
namespace {

int amount(const char* variable, int fallback) {
  const char* text = secure_getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

bool has_shared_mapping() {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find("memfd:unisono") != std::string::npos;
}

enum class Fault { kill, stop, cut };

// Every result that a call reports as a success is compared with the reference.
void compute_until_failure(const Id& id, int rank, int ranks, int victim, uint64_t seed, int ready_pipe) {
  const size_t descriptors = open_descriptors();
  {
    Communicator world(id, rank, ranks, {.timeout = kPatience});
    EXPECT_EQ(write(ready_pipe, "r", 1), 1);
    struct : Buffers {
      unisono_options options() override { return {.size = sizeof(unisono_options), .timeout = 0.8}; }
    } impatient;
    const Error error = error_of([&] { expect_random_calls_conform(world, 1000000, 1 << 19, impatient, seed); });
    EXPECT_THAT(error.status(), ::testing::AnyOf(UNISONO_RANK_LOST, UNISONO_TIMED_OUT)) << error.what();
    if (rank != victim) {
      EXPECT_THAT(error.what(), ContainsRegex("rank " + std::to_string(victim) +
                                              "( [^\n]* died|: +(does not respond|cannot be reached))"));
    }
  }
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_FALSE(has_shared_mapping());
}

void run_one_fault(const Hosts& hosts, uint64_t seed) {
  Random random(seed);
  const int ranks = 3 + int(random() % 3);
  const int victim = int(random() % ranks);
  const auto fault = Fault(random() % 3);
  const bool networked = fault == Fault::cut || random() % 2 == 0;
  SCOPED_TRACE(::testing::Message() << "seed " << seed << ", fault " << int(fault) << ", networked " << networked);

  // The victim has a host to itself if it is to be cut off.
  std::vector<int> host_of(ranks);
  for (int rank = 0; rank < ranks && networked; ++rank)
    host_of[rank] = fault == Fault::cut && rank == victim ? 2 : int(random() % 2);
  std::array<int, 2> ready{};
  ASSERT_EQ(pipe(ready.data()), 0);
  hosts.enter(0);
  const Id id = create_id(networked ? Reach::any_host : Reach::this_host);
  std::vector<Child> children;
  children.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&] {
      hosts.enter(host_of[rank]);
      compute_until_failure(id, rank, ranks, victim, seed, ready[1]);
    });
  }
  close(ready[1]);
  for (int rank = 0, byte = 0; rank < ranks; ++rank) ASSERT_EQ(read(ready[0], &byte, 1), 1);
  close(ready[0]);

  std::this_thread::sleep_for(random() % 30000 * 1us);
  if (fault == Fault::cut) {
    hosts.set_connected(2, false);
  } else {
    kill(children[victim].pid(), fault == Fault::kill ? SIGKILL : SIGSTOP);
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == victim && fault != Fault::cut) continue;
    EXPECT_EQ(children[rank].wait(), 0) << "rank " << rank;
  }
  if (fault == Fault::cut) hosts.set_connected(2, true);
}

TEST(Endurance, RandomFaultsNeverHangLieOrLeak) {
  const ScopedVariable quiet("UNISONO_LOG", "off");
  constexpr int kRoundsPerNetwork = 20;
  const int first = amount("FAULT_SEED", 0);
  for (int batch = first; batch < first + amount("FAULT_ROUNDS", kRoundsPerNetwork); batch += kRoundsPerNetwork) {
    Hosts::run(3, false, [&](const Hosts& hosts) {
      for (int seed = batch; seed < batch + kRoundsPerNetwork; ++seed) run_one_fault(hosts, seed);
      EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process is left";
    });
  }
}

void mixed_calls(Communicator& world, uint64_t seed) {
  expect_random_calls_conform(world, 2 * kKindCount, 1 << 18, seed);
  const std::vector<int> sent(seed * 977 % 30000, world.rank());
  std::vector<int> received(sent.size());
  group([&] {
    world.send(sent, (world.rank() + 1) % world.size(), int(seed));
    world.receive(received, (world.rank() + world.size() - 1) % world.size(), int(seed));
  });
  EXPECT_EQ(received, std::vector<int>(sent.size(), (world.rank() + world.size() - 1) % world.size()));
  Communicator part = world.split(world.rank() / 2);
  expect_random_calls_conform(part, 6, 1 << 18, seed);
}

TEST(Endurance, MemoryStaysFlatOverMixedCalls) {
  const Seconds duration(amount("SOAK_SECONDS", 4));
  Child::longest_life += Seconds(duration).count();
  Hosts::run(2, false, [&](const Hosts& hosts) {
    hosts.run_ranks({0, 0, 1, 1}, [&](Communicator& world) {
      // A process takes its pool of copies for resending once it has sent a few megabytes.
      std::vector<char> much(size_t{64} << 20);
      for (int round = 0; round < 2; ++round) world.all_to_all(much, much);
      much = std::vector<char>();
      const auto start = std::chrono::steady_clock::now();
      uint64_t seed = 0;
      const auto run_until = [&](Seconds end) {
        while (world.broadcast(std::chrono::steady_clock::now() - start < end, 0) || seed < 20)
          mixed_calls(world, seed++);
        return std::pair(mallinfo2().uordblks + mallinfo2().hblkhd, proportional_memory());
      };
      const auto [heap_early, memory_early] = run_until(duration / 4);
      const auto [heap_late, memory_late] = run_until(duration);
      EXPECT_LT(heap_late, heap_early + (size_t{4} << 20));
      EXPECT_LT(memory_late, memory_early + (size_t{8} << 20));
      std::printf("rank %d, %zu rounds: heap %zu to %zu KiB, memory %zu to %zu KiB\n", world.rank(), seed,
                  heap_early >> 10, heap_late >> 10, memory_early >> 10, memory_late >> 10);
    });
  });
}

}  // namespace
}  // namespace unisono::testing
