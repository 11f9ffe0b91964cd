#pragma once

#include <atomic>
#include <csignal>
#include <thread>

#include "support/hosts.h"
#include "support/steps.h"

namespace unisono::testing {

inline constexpr CommunicatorOptions kJoinable{.timeout = kPatience, .joinable = true};

// Collective, as is the next.
inline void await_newcomers(Communicator& world, int count) {
  for (int look = 0; world.newcomers() != count; ++look) {
    if (look * 2ms > kPatience) throw std::runtime_error("the newcomers did not come");
    std::this_thread::sleep_for(2ms);
  }
}

// Returns the calls that all had finished at the last admission.
inline uint64_t grow_to(Communicator& world, int size) {
  uint64_t finished = 0;
  for (int look = 0; world.size() < size; ++look) {
    if (look * 2ms > kPatience) throw std::runtime_error("the newcomers did not come");
    auto [grown, finished_by_all] = world.grow(size);
    finished = finished_by_all;
    grown ? void(world = std::move(grown)) : std::this_thread::sleep_for(2ms);
  }
  return finished;
}

inline std::vector<int> names_in(Communicator& world, int own_name) {
  std::vector<int> names(world.size());
  world.all_gather(std::array{own_name}, names);
  return names;
}

inline void expect_loss_and_shrink(Communicator& world) {
  const Error error = error_of([&] {
    for (int call = 0; call * 1ms < kPatience; ++call, std::this_thread::sleep_for(1ms)) world.barrier();
  });
  EXPECT_THAT(error.status(), ::testing::AnyOf(UNISONO_RANK_LOST, UNISONO_ABORTED)) << error.what();
  world = world.shrink().communicator;
}

inline constexpr int kKilled = 128 + SIGKILL;

}  // namespace unisono::testing
