#pragma once

#include "engine/path.h"
#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Collectives on host memory between the ranks of one host, other than short ones.
class SharedMemoryPath final : public Path {
 public:
  SharedMemoryPath(Lockstep& lockstep, const PathWiring& wiring);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override;

 private:
  // Of the window of heaps. All ranks know the same.
  enum class WindowState { unknown, being_opened, open, unreachable };

  void follow_route();
  void reroute(bool buffers_are_mapped);
  bool shares_heap();
  bool open_window();
  bool agree_on_window();

  PathWiring wiring_;
  LocalCall local_;
  size_t cache_per_rank_;
  Route* taken_ = nullptr;
  Algorithm algorithm_ = nullptr;
  size_t step_ = 0;
  Outcome outcome_ = Outcome::posted;
  WindowState window_state_ = WindowState::unknown;
  std::optional<Stopwatch> since_failure_;
};

}  // namespace unisono::impl
