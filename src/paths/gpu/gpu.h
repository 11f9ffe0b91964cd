// What the rest of the library sees of CUDA. A build without the toolkit takes absent.cpp in place of all else here.
#pragma once

#include <memory>
#include <string>
#include "engine/rendezvous.h"
#include "os/library.h"
#include "paths/gpu/flag_page.h"
#include "paths/gpu/one_sided/window_streams.h"
#include "paths/shared_memory/lockstep.h"
#include "paths/staged/copier.h"
#include "reduce/part_reducer.h"

namespace unisono::impl {

// A program that has not loaded the driver has no CUDA memory, and we do not load it either.
inline bool cuda_is_loaded() {
  static LibraryWatch watch("libcuda.so");
  return watch.loaded();
}

// Device or managed memory. Ask only if cuda_is_loaded().
bool is_gpu_memory(const void* pointer);

// Fills in the placement and the residence. Throws if CUDA cannot use the call's stream or buffers.
void locate(Call& call, int ranks);
// For a call that another thread may run: waits for cudaStreamPerThread, and makes the call a blocking one.
void detach_from_thread(Call& call);
// Only marks such a call, for when that is decided later.
void note_thread_stream(Call& call);

void reduce_local_on_gpu(const Call& call);

// Joins the GPUs of a communicator whose calls go ahead, apart from the order of its collectives. Any thread may use
// it.
class Joining {
 public:
  virtual ~Joining() = default;

  // Unless it has begun.
  virtual void start(void* context) = 0;
  [[nodiscard]] virtual bool is_over() const = 0;
  // Whether some rank has not taken part for so long that it may never do so.
  [[nodiscard]] virtual bool is_overdue() const = 0;
};

// The parts of a communicator that its GPU calls use.
struct GpuWiring {
  [[nodiscard]] bool has_flags() const { return membership.roster.local_size() <= kMostGpuLocalRanks; }
  [[nodiscard]] FlagPage::RankFlags& own_flags() const { return flag_page.ranks[membership.roster.local_rank]; }
  [[nodiscard]] FlagPage::RankFlags& flags_of(int rank) const {
    return flag_page.ranks[membership.roster.local_rank_of(rank)];
  }

  const Membership& membership;
  const Settings& settings;
  const Log& log;
  Lockstep& lockstep;
  FlagPage& flag_page;
  Counters& counters;
  Counters& message_counters;
  Joining& joining;
};

using HostGather = std::function<Steps(const void* mine, void* all, size_t bytes_per_rank)>;

// Runs a collective on the GPUs as a step of another. `longest_block` is that of all ranks.
using GpuStep = std::function<Steps(const Arguments& arguments, void* stream, size_t longest_block)>;

// Where a collective that goes ahead runs.
struct GpuRoute {
  Route route;
  const Topology* topology;
};

// All that one rank of a communicator does with CUDA. Calls have been through locate().
class Gpu {
 public:
  virtual ~Gpu() = default;

  // Collective, and once: finds out which ranks share which GPU, and joins them with NCCL if it can.
  virtual Steps join(void* context, HostGather gather) = 0;
  // For each rank, a number for its GPU. Empty unless they are joined.
  [[nodiscard]] virtual std::span<const int> gpu_of_ranks() const = 0;
  // Once joined, and only if all ranks make this same call on buffers that kernels reach.
  virtual Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block) = 0;
  virtual Steps run_parts(const Call& call, const Division& division, GpuStep step) = 0;
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;

  // Waits for the match, and moves the message unless it must be staged.
  virtual Steps carry(Rendezvous& rendezvous, bool& carried) = 0;

  // Whether they are joined in such a way that collectives can go ahead.
  [[nodiscard]] virtual bool goes_ahead() const = 0;
  // Then, and on all ranks: every message with tag 0 that is on the GPU at one end is so at the other, and so not even
  // the first has to wait.
  virtual void trust_messages() = 0;
  // These two give launches to calls; see Launcher. With a route, the collective may be direct.
  virtual void prepare_collective(Call& call, const std::optional<GpuRoute>& route) = 0;
  virtual void prepare_messages(std::span<Call* const> calls, bool may_be_direct) = 0;
  [[nodiscard]] virtual bool has_launches_pending() = 0;
  // Until those that it must follow are enqueued.
  virtual Steps wait_for_earlier_launches(const Call& call) = 0;
  // The host half of a collective that has a launch. Between GPUs, `agree` compares the ranks' calls.
  virtual Steps run_ahead(const Call& call, const GpuRoute& route, std::function<Steps()> agree) = 0;
  // Ends a staged call on its stream, once its copies have been enqueued ahead.
  virtual void guard_staged(const Call& call) = 0;

  // Once, for the communicator of a window. The board is whole pages of a shared mapping, and outlives it.
  virtual WindowStreams& serve_window(void* context, std::span<std::byte> board) = 0;

  // In the call's context. Collectives all get the same; each message gets one that is free.
  virtual std::shared_ptr<Copier> copier(const Call& call, size_t slot_bytes) = 0;

  // Any thread may call the rest, and they never wait for the GPU.
  // Reports failures of enqueued work. The monitor thread also looks for streams that are stuck.
  virtual void inspect(bool is_monitor_thread) = 0;
  // After a failure: cancels the kernels that have not begun, and lets all streams go on. That may have to wait for
  // a kernel that is running, so call it until it returns true.
  virtual bool release() noexcept = 0;
  // The program knows of the failure, so its streams need not be stopped.
  virtual void acknowledge_failure() noexcept = 0;
  // After release(): the first collective whose work was enqueued, and may not have been done.
  [[nodiscard]] virtual std::optional<uint64_t> first_undone_call() = 0;

  // Of scratch and bounce buffers. Any thread may ask.
  [[nodiscard]] virtual size_t device_bytes() = 0;

  // Whether all that this rank has enqueued is complete. Only then may it be destroyed.
  [[nodiscard]] virtual bool idle() noexcept = 0;
  // Whether the other ranks have read all that its streams have sent.
  [[nodiscard]] virtual bool has_delivered() = 0;
};

std::unique_ptr<Gpu> make_gpu(const GpuWiring& wiring);

// For `unisono info`. These load the libraries, and initialize the driver.
std::string describe_gpus();
std::string describe_nccl(const Settings& settings);

}  // namespace unisono::impl
