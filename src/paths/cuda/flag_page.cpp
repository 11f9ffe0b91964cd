#include "paths/cuda/flag_page.h"

#include <set>

#include "base/time.h"

namespace unisono::impl {

std::vector<int> find_delegates(const Roster& roster) {
  std::vector<int> delegates;
  std::set<uint64_t> processes;
  for (int rank = 0; rank < roster.size(); ++rank) {
    if (processes.insert(roster.members[rank].process).second) delegates.push_back(rank);
  }
  return delegates;
}

void release_streams(FlagPage& page, const Roster& roster) {
  page.cancelled = 1;
  const size_t followers = std::min<size_t>(find_delegates(roster).size() - 1, page.ready.size());
  const auto kernel_may_be_running = [&] {
    const uint32_t done = page.done.phase;
    return followers != 0 && std::all_of(page.ready.begin(), page.ready.begin() + ptrdiff_t(followers),
                                         [&](const FlagPage::Flag& ready) { return ready.phase != done; });
  };
  // A kernel that began before the cancellation still writes to the buffers. None runs this long.
  constexpr Seconds kLongestKernel = 250ms;
  for (const Stopwatch stopwatch; kernel_may_be_running() && stopwatch.elapsed() < kLongestKernel;) {
    std::this_thread::sleep_for(1ms);
  }
  page.done.released = 1;
  for (FlagPage::Flag& ready : page.ready) ready.released = 1;
}

}  // namespace unisono::impl
