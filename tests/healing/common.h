#pragma once

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "support/hosts.h"

namespace unisono::testing {

inline constexpr CommunicatorOptions kJoinable{.timeout = kPatience, .joinable = true};

// A value that a test shares with the processes that it forks.
template <class T>
class AcrossForks {
 public:
  AcrossForks()
      : value_(new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) T()) {}
  AcrossForks(const AcrossForks&) = delete;
  AcrossForks& operator=(const AcrossForks&) = delete;
  ~AcrossForks() { munmap(value_, sizeof(T)); }

  T* operator->() const { return value_; }
  T& operator*() const { return *value_; }

 private:
  T* value_;
};

inline void wait_until(const std::function<bool()>& condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    if (std::chrono::steady_clock::now() - start > kPatience) throw std::runtime_error("the test waited in vain");
    std::this_thread::sleep_for(2ms);
  }
}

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
