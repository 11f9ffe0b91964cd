#include "cuda/memory/exports.h"

#include "cuda/memory/virtual_memory.h"

namespace unisono::impl {
namespace {

// A table stays here after its communicator has gone, for as long as an importer has some of it.
struct AllExportTables {
  std::mutex mutex;
  std::vector<std::shared_ptr<ExportTable>> tables;
};

AllExportTables& all_export_tables() {
  static auto& all = *new AllExportTables;
  return all;
}

}  // namespace

std::shared_ptr<ExportTable> ExportTable::create(std::shared_ptr<ExportDirectory> directory) {
  AllExportTables& all = all_export_tables();
  const std::scoped_lock lock(all.mutex);
  std::erase_if(all.tables, [](const std::shared_ptr<ExportTable>& table) {
    const std::scoped_lock own_lock(table->mutex_);
    table->reclaim_slots();
    return table->is_closed_ && table->freed_.empty();
  });
  return all.tables.emplace_back(new ExportTable(std::move(directory)));
}

bool ExportTable::is_blocked_by_freed(const AddressRange& buffer, const AddressRange& block) {
  AllExportTables& all = all_export_tables();
  const std::scoped_lock lock(all.mutex);
  bool is_blocked = false;
  for (const std::shared_ptr<ExportTable>& table : all.tables) {
    const auto is_replaced = [&](uint32_t slot) {
      return buffer.replaces((*table->directory_)[slot].buffer) || block.replaces((*table->directory_)[slot].block);
    };
    const std::scoped_lock own_lock(table->mutex_);
    for (auto old = table->exports_.begin(); old != table->exports_.end();)
      old = is_replaced(old->second.slot) ? table->retire(old) : std::next(old);
    table->reclaim_slots();
    for (const auto& [slot, since] : table->freed_) is_blocked |= is_replaced(slot);
  }
  return is_blocked;
}

std::optional<BufferHandle> ExportTable::share(const Allocation& allocation, size_t bytes, int importer,
                                               bool may_wait) {
  if (allocation.exportable) return share_allocation(allocation, importer, may_wait);
  return allocation.kind == MemoryKind::device ? share_mappings(allocation, bytes, importer) : std::nullopt;
}

std::optional<BufferHandle> ExportTable::share_allocation(const Allocation& allocation, int importer, bool may_wait) {
  std::unique_lock lock(mutex_);
  auto found = exports_.find(allocation.id);
  if (found == exports_.end()) {
    lock.unlock();
    const AddressRange buffer{allocation.id, allocation.base, allocation.bytes};
    const AddressRange block = find_block(allocation);
    CUipcMemHandle handle;
    if (is_blocked_by_freed(buffer, block) && !may_wait) return std::nullopt;
    if (driver().cuIpcGetMemHandle(&handle, allocation.base) != CUDA_SUCCESS) return std::nullopt;
    lock.lock();
    if (is_full()) return std::nullopt;
    found = add(buffer, false);
    ExportEntry& entry = (*directory_)[found->second.slot];
    std::tie(entry.handle, entry.buffer, entry.block) = std::tie(handle, buffer, block);
  }
  const bool is_new = found->second.importers.emplace(importer, Zone{}).second;
  return BufferHandle{allocation.address - allocation.base, BufferHandle::Kind::allocation, is_new, found->second.slot};
}

// The zone is the whole reservation if the buffer lies in one, so that all buffers in it share their mappings.
std::optional<BufferHandle> ExportTable::share_mappings(const Allocation& allocation, size_t bytes, int importer) {
  const std::scoped_lock lock(mutex_);
  std::vector<AddressRange> mappings;
  for (CUdeviceptr next = allocation.address; next < allocation.address + bytes; next = mappings.back().end()) {
    const AddressRange& mapping = mappings.emplace_back(find_mapping(next));
    if (mapping.id == 0 || mapping.end() <= next) return std::nullopt;
    if (exports_.contains(mapping.id)) continue;
    if (is_full() || !can_export_mapping(mapping.base)) return std::nullopt;
    // The importers drop those that it replaces, and must be told anew should one of them come back.
    for (auto old = exports_.begin(); old != exports_.end();)
      old = old->second.is_mapping && mapping.overlaps(old->second.range) ? retire(old) : std::next(old);
    add(mapping, true);
  }
  Zone zone{allocation.base, allocation.bytes};
  if (mappings.front().base < zone.base || mappings.back().end() > zone.base + zone.bytes)
    zone = {mappings.front().base, mappings.back().end() - mappings.front().base};
  const size_t due_before = undelivered_.size();
  for (const AddressRange& mapping : mappings) {
    Export& known = exports_.at(mapping.id);
    if (known.importers.emplace(importer, zone).second) undelivered_.push_back({importer, {zone, mapping, known.slot}});
  }
  const size_t added = undelivered_.size() - due_before;
  return BufferHandle{.offset = allocation.address - zone.base,
                      .kind = BufferHandle::Kind::mappings,
                      .is_new = added != 0,
                      .notices = notices_[importer] += added,
                      .zone = zone};
}

// An importer that takes none for now holds up no other.
bool ExportTable::deliver_notices(const std::function<bool(int, const MappingNotice&)>& deliver) {
  const std::scoped_lock lock(mutex_);
  std::set<int> full;
  std::erase_if(undelivered_, [&](const std::pair<int, MappingNotice>& due) {
    if (!full.contains(due.first) && deliver(due.first, due.second)) return true;
    full.insert(due.first);
    return false;
  });
  return undelivered_.empty();
}

ExportTable::Exports::iterator ExportTable::add(const AddressRange& range, bool is_mapping) {
  if (const auto known = exports_.find(range.id); known != exports_.end()) return known;
  if (free_slots_.empty()) free_slots_.push_back(slots_made_++);
  ExportEntry& entry = (*directory_)[free_slots_.back()];
  entry.buffer = entry.block = {};
  entry.id = range.id;
  const auto added = exports_.emplace(range.id, Export{free_slots_.back(), range, is_mapping}).first;
  free_slots_.pop_back();
  return added;
}

ExportTable::Exports::iterator ExportTable::retire(Exports::iterator freed) {
  (*directory_)[freed->second.slot].id = 0;
  freed_.try_emplace(freed->second.slot);
  return exports_.erase(freed);
}

// An importer that has died never counts itself out. Its slot is not used again.
void ExportTable::reclaim_slots() {
  constexpr Seconds kLongestUnmapping = 60s;
  std::erase_if(freed_, [&](const auto& freed) {
    const bool is_unmapped = (*directory_)[freed.first].importers == 0;
    if (is_unmapped) free_slots_.push_back(freed.first);
    return is_unmapped || freed.second.elapsed() > kLongestUnmapping;
  });
}

void ExportTable::sweep() {
  constexpr size_t kEntriesAtOnce = 32;
  const std::scoped_lock lock(mutex_);
  auto next = exports_.upper_bound(std::exchange(last_swept_, 0));
  for (size_t count = 0; count < kEntriesAtOnce && next != exports_.end(); ++count) {
    const uint64_t id = next->first;
    const CUdeviceptr base = next->second.range.base;
    const uint64_t present = next->second.is_mapping ? identify_mapping(base) : find_allocation(pointer_to(base)).id;
    next = present != id ? retire(next) : std::next(next);
    last_swept_ = next != exports_.end() ? id : 0;
  }
  reclaim_slots();
}

void ExportTable::close() {
  const std::scoped_lock lock(mutex_);
  while (!exports_.empty()) retire(exports_.begin());
  is_closed_ = true;
}

}  // namespace unisono::impl
