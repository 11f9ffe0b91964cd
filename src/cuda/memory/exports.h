// The leader's kernel reaches other processes' buffers through CUDA IPC. Opening a handle takes about 100 microseconds,
// so mappings are kept. The owner of the memory decides what is kept, since only it can see that a buffer was freed.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "cuda/memory/allocation.h"

namespace unisono::impl {

inline constexpr size_t kExportSlots = 256;

// What the leader must do to its copy of a rank's table before a call: close, then open.
struct ExportChanges {
  struct Opening {
    int slot;
    CUipcMemHandle handle;
    AddressRange buffer;
    AddressRange block;
  };

  std::bitset<kExportSlots> closed;
  size_t opened_count = 0;
  std::array<Opening, 2> opened{};

  [[nodiscard]] bool any() const { return opened_count != 0 || closed.any(); }
};

// How another rank finds a buffer.
struct BufferHandle {
  int slot = -1;         // In the owner's export table; none if `offset` is an address in the same process.
  uint64_t offset = 0;   // Zero with no slot: the call does not use this buffer.
  bool bounced = false;  // It is the owner's bounce buffer, which holds one piece of each block.
};

class ExportTable {
 public:
  // Exports `allocation`, or else `bounce`, which it allocates if need be. At most twice per `changes`. A graph needs
  // the buffer to be `kept` until it is freed.
  BufferHandle share(const Allocation& allocation, DeviceMemory& bounce, size_t bounce_bytes, bool kept,
                     ExportChanges& changes);

  // Looks at one slot per call. Freed memory stays in use until the leader has closed it.
  void retire_freed(ExportChanges& changes);

 private:
  struct Entry {
    uint64_t id = 0;
    CUdeviceptr base = 0;
    uint64_t last_use = 0;  // Zero: the slot is free.
  };

  std::optional<int> slot_for(const Allocation& allocation, bool kept, ExportChanges& changes);
  void retire_if_freed(size_t slot, ExportChanges& changes);

  std::vector<Entry> entries_;
  uint64_t uses_ = 0;
  size_t next_to_check_ = 0;
};

}  // namespace unisono::impl
