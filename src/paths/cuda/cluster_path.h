#pragma once

#include "paths/cuda/gpu.h"
#include "paths/cuda/imports.h"
#include "paths/cuda/plan_runner.h"
#include "paths/cuda/workspace.h"

namespace unisono::impl {

// Collectives that stay on the GPUs.
//
// The threads of a host's ranks meet in shared memory, where they offer their buffers and streams. In each cluster, the
// lowest rank of each process, its delegate, then joins the streams of that process into its own with events; the
// delegates' streams meet through the flag page; and the leader does the work for all.
//
// The contexts of one process share the GPU's addresses, so only other processes' buffers need mapping.
//
// Within a process every wait is enqueued after what it waits for, so streams that share a hardware queue cannot block
// each other. Whatever may synchronize a context (loading, mapping, unmapping) is over before any stream waits. Events
// cannot tie separate graphs together, so in a captured call every rank is a delegate.
class ClusterPath {
 public:
  // `comm` is null except on the leaders of several clusters.
  ClusterPath(const GpuWiring& wiring, Clusters clusters, const CUuuid& device, Nccl& nccl, NcclComm* comm);

  // In the call's context.
  Steps run(const Call& call, size_t longest_block, Workspaces& workspaces, const HostGather& gather);
  [[nodiscard]] bool waits_for_others() const { return meeting_ && !wiring_.lockstep.all_posted(); }
  [[nodiscard]] std::vector<int> awaited() const;
  [[nodiscard]] const Clusters& clusters() const { return clusters_; }

  // Once kernels are cancelled. Needs no CUDA call.
  void release_streams() const;

 private:
  enum class Method { one_kernel, nccl_collective, plan };

  struct Offer {
    CUstream stream;
    CUevent handover;
    std::array<BufferOffer, 2> buffers;  // Input, output.
    size_t count;
    std::array<std::byte, 16> factor;
    std::array<bool, 4> has_array;
    bool needs_time;  // For something that may synchronize.
  };

  // The rest is read only where there is any.
  struct FullOffer {
    Offer offer;
    ExportChanges changes;
  };

  [[nodiscard]] bool is_leader() const { return clusters_.mates.front() == roster_.rank; }
  [[nodiscard]] bool is_captured() const { return call_->placement == Placement::cuda_graph; }
  [[nodiscard]] bool is_delegate() const { return is_captured() || process_mates_.front() == roster_.rank; }
  [[nodiscard]] bool uses_flags() const { return is_captured() || delegates_.size() > 1 || clusters_.count() > 1; }
  [[nodiscard]] std::span<const int> followers() const {
    return std::span(is_captured() ? clusters_.mates : delegates_).subspan(1);
  }
  [[nodiscard]] FlagPage::Seat& seat(int rank) const { return wiring_.flag_page.seats[roster_.seat_of(rank)]; }
  [[nodiscard]] const Offer& offer_of(int rank) const { return offers_[roster_.seat_of(rank)]; }

  bool switch_to(std::shared_ptr<Workspace> workspace);
  [[nodiscard]] Method choose_method() const;
  void prepare();
  void post_offer(bool context_changed);
  bool review_offers();
  void receive_party(Party& party, int rank, const FullOffer& full);
  Steps meet();
  void copy_relayed(Buffer buffer, size_t first);
  void gather_streams();
  Steps work(size_t first, size_t end);
  void launch(size_t first, size_t end);
  void scatter_streams();

  GpuWiring wiring_;
  const Roster& roster_;
  Clusters clusters_;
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
  std::vector<Offer> offers_;  // By seat.
  std::vector<Party> parties_;
  bool any_relayed_ = false;
  bool meeting_ = false;
  KernelArguments arguments_{};
};

}  // namespace unisono::impl
