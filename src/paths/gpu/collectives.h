#pragma once

#include "cuda/memory/imports.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/plan_runner.h"
#include "paths/gpu/workspace.h"

namespace unisono::impl {

// Collectives that stay on the GPUs.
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
  // `comm` is null except on the leaders of several GPUs.
  GpuCollectives(const GpuWiring& wiring, GpuLayout layout, const CUuuid& device, Nccl& nccl, NcclComm* comm);

  // In the call's context.
  Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block,
            Workspaces& workspaces, const HostGather& gather);
  [[nodiscard]] bool waits_for_others() const { return synchronizing_ && !wiring_.lockstep.all_posted(); }
  [[nodiscard]] std::vector<int> awaited() const;
  [[nodiscard]] const GpuLayout& layout() const { return layout_; }

  // Once kernels are cancelled. Neither needs a CUDA call.
  [[nodiscard]] bool kernel_may_be_running() const;
  void release_streams() const;

 private:
  struct Submission {
    CUstream stream;
    CUevent handover;
    std::array<BufferHandle, 2> buffers;  // Input, output.
    size_t count;
    std::array<std::byte, 16> factor;
    std::array<bool, 4> has_array;
    bool in_place;
    bool needs_time;  // For something that may synchronize.
  };

  // The rest is read only where there is any.
  struct FullSubmission {
    Submission submission;
    ExportChanges changes;
  };

  [[nodiscard]] bool is_leader() const { return layout_.mates.front() == roster_.rank; }
  [[nodiscard]] bool is_captured() const { return call_->placement == Placement::cuda_graph; }
  [[nodiscard]] bool is_delegate() const { return is_captured() || process_mates_.front() == roster_.rank; }
  [[nodiscard]] bool uses_flags() const { return is_captured() || delegates_.size() > 1 || layout_.count() > 1; }
  [[nodiscard]] std::span<const int> followers() const {
    return std::span(is_captured() ? layout_.mates : delegates_).subspan(1);
  }
  [[nodiscard]] FlagPage::RankFlags& flags_of(int rank) const {
    return wiring_.flag_page.ranks[roster_.local_rank_of(rank)];
  }
  [[nodiscard]] const Submission& submission_of(int rank) const { return submissions_[roster_.local_rank_of(rank)]; }

  bool switch_to(std::shared_ptr<Workspace> workspace);
  void prepare();
  void post_submission(bool context_changed);
  bool review_submissions();
  void receive_party(Party& party, int rank, const FullSubmission& full);
  Steps synchronize_ranks();
  void copy_bounced(Buffer buffer, size_t first);
  void gather_streams();
  Steps work(size_t first, size_t end);
  void launch(size_t first, size_t end);
  void scatter_streams();

  GpuWiring wiring_;
  const Roster& roster_;
  GpuLayout layout_;
  CUuuid device_;
  Nccl& nccl_;
  NcclComm* comm_;
  std::vector<int> delegates_;
  std::vector<int> process_mates_;
  bool host_has_threads_ = false;
  PlanRunner plans_;
  std::shared_ptr<Workspace> workspace_;
  ExportTable exports_;
  std::vector<ImportTable> imports_;
  uint32_t phase_ = 1;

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
