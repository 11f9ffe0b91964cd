#pragma once

#include <mutex>

#include "comm/gpu_joining.h"
#include "comm/host_paths.h"
#include "paths/gpu/gpu.h"
#include "paths/staged/pipeline.h"

namespace unisono::impl {

// Takes every call in which some rank may have a GPU buffer. The ranks first tell each other where their buffers are,
// and the call then stays on the GPUs, or is staged, or turns out to be an ordinary host call.
class GpuDispatch final : public Path, public Launcher {
 public:
  // `on_first_use` runs once, when this rank first has a GPU.
  GpuDispatch(HostPaths& host, const PathWiring& paths, const GpuWiring& wiring, std::function<void()> on_first_use);

  // Fills in the placement and the residence. Throws, with nothing done, if the call cannot work.
  void admit(Call& call);
  // Where ranks may differ in placement: whether a call on host memory must come here too.
  [[nodiscard]] bool must_ask(const Call& call) const;

  // Whether the call's copies can be enqueued before its turn has come. It needs all earlier calls to be like that.
  [[nodiscard]] bool can_stage_ahead(const Call& call) const;
  // `start_host_half` hands the call to the scheduler.
  void stage_ahead(Call& call, const std::function<void()>& start_host_half);

  void start(const Call& call, Route& taken) override;
  Progress advance() override;
  [[nodiscard]] std::vector<int> awaited() const override;
  bool abandon() noexcept override;

  Steps carry(Rendezvous& rendezvous);

  // Whether a blocking collective must become a request, to get a launch.
  [[nodiscard]] bool needs_launch(const Call& call) const;
  void prepare(std::span<Call* const> calls, bool may_be_direct) override;
  void acknowledge_failure() const override;
  // Collective, for a communicator whose calls go ahead: sets up now what its first calls would. See
  // Gpu::trust_messages.
  void join_now(void* context);
  // On the thread of a GpuJoining.
  Steps join(void* context, HostGather gather) const { return gpu()->join(context, std::move(gather)); }

  void make_gpu_once();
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
    uint64_t is_alone;  // Its request has nothing that must go before or after it.
  };

  [[nodiscard]] bool is_short_and_mixed(const Call& call) const;
  [[nodiscard]] bool is_root_of_short_host_scatter(const Call& call) const;
  [[nodiscard]] bool is_surely_staged(const Call& call) const;
  [[nodiscard]] Facts facts(bool kernels_reach) const {
    return {.on_gpu = true, .kernels_reach = kernels_reach, .gpus_are_joined = !join_failed_};
  }
  [[nodiscard]] bool can_ever_go_ahead() const;
  [[nodiscard]] std::optional<GpuRoute> route_ahead(const Call& call) const;
  Steps join_for(const Call& call);
  void take_in_join();
  Steps run_ahead(const Call& call, GpuRoute route, bool is_agreed, Route& taken);
  Steps agree(const Call& call, bool is_agreed);
  std::optional<uint64_t> take_chunk_staged_ahead();
  [[nodiscard]] size_t longest_block(const Call& call) const;
  [[nodiscard]] size_t slot_bytes() const;
  std::unique_ptr<Pipeline> make_pipeline(const Call& call, size_t longest);

  [[nodiscard]] std::optional<Route> route_without_asking(const Call& call) const;
  Steps interrupt_host_ranks(const Call& call);
  Steps follow_short_host_scatter(const Call& call, Route& taken, bool& is_done);
  Steps meet_host_ranks(const Call& call, Route& taken, bool& is_done);
  Steps run(const Call& call, Route& taken);
  Steps run_over_parts(const Call& call, Route& taken);
  Steps run_step_on_gpu(const Call& whole, Arguments arguments, void* stream, size_t longest);
  Steps compare_lengths(const Call& call);
  Steps stage(const Call& call, size_t longest, std::optional<uint64_t> first_chunk);
  Steps stage_message(Rendezvous& rendezvous);

  HostPaths& host_;
  const Topology& topology_;
  const Policy& policy_;
  GpuWiring wiring_;
  std::function<void()> on_first_use_;
  const Roster& roster_;
  bool alone_in_process_;
  std::once_flag gpu_made_;
  std::unique_ptr<Gpu> gpu_;
  std::atomic<Gpu*> published_gpu_ = nullptr;
  std::atomic<bool> join_failed_ = false;
  std::unique_ptr<Topology> with_gpus_;  // Once they are joined.
  std::atomic<bool> is_joined_ = false;  // Says the same to callers' threads.
  std::mutex ahead_mutex_;
  std::list<uint64_t> staged_ahead_;  // The first chunk of each such call that has not begun.
  std::optional<Stopwatch> since_failure_;
  std::optional<Stopwatch> since_release_;
  std::shared_ptr<Copier> host_copier_;
  bool on_gpu_path_ = false;
  bool is_interrupting_ = false;
  std::optional<int> awaited_root_;
  Path* unasked_ = nullptr;  // The host path of a call that has begun without asking.
  const Call* call_ = nullptr;
  Route* taken_ = nullptr;
  Steps steps_;
};

}  // namespace unisono::impl
