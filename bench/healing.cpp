// How long a job stands still when a rank is killed, and when a waiting newcomer is admitted.
//
//   unisono run -n 4 -- healing
//   bench/on_hosts 8 any healing
//
// Each process that the launcher starts keeps a child as its rank, and replaces it when that has killed itself.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <thread>
#include <unisono/unisono.hpp>

namespace {

using namespace std::chrono_literals;
using unisono::Communicator;
using unisono::Op;

constexpr int kRounds = 20;

// The hosts must share this clock, as namespaces do.
double now() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// What the members hand on to a newcomer.
struct Record {
  double rounds = 0;
  std::array<double, kRounds> recoveries{};
  std::array<double, kRounds> admissions{};
};

struct Legacy {
  unisono::Id id;
  int rank;
};

void share(Communicator& world, Record& record) {
  world.all_reduce(std::span(&record.rounds, sizeof record / sizeof(double)), Op::max);
}

void lose_and_replace(Communicator& world, Record& record) {
  const auto round = size_t(record.rounds++);
  const double moment = world.all_reduce(now(), Op::max) + 50;
  if (world.rank() == int(round) % world.size()) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(moment - now()));
    raise(SIGKILL);
  }
  try {
    world.barrier();
  } catch (const unisono::Error&) {
    world = world.shrink().communicator;
  }
  std::ignore = world.all_reduce(1.0F, Op::sum);
  record.recoveries.at(round) = now() - moment;

  for (int look = 0; look < 2000 && world.newcomers() == 0; ++look) std::this_thread::sleep_for(5ms);
  const double start = now();
  world = world.grow().communicator;
  std::ignore = world.all_reduce(1.0F, Op::sum);
  record.admissions.at(round) = now() - start;
  share(world, record);
}

void report(const char* what, std::array<double, kRounds> times) {
  std::ranges::sort(times);
  std::printf("%s: median %.1f ms, worst %.1f ms\n", what, times[kRounds / 2], times.back());
}

// A rank leaves its successor the id of the job's present hosts.
int run_rank(bool is_first, Legacy& legacy) try {
  const unisono::CommunicatorOptions options{.timeout = 20s, .joinable = true};
  Communicator world =
      is_first ? Communicator(options) : Communicator::join(legacy.id, legacy.rank, options).communicator;
  Record record;
  if (!is_first) {
    std::ignore = world.all_reduce(1.0F, Op::sum);
    share(world, record);
  }
  legacy = {world.id(), world.rank()};
  while (record.rounds < kRounds) lose_and_replace(world, record);
  if (world.rank() != 0) return 0;
  report("from a kill to the next finished all_reduce", record.recoveries);
  report("from grow to the next finished all_reduce", record.admissions);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace

int main() {
  auto* const legacy =
      static_cast<Legacy*>(mmap(nullptr, sizeof(Legacy), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int life = 0; life <= kRounds; ++life) {
    if (fork() == 0) return run_rank(life == 0, *legacy);
    int status = 0;
    wait(&status);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) return int{status != 0};
  }
  return 1;
}
