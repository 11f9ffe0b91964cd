#include "memory/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

// Newer than some systems' headers. A kernel that lacks them says EINVAL.
constexpr int kPopulateForWriting = 23;
constexpr int kCollapseIntoHugePages = 25;

size_t physical_memory() { return size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

// The heaps of this process's ancestors, which are not its to change.
std::vector<const Heap*>& inherited() {
  static auto& heaps = *new std::vector<const Heap*>;
  return heaps;
}

}  // namespace

// Twice the machine's memory leaves room for gaps.
Heap::Heap() : region_(Region::create_sparse(uint32_t(2 * (physical_memory() >> 30) + 2))) {
  gaps_[0] = region_.bytes();
}

size_t Heap::take(size_t bytes, size_t alignment) {
  const std::scoped_lock lock(mutex_);
  for (const auto& candidate : gaps_) {
    const auto [gap, length] = candidate;
    const size_t start = round_up(gap, alignment);
    if (start + bytes > gap + length) continue;
    gaps_.erase(gap);
    if (start != gap) gaps_[gap] = start - gap;
    if (start + bytes != gap + length) gaps_[start + bytes] = gap + length - start - bytes;
    taken_[start] = bytes;
    return start;
  }
  fail(UNISONO_OUT_OF_MEMORY, "there is no room for {} more bytes", bytes);
}

void Heap::give_back(size_t offset) {
  const std::scoped_lock lock(mutex_);
  auto entry = taken_.extract(offset);
  if (!entry) fail(UNISONO_INVALID_ARGUMENT, "the memory was freed already, or is not the start of an allocation");
  // UCX and the MPIs watch this call, but not the next. Their adapters would go on with the old pages at this address.
  madvise(region_.base() + offset, entry.mapped(), MADV_DONTNEED);
  fallocate(region_.file().get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(offset), off_t(entry.mapped()));
  if (const auto after = gaps_.extract(offset + entry.mapped())) entry.mapped() += after.mapped();
  const auto gap = gaps_.insert(std::move(entry)).position;
  if (gap == gaps_.begin() || std::prev(gap)->first + std::prev(gap)->second != offset) return;
  std::prev(gap)->second += gap->second;
  gaps_.erase(gap);
}

std::byte* Heap::allocate(size_t bytes) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (const Heap* const parents = current.exchange(nullptr)) inherited().push_back(parents);
  });
  if (bytes > physical_memory()) fail(UNISONO_OUT_OF_MEMORY, "{} bytes are more than this machine has", bytes);
  if (current == nullptr) {
    std::unique_ptr<Heap> fresh(new Heap);
    if (Heap* none = nullptr; current.compare_exchange_strong(none, fresh.get())) std::ignore = fresh.release();
  }
  Heap& heap = *current;
  const size_t unit = bytes >= kHugePage / 2 ? kHugePage : size_t(sysconf(_SC_PAGESIZE));
  bytes = round_up(std::max<size_t>(1, bytes), unit);
  const size_t offset = heap.take(bytes, unit);
  std::byte* const memory = heap.region().base() + offset;
  // Collapsing needs one page to start from, and spares making the others small first.
  for (size_t done = 0; unit == kHugePage && done < bytes; done += unit) {
    if (madvise(memory + done, 1, kPopulateForWriting) != 0 ||
        madvise(memory + done, unit, kCollapseIntoHugePages) != 0)
      break;
  }
  if (madvise(memory, bytes, kPopulateForWriting) == 0 || errno == EINVAL) return memory;
  heap.give_back(offset);
  fail(UNISONO_OUT_OF_MEMORY, "cannot allocate {} bytes of shared memory", bytes);
}

void Heap::free(std::byte* memory) {
  if (holding(memory) != nullptr) return current.load()->give_back(memory - current.load()->region().base());
  for (const Heap* heap : inherited()) {
    if (heap->region().holds(memory)) return;
  }
  fail(UNISONO_INVALID_ARGUMENT, "the memory did not come from unisono_alloc");
}

Pages Heap::allocate_or_keep_private(size_t bytes) {
  try {
    return {allocate(bytes), free};
  } catch (const Error&) {
    return allocate_pages(bytes);
  }
}

}  // namespace unisono::impl
