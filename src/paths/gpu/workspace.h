#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include "cuda/kernels/kernels.h"
#include "paths/gpu/ahead/ring_copier.h"
#include "paths/gpu/pinned_slots.h"
#include "paths/gpu/spares.h"
#include "paths/staged/copier.h"

namespace unisono::impl {

inline volatile KernelStatus& status_in(const FlagPage::RankFlags& flags) {
  static_assert(sizeof flags.kernel == sizeof(KernelStatus));
  return *reinterpret_cast<KernelStatus*>(const_cast<std::atomic<uint32_t>*>(flags.kernel.data()));
}

// All that a rank keeps in one CUDA context. Most of it is made on first use, by any thread, while that context is
// current.
class Workspace {
 public:
  // Collectives and messages each have one, since different threads may run them.
  struct Line {
    // Makes `waiter` go after the present work of `awaited`.
    void join(CUstream waiter, CUstream awaited) const;
    // The stream on which a call's work goes. A blocking call follows the legacy stream but does not run on it, where
    // it would hold up the whole context. With `for_other_threads`, the default streams' handles are avoided too.
    [[nodiscard]] CUstream enter(const Call& call, bool for_other_threads) const;
    // Makes the caller's stream wait, or else waits itself.
    Steps leave(const Call& call, CUstream stream) const;

    Stream own_stream = create_stream();
    Event handover = create_event();  // Recorded and waited for at once.
    Event finished = create_event();  // After this rank's latest work.
    DeviceMemory bounce;              // Memory that cannot be exported passes through here.
    std::atomic<size_t> bounce_bytes = 0;
  };

  Workspace(FlagPage& flag_page, int local_ranks);

  const MappedPages& flag_pages();
  // For a part of a shared mapping.
  const MappedPages& pages_of(void* part, size_t bytes);
  template <class Part>
  const MappedPages& pages_of(Part& part) {
    return pages_of(&part, sizeof part);
  }
  const Kernels& kernels();
  // For the kernels of collectives.
  uint32_t lane();
  CUdeviceptr table_copy();
  CUdeviceptr scratch(size_t bytes);
  RingCopier& ring_copier();
  // Does what would wait for the context's streams later, or hold a call for long.
  void prepare_to_go_ahead();
  // Ends the context, if the word in the flag page is set. It may block.
  void trap(const std::atomic<uint32_t>& word) noexcept;
  [[nodiscard]] size_t device_bytes() const {
    return scratch_bytes_ + collectives.bounce_bytes + messages.bounce_bytes;
  }

  const ContextIdentity context = ContextIdentity::current();
  CUdevice device = 0;
  CUuuid device_uuid{};
  Line collectives;
  Line messages;
  Event staged = create_event();           // After the guard of the latest staged call.
  Stream unused_stream = create_stream();  // Asking it tells whether the context has failed.
  PinnedSlots slots;
  Spares spares;
  std::shared_ptr<Copier> collective_copier;
  std::vector<std::shared_ptr<Copier>> message_copiers;

 private:
  FlagPage& flag_page_;
  int local_ranks_;
  std::once_flag flags_mapped_;
  const MappedPages* flag_pages_ = nullptr;
  std::once_flag kernels_loaded_;
  std::shared_ptr<const Kernels> kernels_;
  std::mutex mutex_;
  std::map<const void*, MappedPages> shared_pages_;
  std::shared_ptr<const uint32_t> lane_;
  DeviceMemory table_copy_;
  std::optional<RingCopier> ring_copier_;
  DeviceMemory scratch_;
  std::atomic<size_t> scratch_bytes_ = 0;
};

// A rank's workspaces, by context. Any thread may use it.
class Workspaces {
 public:
  Workspaces(FlagPage& flag_page, int local_ranks) : flag_page_(flag_page), local_ranks_(local_ranks) {}

  std::shared_ptr<Workspace> of_current_context();
  // Those whose contexts still live.
  std::vector<std::shared_ptr<Workspace>> all();

 private:
  FlagPage& flag_page_;
  int local_ranks_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Workspace>> workspaces_;
};

}  // namespace unisono::impl
