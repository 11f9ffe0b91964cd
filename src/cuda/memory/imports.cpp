#include "cuda/memory/imports.h"

#include <mutex>
#include <span>

namespace unisono::impl {

struct ImportTable::Mapping {
  uint64_t owner_process;
  ExportChanges::Opening opening;
  ContextIdentity context;
  ImportedMemory memory;
};

namespace {

using Mapping = ImportTable::Mapping;

// If so, its owner has freed it, and waited for our kernels in doing so.
bool was_replaced(const Mapping& old, const Mapping& fresh) {
  return old.owner_process == fresh.owner_process &&
         (fresh.opening.buffer.replaces(old.opening.buffer) || fresh.opening.block.replaces(old.opening.block));
}

// CUDA refuses to map memory while freed memory from the same addresses is still mapped. That may be in the table of
// another rank or communicator, so the process keeps a list of all.
std::shared_ptr<Mapping> open_mapping(const ExportChanges::Opening& opening, uint64_t owner_process) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<Mapping>> all;
  auto fresh = make_in_context<Mapping>(owner_process, opening, ContextIdentity::current(), ImportedMemory());
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [&](const std::weak_ptr<Mapping>& entry) {
    const std::shared_ptr<Mapping> old = entry.lock();
    if (!old || !was_replaced(*old, *fresh)) return !old;
    destroy_in(old->context, [&] { old->memory.reset(); });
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

CUdeviceptr ImportTable::resolve(const BufferHandle& buffer, const ContextIdentity& current) {
  if (buffer.slot < 0) return buffer.offset;
  std::shared_ptr<Mapping>& mapping = mappings_.at(buffer.slot);
  if (mapping->context.id != current.id) {
    destroy_in(mapping->context, [&] { mapping->memory.reset(); });
    mapping = open_mapping(mapping->opening, mapping->owner_process);
  }
  return address_of(mapping->memory.get()) + buffer.offset;
}

}  // namespace unisono::impl
