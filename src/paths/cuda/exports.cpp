#include "paths/cuda/exports.h"

#include <algorithm>

namespace unisono::impl {

std::optional<int> ExportTable::slot_for(const Allocation& allocation, ExportChanges& changes) {
  if (!allocation.exportable) return std::nullopt;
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
    changes.opened.at(changes.opened_count++) = {
        slot, handle, {allocation.id, allocation.base, allocation.bytes}, find_block(allocation)};
  }
  *entry = {allocation.id, allocation.base, ++uses_};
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
