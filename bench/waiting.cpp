// What a rank costs while it waits for the network, and how soon it is awake. Both hosts must share a clock.
//
//   bench/on_hosts 2 any build/bin/waiting

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <thread>
#include <unisono/unisono.hpp>
#include <vector>

namespace {

using namespace std::chrono_literals;

double microseconds() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// From the late rank's entering the call to the waiting one's return.
double delay_after(unisono::Communicator& world, std::chrono::milliseconds pause) {
  if (world.rank() == 1) std::this_thread::sleep_for(pause);
  const double entered = world.all_reduce(world.rank() == 1 ? microseconds() : 0.0, unisono::Op::max);
  return microseconds() - entered;
}

void measure() {
  unisono::Communicator world;
  world.barrier();
  const std::clock_t before = std::clock();
  delay_after(world, 5s);
  const double share = double(std::clock() - before) / CLOCKS_PER_SEC / 5;
  std::vector<double> delays(101);
  for (size_t round = 0; round < delays.size(); ++round) delays[round] = delay_after(world, 30ms + round % 17 * 1ms);
  std::ranges::sort(delays);
  if (world.rank() != 0) return;
  std::printf("waiting: %.2f%% of a core; awake after %.0f us (median), %.0f us (9 in 10)\n", 100 * share, delays[50],
              delays[90]);
}

}  // namespace

int main() try { measure(); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
