#pragma once

#include <functional>

namespace unisono::tools {

inline constexpr int kMostLocalRanks = 1024;

struct LaunchOptions {
  int ranks = 1;
  bool bind = true;
  bool keep_going = false;  // A rank's failure ends no other.
  int replacements = 0;     // How many failed ranks may be started again, as newcomers. It implies `keep_going`.
};

// Forks the ranks of a job and looks after them until all have ended. Each runs `body(rank)` and exits with its result.
// Returns the status of the first that failed, as a shell reports it; with `keep_going`, 0 if any rank succeeded.
int launch(const LaunchOptions& options, const std::function<int(int rank)>& body);

}  // namespace unisono::tools
