// Ways to order a test's threads and processes that do not go through the library.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "support/job.h"

namespace unisono::testing {

inline bool eventually(const std::function<bool()>& holds, Seconds limit = kPatience) {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + limit; Clock::now() < end; std::this_thread::sleep_for(1ms)) {
    if (holds()) return true;
  }
  return holds();
}

inline void wait_until(const std::function<bool()>& holds) {
  if (!eventually(holds)) throw std::runtime_error("the test waited in vain");
}

// Zeroed pages. Touching them after their end crashes.
inline std::shared_ptr<uint8_t> map_pages(size_t bytes, int sharing = MAP_PRIVATE) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<uint8_t*>(memory), [bytes](uint8_t* pages) { munmap(pages, bytes); }};
}

// One object for this process and those that it forks later.
template <class T>
std::shared_ptr<T> across_processes() {
  const std::shared_ptr<uint8_t> pages = map_pages(sizeof(T), MAP_SHARED);
  return {pages, new (pages.get()) T};
}

// A count that threads and processes raise and wait for. A rank that is to die meets the others here first: that its
// own call has returned does not mean that theirs have, and its death may end those.
class Steps {
 public:
  void take() const { ++*taken_; }
  [[nodiscard]] int taken() const { return *taken_; }
  void await(int count) const {
    wait_until([&] { return taken() >= count; });
  }
  void meet(int count) const {
    take();
    await(count);
  }

 private:
  std::shared_ptr<std::atomic<int>> taken_ = across_processes<std::atomic<int>>();
};

}  // namespace unisono::testing
