#pragma once

#include <thread>

#include "engine/request.h"
#include "paths/gpu/gpu.h"

namespace unisono::impl {

// Runs Gpu::join on a thread of its own, over messages. A collective would not do, since a message may be what needs it
// first, and the ranks' other collectives go on meanwhile.
class GpuJoining final : public Joining {
 public:
  using Join = std::function<Steps(void* context, HostGather gather)>;

  GpuJoining(Scheduler& scheduler, Join join) : scheduler_(scheduler), join_(std::move(join)) {}
  ~GpuJoining() override { stop(); }

  void start(void* context) override;
  [[nodiscard]] bool is_over() const override { return is_over_; }
  [[nodiscard]] bool is_overdue() const override;
  // For good. It takes back the receives that no rank has answered.
  void stop();

 private:
  void run(void* context);
  Steps gather(const void* mine, void* all, size_t bytes);
  Steps pass(Collective direction, int first_peer, int peers, std::byte* data, size_t bytes, size_t stride);

  Scheduler& scheduler_;
  Join join_;
  mutable std::mutex mutex_;
  std::thread thread_;
  std::optional<Stopwatch> since_start_;
  std::shared_ptr<Request> request_;  // The thread's.
  std::atomic<bool> all_have_come_ = false;
  std::atomic<bool> is_over_ = false;
  std::atomic<bool> is_stopping_ = false;
};

}  // namespace unisono::impl
