// A kernel reaches another process's buffers through mappings, which are kept, since making one takes about 250 µs.
// Only the owner can see that memory was freed. It says so in a directory that the importers read.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/time.h"
#include "cuda/memory/allocation.h"

namespace unisono::impl {

// A whole cudaMalloc allocation, or one mapping of virtual memory. All but the first two are for the former.
struct ExportEntry {
  std::atomic<uint64_t> id;  // Zero once it is freed.
  std::atomic<uint32_t> importers;
  CUipcMemHandle handle;
  AddressRange buffer;
  AddressRange block;
};
using ExportDirectory = std::array<ExportEntry, 16384>;

// Addresses of the owner's that an importer mirrors, so that a buffer may span several mappings.
struct Zone {
  CUdeviceptr base;
  size_t bytes;

  auto operator<=>(const Zone&) const = default;
};

// Goes with the descriptor of a mapping.
struct MappingNotice {
  Zone zone;
  AddressRange mapping;
  uint32_t slot;
};

// How another rank finds a buffer.
struct BufferHandle {
  enum class Kind : uint8_t { address, allocation, mappings };

  uint64_t offset = 0;  // In the allocation or the zone. An address of zero: the call does not use this buffer.
  Kind kind = Kind::address;
  bool is_new = false;  // The importer has to map something.
  uint32_t slot = 0;
  uint64_t notices = 0;  // So many must have reached the importer.
  Zone zone{};
};

// What one rank has exported. Any thread may use it, and nothing here waits for a stream.
class ExportTable {
 public:
  static std::shared_ptr<ExportTable> create(std::shared_ptr<ExportDirectory> directory);

  // CUDA refuses to map an allocation while a freed one from the same addresses is still mapped, and unmapping that
  // waits for the importer's streams. Unless the importer `may_wait`, such an allocation cannot be shared yet.
  std::optional<BufferHandle> share(const Allocation& allocation, size_t bytes, int importer, bool may_wait);
  // Offers the notices that are due to `deliver`, until it returns false. Returns whether none is left.
  bool deliver_notices(const std::function<bool(int importer, const MappingNotice& notice)>& deliver);

  // Looks at a few entries, for memory that has been freed.
  void sweep();
  // Tells the importers to let go of everything.
  void close();

 private:
  struct Export {
    uint32_t slot;
    AddressRange range;
    bool is_mapping;
    std::set<std::pair<int, Zone>> importers{};
  };
  using Exports = std::map<uint64_t, Export>;  // By id.

  explicit ExportTable(std::shared_ptr<ExportDirectory> directory) : directory_(std::move(directory)) {}

  static bool is_blocked_by_freed(const AddressRange& buffer, const AddressRange& block);
  std::optional<BufferHandle> share_allocation(const Allocation& allocation, int importer, bool may_wait);
  std::optional<BufferHandle> share_mappings(const Allocation& allocation, size_t bytes, int importer);
  [[nodiscard]] bool is_full() const { return free_slots_.empty() && slots_made_ == directory_->size(); }
  Exports::iterator add(const AddressRange& range, bool is_mapping);
  Exports::iterator retire(Exports::iterator freed);
  void reclaim_slots();

  std::shared_ptr<ExportDirectory> directory_;
  std::mutex mutex_;
  Exports exports_;
  std::map<uint32_t, Stopwatch> freed_;  // By slot. These are still mapped somewhere.
  std::vector<uint32_t> free_slots_;
  uint32_t slots_made_ = 0;
  uint64_t last_swept_ = 0;
  std::unordered_map<int, uint64_t> notices_;  // By importer.
  std::deque<std::pair<int, MappingNotice>> undelivered_;
  bool is_closed_ = false;
};

}  // namespace unisono::impl
