#include "os/shared_heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

constexpr size_t kHugePage = 2 * kMiB;
// Newer than some systems' headers. A kernel that lacks them says EINVAL.
constexpr int kPopulateForWriting = 23;
constexpr int kCollapseIntoHugePages = 25;

// Huge pages need addresses that are aligned like their offsets in the file.
Pages map_aligned(const Descriptor& file, size_t bytes) {
  void* const room = mmap(nullptr, bytes + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  Pages pages(static_cast<std::byte*>(room) + -uintptr_t(room) % kHugePage,
              [=](std::byte* /*start*/) { munmap(room, bytes + kHugePage); });
  if (mmap(pages.get(), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED)
    return nullptr;
  madvise(pages.get(), bytes, MADV_HUGEPAGE);
  madvise(pages.get(), bytes, MADV_DONTDUMP);  // A core dump would fill every hole.
  return pages;
}

uint64_t inode_of(const Descriptor& file) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

size_t physical_memory() { return size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

// The heaps of this process's ancestors, which are not its to change.
std::vector<const SharedHeap*>& inherited() {
  static auto& heaps = *new std::vector<const SharedHeap*>;
  return heaps;
}

}  // namespace

// Twice the machine's memory leaves room for gaps.
SharedHeap::SharedHeap() {
  label_.gibibytes = uint32_t(2 * (physical_memory() >> 30) + 2);
  const size_t bytes = size_t{label_.gibibytes} << 30;
  file_ = create_shared_file(bytes);
  label_.descriptor = file_.get();
  label_.inode = inode_of(file_);
  pages_ = map_aligned(file_, bytes);
  if (!pages_) fail_system("reserve addresses for shared memory");
  gaps_[0] = bytes;
}

size_t SharedHeap::take(size_t bytes, size_t alignment) {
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

void SharedHeap::give_back(size_t offset) {
  const std::scoped_lock lock(mutex_);
  auto entry = taken_.extract(offset);
  if (!entry) fail(UNISONO_INVALID_ARGUMENT, "the memory was freed already, or is not the start of an allocation");
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(offset), off_t(entry.mapped()));
  if (const auto after = gaps_.extract(offset + entry.mapped())) entry.mapped() += after.mapped();
  const auto gap = gaps_.insert(std::move(entry)).position;
  if (gap == gaps_.begin() || std::prev(gap)->first + std::prev(gap)->second != offset) return;
  std::prev(gap)->second += gap->second;
  gaps_.erase(gap);
}

std::byte* SharedHeap::allocate(size_t bytes) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (const SharedHeap* const parents = current.exchange(nullptr)) inherited().push_back(parents);
  });
  if (bytes > physical_memory()) fail(UNISONO_OUT_OF_MEMORY, "{} bytes are more than this machine has", bytes);
  if (current == nullptr) {
    std::unique_ptr<SharedHeap> fresh(new SharedHeap);
    if (SharedHeap* none = nullptr; current.compare_exchange_strong(none, fresh.get())) std::ignore = fresh.release();
  }
  SharedHeap& heap = *current;
  const size_t unit = bytes >= kHugePage / 2 ? kHugePage : size_t(sysconf(_SC_PAGESIZE));
  bytes = round_up(std::max<size_t>(1, bytes), unit);
  const size_t offset = heap.take(bytes, unit);
  std::byte* const memory = heap.base() + offset;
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

void SharedHeap::free(std::byte* memory) {
  if (holding(memory) != nullptr) return current.load()->give_back(memory - current.load()->base());
  for (const SharedHeap* heap : inherited()) {
    if (heap->holds(memory)) return;
  }
  fail(UNISONO_INVALID_ARGUMENT, "the memory did not come from unisono_alloc");
}

Pages SharedHeap::allocate_or_keep_private(size_t bytes) {
  try {
    return {allocate(bytes), free};
  } catch (const Error&) {
    return allocate_pages(bytes);
  }
}

// In another pid namespace the path names a stranger's file, so it is looked at before it is opened.
Pages SharedHeap::map(int64_t pid, const Label& label) {
  const std::string path = fmt::format("/proc/{}/fd/{}", pid, label.descriptor);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_ino != label.inode ||
      status.st_size != off_t{label.gibibytes} << 30)
    return nullptr;
  const Descriptor file([&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); });
  return file ? map_aligned(file, status.st_size) : nullptr;
}

}  // namespace unisono::impl
