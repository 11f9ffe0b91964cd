#pragma once

#include "cuda/nccl/nccl.h"
#include "paths/gpu/layout.h"
#include "paths/gpu/plan_runner.h"
#include "paths/gpu/stream_watch.h"

namespace unisono::impl {

// What the ranks have found out about their GPUs.
struct Census {
  GpuLayout layout;
  CUuuid device;
  NcclComm* comm = nullptr;  // Null except on the leaders of several GPUs.
  bool goes_ahead = false;   // Its collectives can.
};

// What the ways of one rank's GPU calls share.
struct GpuResources : GpuWiring {
  explicit GpuResources(const GpuWiring& wiring)
      : GpuWiring(wiring),
        roster(membership.roster),
        workspaces(flag_page, roster.local_size()),
        nccl(settings, settings.enqueue_ahead && roster.ranks_in_this_process() == 1),
        peers(roster),
        watch(wiring) {}

  // Those of a collective's kernel.
  [[nodiscard]] KernelTerms kernel_terms(Workspace& workspace, uint64_t call_number) const {
    const MappedPages& pages = workspace.flag_pages();
    KernelTerms terms{};
    terms.cancelled = pages.on_device(flag_page.cancelled);
    terms.status = pages.on_device(own_flags().kernel);
    terms.call = uint32_t(call_number);
    terms.lane = workspace.lane();
    return terms;
  }

  // For a leader's part in any method but one kernel.
  [[nodiscard]] PlanRunner::Tools tools_for(Workspace& workspace, Method method, size_t scratch_bytes,
                                            uint64_t call_number, CUstream stream) {
    if (method == Method::nccl_collective) return {nullptr, 0, {}, nccl, census.load()->comm, stream};
    return {&workspace.kernels(),
            workspace.scratch(scratch_bytes),
            kernel_terms(workspace, call_number),
            nccl,
            census.load()->comm,
            stream};
  }

  const Roster& roster;
  Workspaces workspaces;
  Nccl nccl;
  PeerMemory peers;
  StreamWatch watch;
  std::atomic<const Census*> census = nullptr;  // Once they are joined.
  std::atomic<bool> may_be_busy = false;        // Something was enqueued since the streams were last seen idle.
};

// Collective: finds out which ranks share which GPU, and joins them. `census` stays empty if they cannot be.
Steps take_census(GpuResources& resources, HostGather gather, std::optional<Census>& census);

// For a call that waits for its peers. It is allocated if need be.
inline BufferHandle share_bounce(GpuResources& resources, Workspace::Line& line, size_t bytes, int importer) {
  if (!line.bounce) line.bounce = allocate_device_memory(bytes);
  line.bounce_bytes = bytes;
  const std::optional<BufferHandle> shared =
      resources.peers.share(find_allocation(line.bounce.get()), bytes, importer, true);
  if (!shared) fail(UNISONO_UNSUPPORTED, "CUDA cannot share memory between processes on this system");
  return *shared;
}

// A small allocation for another rank to try mapping.
BufferHandle share_probe(GpuResources& resources, Workspace& workspace, int importer);

}  // namespace unisono::impl
