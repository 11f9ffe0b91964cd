// Keeps computing while ranks are killed: sums 4 / (1 + x^2) over [0, 1] to get pi, a batch of points per step.
//
//   unisono run -n 4 --keep-going -- unisono-survivors
//
// Kill any of the processes meanwhile. The others shrink, agree where they were, and share the work anew.

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <numbers>
#include <thread>
#include <unisono/unisono.hpp>

namespace {

constexpr int kSteps = 100;
constexpr int kPointsPerStep = 100000;
constexpr double kWidth = 1.0 / kSteps / kPointsPerStep;

double own_share(int step, int rank, int ranks) {
  double sum = 0;
  for (int point = rank; point < kPointsPerStep; point += ranks) {
    const double x = (double(step) * kPointsPerStep + point + 0.5) * kWidth;
    sum += 4 / (1 + x * x) * kWidth;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Leaves you time to kill someone.
  return sum;
}

}  // namespace

int main() try {
  unisono::Communicator world;
  std::printf("rank %d is process %d\n", world.rank(), getpid());
  std::fflush(stdout);

  // Each step is one call. A failure can leave some ranks a call ahead, so the sums of all steps are kept.
  std::vector<double> totals{0};
  size_t totals_at_creation = totals.size();
  while (totals.size() <= kSteps) {
    try {
      const double share = own_share(int(totals.size()) - 1, world.rank(), world.size());
      totals.push_back(totals.back() + world.all_reduce(share, unisono::Op::sum));
    } catch (const unisono::Error& error) {
      if (error.status() != UNISONO_RANK_LOST && error.status() != UNISONO_TIMED_OUT &&
          error.status() != UNISONO_ABORTED)
        throw;
      auto [survivors, finished_by_all] = world.shrink();
      world = std::move(survivors);
      totals.resize(totals_at_creation += finished_by_all);
      if (world.rank() == 0)
        std::printf("%s\n%d ranks go on from step %zu\n", error.what(), world.size(), totals.size() - 1);
      std::fflush(stdout);
    }
  }
  const bool right = std::abs(totals.back() - std::numbers::pi) < 1e-10;
  if (world.rank() == 0)
    std::printf("pi is %.10f, by %d ranks: %s\n", totals.back(), world.size(), right ? "right" : "WRONG");
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
