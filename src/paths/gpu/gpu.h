// What the rest of the library sees of CUDA. A build without the toolkit takes absent.cpp in place of all else here.
#pragma once

#include <memory>
#include <string>
#include "engine/rendezvous.h"
#include "os/library.h"
#include "paths/gpu/flag_page.h"
#include "paths/shared_memory/lockstep.h"
#include "paths/staged/copier.h"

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

void reduce_local_on_gpu(const Call& call);

// The parts of a communicator that its GPU calls use.
struct GpuWiring {
  const Membership& membership;
  const Settings& settings;
  const Log& log;
  Lockstep& lockstep;
  FlagPage& flag_page;
  Counters& counters;
  Counters& message_counters;
};

using HostGather = std::function<Steps(const void* mine, void* all, size_t bytes_per_rank)>;

// All that one rank of a communicator does with CUDA. Calls have been through locate().
class Gpu {
 public:
  virtual ~Gpu() = default;

  // Collective, and once: finds out which ranks share which GPU, and joins them with NCCL if it can.
  virtual Steps join(const Call& call, HostGather gather) = 0;
  // For each rank, a number for its GPU. Empty unless they are joined.
  [[nodiscard]] virtual std::span<const int> gpu_of_ranks() const = 0;
  // Once joined, and only if all ranks make this same call on buffers that kernels reach.
  virtual Steps run(const Call& call, const Route& route, const Topology& topology, size_t longest_block,
                    const HostGather& gather) = 0;
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;

  // Waits for the match, and moves the message unless it must be staged.
  virtual Steps carry(Rendezvous& rendezvous, bool& carried) = 0;

  // In the call's context. Collectives all get the same; each message gets one that is free.
  virtual std::shared_ptr<Copier> copier(const Call& call, size_t slot_bytes) = 0;

  // Any thread may call the next two, and they never wait for the GPU.
  // Reports failures of enqueued work. The monitor thread also looks for streams that are stuck.
  virtual void inspect(bool is_monitor_thread) = 0;
  // After a failure: cancels the kernels that have not begun, and lets all streams go on. That may have to wait for
  // a kernel that is running, so call it until it returns true.
  virtual bool release() noexcept = 0;

  // Of scratch and bounce buffers. Any thread may ask.
  [[nodiscard]] virtual size_t device_bytes() = 0;

  // Whether all that this rank has enqueued is complete. Only then may it be destroyed.
  [[nodiscard]] virtual bool idle() noexcept = 0;
};

std::unique_ptr<Gpu> make_gpu(const GpuWiring& wiring);

// For `unisono info`. These load the libraries, and initialize the driver.
std::string describe_gpus();
std::string describe_nccl(const Settings& settings);

}  // namespace unisono::impl
