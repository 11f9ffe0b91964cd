#pragma once

#include "paths/gpu/resources.h"

namespace unisono::impl {

// What becomes of a rank's streams once its communicator has failed. Any thread may use it, and nothing here waits.
//
// Kernels that have not begun are cancelled. Once those that have are over, every wait is ended. A stream that must not
// go on with what it has then is held at its guard until the program has learnt of the failure. If that does not
// happen, the context is ended: nothing else stops a program that only replays graphs.
class StreamRelease {
 public:
  explicit StreamRelease(GpuResources& resources) : resources_(resources) {}

  void remember(const std::shared_ptr<Copier>& copier);
  // Until it returns true, and then now and again.
  bool advance(const std::function<bool()>& is_busy);
  void acknowledge();
  // Of collectives, before the failure. After the first advance.
  [[nodiscard]] uint64_t finished_rounds() const;

 private:
  void cancel_kernels() const;
  [[nodiscard]] bool kernel_may_be_running() const;
  void end_waits();
  void stop_program();

  GpuResources& resources_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Copier>> copiers_;
  std::optional<Stopwatch> since_failure_;
  std::optional<Stopwatch> since_trap_;
  bool kernels_are_over_ = false;
  std::atomic<bool> is_acknowledged_ = false;
};

}  // namespace unisono::impl
