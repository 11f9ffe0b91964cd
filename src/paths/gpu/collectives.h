#pragma once

#include "paths/gpu/plan_runner.h"
#include "paths/gpu/resources.h"

namespace unisono::impl {

// Collectives that stay on the GPUs, and are enqueued once all ranks have made them.
//
// The threads of a host's ranks meet in shared memory, where they submit their buffers and streams. On each GPU, the
// lowest rank of each process, its delegate, then joins the streams of that process into its own with events; the
// delegates' streams meet through the flag page; and the leader does the work for all.
//
// The contexts of one process share the GPU's addresses, so only other processes' buffers need mapping.
//
// Within a process every wait is enqueued after what it waits for, so streams that share a hardware queue cannot block
// each other. Whatever may synchronize a context (loading, mapping, unmapping) is over before any stream waits. Events
// cannot tie separate graphs together, so in a captured call every rank is a delegate.
class GpuCollectives {
 public:
  GpuCollectives(GpuResources& resources, const Census& census);

  // In the call's context.
  Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block);
  [[nodiscard]] bool waits_for_others() const { return synchronizing_ && !resources_.lockstep.all_posted(); }
  [[nodiscard]] std::vector<int> awaited() const;
  // The ranks are all threads on one GPU, whose streams meet by events alone.
  [[nodiscard]] bool has_only_events() const { return delegates_.size() == 1 && layout_.count() == 1; }
  // Of the latest eager call. Any thread may ask.
  [[nodiscard]] uint64_t latest_number() const { return latest_number_; }

 private:
  struct Submission : PartyPost {
    CUstream stream;
    CUevent handover;
    std::array<bool, 2> bounced;  // It is the owner's bounce buffer, which holds one piece of each block.
    bool needs_time;              // For something that may synchronize.
  };

  [[nodiscard]] bool is_leader() const { return layout_.mates.front() == roster_.rank; }
  [[nodiscard]] bool is_captured() const { return call_->placement == Placement::cuda_graph; }
  [[nodiscard]] bool is_delegate() const { return is_captured() || process_mates_.front() == roster_.rank; }
  [[nodiscard]] bool uses_flags() const { return is_captured() || !has_only_events(); }
  [[nodiscard]] std::span<const int> followers() const {
    return std::span(is_captured() ? layout_.mates : delegates_).subspan(1);
  }
  [[nodiscard]] const Submission& submission_of(int rank) const { return submissions_[roster_.local_rank_of(rank)]; }

  bool switch_to(std::shared_ptr<Workspace> workspace);
  void prepare();
  bool post_submission(bool context_changed);
  bool review_submissions();
  Steps receive_parties();
  void compare_replays();
  Steps synchronize_ranks(bool has_notices = false);
  void copy_bounced(Buffer buffer, size_t first);
  void gather_streams();
  Steps work(size_t first, size_t end);
  void launch(size_t first, size_t end);
  void scatter_streams();

  GpuResources& resources_;
  const Roster& roster_;
  const GpuLayout& layout_;
  CUuuid device_;
  NcclComm* comm_;
  std::vector<int> delegates_;
  std::vector<int> process_mates_;
  bool host_has_threads_ = false;
  PlanRunner plans_;
  std::shared_ptr<Workspace> workspace_;
  uint64_t rounds_ = 0;  // Eager ones.
  std::atomic<uint64_t> latest_number_ = 0;

  const Call* call_ = nullptr;
  Method method_ = Method::one_kernel;
  PlanRunner::Shape shape_;
  CUstream stream_ = nullptr;
  Geometry geometry_;
  std::array<CUdeviceptr, 2> addresses_{};
  std::vector<Submission> submissions_;  // By local rank.
  std::vector<Party> parties_;
  bool any_bounced_ = false;
  bool synchronizing_ = false;
  KernelArguments arguments_{};
};

}  // namespace unisono::impl
