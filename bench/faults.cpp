// How long the last rank takes to learn of a fault. Run it under UNISONO_TRANSPORTS to choose the path.
//
//   faults RANKS

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <thread>
#include <unisono/unisono.hpp>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

enum class Fault { death, other_count, other_collective };
constexpr int kRounds = 20;

// Notes when the victim caused the fault, or when a survivor heard of it.
void run_rank(unisono::Communicator& world, Fault fault, bool is_victim, Clock::time_point& moment) {
  std::vector<float> data(1024);
  world.barrier();
  if (is_victim) {
    std::this_thread::sleep_for(50ms + getpid() % 20 * 1ms);
    moment = Clock::now();
    if (fault == Fault::death) raise(SIGKILL);
    if (fault == Fault::other_count) data.resize(data.size() * 80);
  }
  try {
    is_victim&& fault == Fault::other_collective ? world.fan_out((world.rank() + 1) % world.size())
                                                 : world.all_reduce(data, unisono::Op::sum);
  } catch (const unisono::Error&) {
    if (!is_victim) moment = Clock::now();
  }
}

double milliseconds_until_all_know(int ranks, int victim, Fault fault, std::span<Clock::time_point> moments) {
  const unisono::Id id = unisono::create_id();
  std::ranges::fill(moments, Clock::time_point::max());
  for (int rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    unisono::Communicator world(id, rank, ranks, {.timeout = 10s});
    run_rank(world, fault, rank == victim, moments[rank]);
    world = unisono::Communicator::adopt(nullptr);
    _exit(0);
  }
  for (int rank = 0; rank < ranks; ++rank) wait(nullptr);
  return std::chrono::duration<double, std::milli>(std::ranges::max(moments) - moments[victim]).count();
}

}  // namespace

int main(int argc, char** argv) try {
  const int ranks = argc > 1 ? std::stoi(argv[1]) : 4;
  void* const shared =
      mmap(nullptr, ranks * sizeof(Clock::time_point), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (const auto& [fault, name] : {std::pair{Fault::death, "death"},
                                    {Fault::other_count, "other count"},
                                    {Fault::other_collective, "other collective"}}) {
    std::vector<double> times(kRounds);
    for (int round = 0; round < kRounds; ++round) {
      times[round] = milliseconds_until_all_know(ranks, round % ranks, fault,
                                                 {static_cast<Clock::time_point*>(shared), size_t(ranks)});
    }
    std::ranges::sort(times);
    std::printf("%s: median %.2f ms, worst %.2f ms\n", name, times[kRounds / 2], times.back());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
