#include "cuda/memory/exports.h"

#include <algorithm>

namespace unisono::impl {

BufferHandle ExportTable::share(const Allocation& allocation, DeviceMemory& bounce, size_t bounce_bytes, bool kept,
                                ExportChanges& changes) {
  if (const auto slot = slot_for(allocation, kept, changes)) return {*slot, allocation.address - allocation.base};
  if (!bounce) bounce = allocate_device_memory(bounce_bytes);
  const auto slot = slot_for(find_allocation(bounce.get()), kept, changes);
  if (!slot) fail(UNISONO_UNSUPPORTED, "CUDA cannot share memory between processes on this system");
  return {*slot, 0, true};
}

std::optional<int> ExportTable::slot_for(const Allocation& allocation, bool kept, ExportChanges& changes) {
  constexpr uint64_t kForever = UINT64_MAX;
  if (!allocation.exportable) return std::nullopt;
  if (kept && std::ranges::count(entries_, kForever, &Entry::last_use) == kExportSlots - 2) {
    fail(UNISONO_UNSUPPORTED, "the graphs of a communicator can use at most {} allocations per rank", kExportSlots - 2);
  }
  auto entry = std::find_if(entries_.begin(), entries_.end(),
                            [&](const Entry& known) { return known.last_use != 0 && known.id == allocation.id; });
  if (entry == entries_.end()) {
    CUipcMemHandle handle;
    if (driver().cuIpcGetMemHandle(&handle, allocation.base) != CUDA_SUCCESS) return std::nullopt;
    for (size_t slot = 0; slot < entries_.size(); ++slot) retire_if_freed(slot, changes);
    entry = std::min_element(entries_.begin(), entries_.end(),
                             [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; });
    if ((entry == entries_.end() || entry->last_use != 0) && entries_.size() < kExportSlots) {
      entry = entries_.emplace(entries_.end());
    }
    const int slot = int(entry - entries_.begin());
    if (entry->last_use != 0) changes.closed.set(slot);
    entry->last_use = 0;
    changes.opened.at(changes.opened_count++) = {
        slot, handle, {allocation.id, allocation.base, allocation.bytes}, find_block(allocation)};
  }
  *entry = {allocation.id, allocation.base, std::max(entry->last_use, kept ? kForever : ++uses_)};
  return int(entry - entries_.begin());
}

void ExportTable::retire_freed(ExportChanges& changes) {
  if (!entries_.empty()) retire_if_freed(next_to_check_++ % entries_.size(), changes);
}

void ExportTable::retire_if_freed(size_t slot, ExportChanges& changes) {
  Entry& entry = entries_[slot];
  if (entry.last_use == 0 || find_allocation(pointer_to(entry.base)).id == entry.id) return;
  entry = {};
  changes.closed.set(slot);
}

}  // namespace unisono::impl
