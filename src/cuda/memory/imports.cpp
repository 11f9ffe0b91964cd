#include "cuda/memory/imports.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "cuda/driver/waiting_streams.h"
#include "os/process.h"

namespace unisono::impl {

struct ImportTable::OpenAllocation {
  // It waits for all that the context has enqueued, unless another thread is closing it.
  void close() {
    if (is_claimed.exchange(true)) return;
    destroy_in(context, [&] { memory.reset(); });
    --entry->importers;
    is_closed = true;
  }

  uint64_t owner_process;
  std::shared_ptr<ExportEntry> entry;
  uint64_t id;
  AddressRange buffer;
  AddressRange block;
  ContextIdentity context;
  ImportedMemory memory{};
  std::atomic<bool> is_due = false;
  std::atomic<bool> is_in_the_way = false;  // Of a call that does not go ahead, and waits until it is closed.
  std::atomic<bool> is_claimed = false;     // By whoever closes it.
  std::atomic<bool> is_closed = false;
};

namespace {

using OpenAllocation = ImportTable::OpenAllocation;

// All that the process has open, since an allocation of one rank or communicator can be in the way of another's. A
// thread of its own closes them: the streams for which that waits may themselves wait for any other of ours.
class OpenAllocations {
 public:
  static OpenAllocations& of_this_process() {
    static auto& all = *new OpenAllocations;
    return all;
  }

  void close_soon(const std::shared_ptr<OpenAllocation>& allocation) {
    const std::scoped_lock lock(mutex_);
    hand_to_thread(allocation);
  }

  // Returns false if others must be closed first. An owner that has freed one has waited for our kernels in doing so.
  bool open(const std::shared_ptr<OpenAllocation>& fresh) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(open_, [](const auto& old) { return old->is_closed.load(); });
    bool is_free = true;
    for (const std::shared_ptr<OpenAllocation>& old : open_) {
      const bool is_replaced = fresh->buffer.replaces(old->buffer) || fresh->block.replaces(old->block);
      if (old->owner_process != fresh->owner_process || !is_replaced) continue;
      old->is_in_the_way = true;
      hand_to_thread(old);
      is_free = false;
    }
    if (!is_free) return false;
    CUdeviceptr base = 0;
    check(driver().cuIpcOpenMemHandle(&base, fresh->entry->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          "map another rank's buffer");
    fresh->memory.reset(pointer_to(base));
    ++fresh->entry->importers;
    open_.push_back(fresh);
    return true;
  }

 private:
  void hand_to_thread(const std::shared_ptr<OpenAllocation>& allocation) {
    if (allocation->is_in_the_way) urgency_.notify_one();
    if (allocation->is_due.exchange(true)) return;
    due_.push_back(allocation);
    if (has_thread_) return;
    start_thread("unisono-unmap", [this] { close_all_that_are_due(); }).detach();
    has_thread_ = true;
  }

  void close_all_that_are_due() {
    std::unique_lock lock(mutex_);
    while (!due_.empty()) {
      const auto batch = due_;
      lock.unlock();
      for (const std::shared_ptr<OpenAllocation>& allocation : batch) {
        if (allocation->is_in_the_way) allocation->close();
      }
      WaitingStreams::if_there_are_none([&] { std::ranges::for_each(batch, &OpenAllocation::close); });
      lock.lock();
      if (std::erase_if(due_, [](const auto& old) { return old->is_claimed.load(); }) == 0)
        urgency_.wait_for(lock, 1ms);
    }
    std::erase_if(open_, [](const auto& old) { return old->is_closed.load(); });
    has_thread_ = false;
  }

  std::mutex mutex_;
  std::condition_variable urgency_;
  std::vector<std::shared_ptr<OpenAllocation>> open_;
  std::vector<std::shared_ptr<OpenAllocation>> due_;
  bool has_thread_ = false;
};

}  // namespace

// The process may be about to end, and the thread should be out of the driver by then.
ImportTable::~ImportTable() {
  const Stopwatch stopwatch;
  for (const auto& [slot, allocation] : allocations_) {
    allocation->close();
    while (!allocation->is_closed && stopwatch.elapsed() < 1s) std::this_thread::sleep_for(100us);
  }
}

std::optional<CUdeviceptr> ImportTable::resolve(const BufferHandle& buffer) {
  if (buffer.kind == BufferHandle::Kind::mappings) {
    if (notices_ < buffer.notices) return std::nullopt;
    return mirrors_.at(buffer.zone).addresses.base() + buffer.offset;
  }
  const std::optional<CUdeviceptr> base = open(buffer.slot);
  return base ? std::optional(*base + buffer.offset) : std::nullopt;
}

// It is mapped anew if another context has it.
std::optional<CUdeviceptr> ImportTable::open(uint32_t slot) {
  ExportEntry& entry = directory_->at(slot);
  const ContextIdentity context = ContextIdentity::current();
  if (const auto known = allocations_.find(slot); known != allocations_.end()) {
    const OpenAllocation& old = *known->second;
    if (old.id == entry.id && old.context.id == context.id && !old.is_due) return address_of(old.memory.get());
    known->second->is_in_the_way = true;
    OpenAllocations::of_this_process().close_soon(known->second);
    if (!old.is_closed) return std::nullopt;
    allocations_.erase(known);
  }
  // NOLINTNEXTLINE(modernize-make-shared): Clang before 16 cannot make an aggregate so.
  const std::shared_ptr<OpenAllocation> fresh(
      new OpenAllocation{owner_process_, {directory_, &entry}, entry.id, entry.buffer, entry.block, context});
  if (!OpenAllocations::of_this_process().open(fresh)) return std::nullopt;
  return address_of((allocations_[slot] = fresh)->memory.get());
}

void ImportTable::take(const MappingNotice& notice, const Descriptor& memory) {
  Mirror& mirror = mirrors_.try_emplace(notice.zone, notice.zone.bytes).first->second;
  std::erase_if(mirror.parts, [&](const auto& old) { return notice.mapping.overlaps(old.second.notice.mapping); });
  mirror.parts.try_emplace(notice.mapping.base, mirror.addresses.base() + (notice.mapping.base - notice.zone.base),
                           notice, memory);
  ++notices_;
}

void ImportTable::sweep() {
  std::erase_if(allocations_, [](const auto& known) { return known.second->is_closed.load(); });
  for (const auto& [slot, allocation] : allocations_) {
    if (allocation->id != allocation->entry->id) OpenAllocations::of_this_process().close_soon(allocation);
  }
  for (auto& [zone, mirror] : mirrors_) {
    std::erase_if(mirror.parts, [&](const auto& part) {
      return directory_->at(part.second.notice.slot).id != part.second.notice.mapping.id;
    });
  }
  std::erase_if(mirrors_, [](const auto& mirror) { return mirror.second.parts.empty(); });
}

}  // namespace unisono::impl
