#pragma once

#include "paths/shared_memory/local_call.h"

namespace unisono::impl {

// Collectives on host memory between the ranks of one host, in as many steps as their length needs.
class SharedMemoryPath final : public Path {
 public:
  // `one_step` takes the calls that turn out to suit it.
  SharedMemoryPath(LocalCall& local, Path& one_step, const PathWiring& wiring)
      : wiring_(wiring), local_(local), one_step_(one_step) {}

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override;

 private:
  // Of the window of heaps. All ranks know the same.
  enum class WindowState { unknown, being_opened, open, unreachable };

  bool suits_one_step(const Call& call);
  void follow_route();
  void reroute(const Facts& facts);
  void begin_again_with_slots();
  [[nodiscard]] bool prefers_kernel() const;
  bool shares_heap();
  bool open_window();
  bool agree_on_window();
  [[nodiscard]] bool is_pairwise() const { return info(local_.call->collective).lengths == Lengths::pairwise; }
  bool learn_from_first_step();
  Progress await_posts();
  void take_step();

  PathWiring wiring_;
  LocalCall& local_;
  Path& one_step_;
  size_t last_level_cache_ = last_level_cache_bytes();
  Route* taken_ = nullptr;
  Algorithm algorithm_ = nullptr;
  size_t step_ = 0;
  Outcome outcome_ = Outcome::posted;
  WindowState window_state_ = WindowState::unknown;
  bool kernel_has_refused_ = false;  // All ranks know the same, and of the next.
  std::optional<int> last_reduce_root_;
  bool is_in_one_step_ = false;
  std::optional<Stopwatch> since_failure_;
};

}  // namespace unisono::impl
