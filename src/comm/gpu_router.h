#pragma once

#include <mutex>

#include "comm/host_paths.h"
#include "paths/cuda/gpu.h"
#include "paths/staged/pipeline.h"

namespace unisono::impl {

// Takes every call in which some rank may have a GPU buffer. The ranks first tell each other where their buffers are,
// and the call then stays on the GPUs, or is staged, or turns out to be an ordinary host call.
class GpuRouter final : public Path {
 public:
  GpuRouter(HostPaths& host, const GpuWiring& wiring);

  // Fills in the placement and the residence. Throws, with nothing done, if the call cannot work.
  void admit(Call& call);
  // Where ranks may differ in placement: whether a call on host memory must come here too.
  [[nodiscard]] bool must_ask(const Call& call) const;

  // Whether the call's copies can be enqueued before its turn has come. It needs all earlier calls to be like that.
  [[nodiscard]] bool can_stage_ahead(const Call& call) const;
  // `start_host_half` hands the call to the scheduler.
  void stage_ahead(Call& call, const std::function<void()>& start_host_half);

  void start(const Call& call) override { steps_ = run(call); }
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  [[nodiscard]] const char* name() const override { return "GPU"; }
  void abandon() noexcept override;

  Steps carry(Conversation& conversation);

  // Null until the first GPU call. Any thread may ask.
  [[nodiscard]] Gpu* gpu() const { return published_gpu_; }
  // For GPU work that never ends: freeing what a busy stream refers to would wait for that stream.
  void leak_gpu() { std::ignore = gpu_.release(); }

 private:
  // The maximum of each over all ranks.
  struct Poll {
    uint64_t longest_block;
    uint64_t needs_staging;
    uint64_t uses_gpu;
  };

  [[nodiscard]] bool is_short_and_mixed(const Call& call) const;
  [[nodiscard]] bool is_surely_staged(const Call& call) const;
  [[nodiscard]] size_t longest_block(const Call& call) const;
  [[nodiscard]] size_t slot_bytes() const;
  std::unique_ptr<Pipeline> make_pipeline(const Call& call, size_t longest);

  Steps run(const Call& call);
  Steps compare_lengths(const Call& call);
  Steps stage(const Call& call, size_t longest);
  Steps stage_message(Conversation& conversation);

  HostPaths& host_;
  GpuWiring wiring_;
  const Roster& roster_;
  bool alone_in_process_;
  std::once_flag gpu_made_;
  std::unique_ptr<Gpu> gpu_;
  std::atomic<Gpu*> published_gpu_ = nullptr;
  std::atomic<bool> no_gpu_path_;
  bool joined_ = false;
  std::shared_ptr<Copier> host_copier_;
  bool on_gpu_path_ = false;
  Steps steps_;
};

}  // namespace unisono::impl
