#include "paths/cuda/imports.h"

#include <mutex>
#include <span>

namespace unisono::impl {

struct ImportTable::Mapping {
  uint64_t owner_process;
  Region buffer;
  Region block;
  ContextIdentity context;
  ImportedMemory memory;
};

namespace {

using Mapping = ImportTable::Mapping;

// If so, its owner has freed it, and waited for our kernels in doing so.
bool was_replaced(const Mapping& old, const Mapping& fresh) {
  return old.owner_process == fresh.owner_process &&
         (fresh.buffer.replaces(old.buffer) || fresh.block.replaces(old.block));
}

// CUDA refuses to map memory while freed memory from the same addresses is still mapped. That may be in the table of
// another rank or communicator, so the process keeps a list of all.
std::shared_ptr<Mapping> open_mapping(const ExportChanges::Opening& opening, uint64_t owner_process) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<Mapping>> all;
  auto fresh =
      std::make_shared<Mapping>(Mapping{owner_process, opening.buffer, opening.block, ContextIdentity::current(), {}});
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [&](const std::weak_ptr<Mapping>& entry) {
    const std::shared_ptr<Mapping> old = entry.lock();
    if (!old || !was_replaced(*old, *fresh)) return !old;
    if (old->context.alive()) {
      const ContextScope scope(old->context.handle);
      old->memory.reset();
    }
    return true;
  });
  CUdeviceptr base = 0;
  check(driver().cuIpcOpenMemHandle(&base, opening.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "map another rank's buffer");
  fresh->memory.reset(pointer_to(base));
  all.push_back(fresh);
  return fresh;
}

}  // namespace

void ImportTable::apply(const ExportChanges& changes, uint64_t owner_process, CUevent last_kernel) {
  if (changes.closed.any()) {
    check(driver().cuEventSynchronize(last_kernel), "wait for the previous collective");
    for (size_t slot = 0; slot < kExportSlots; ++slot) {
      if (changes.closed[slot]) mappings_[slot].reset();
    }
  }
  for (const ExportChanges::Opening& opening : std::span(changes.opened).first(changes.opened_count)) {
    mappings_.at(opening.slot) = open_mapping(opening, owner_process);
  }
}

CUdeviceptr ImportTable::base(int slot) const { return address_of(mappings_.at(slot)->memory.get()); }

}  // namespace unisono::impl
