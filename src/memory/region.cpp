#include "memory/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace unisono::impl {
namespace {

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

}  // namespace

Region Region::create_sparse(uint32_t gibibytes) {
  const size_t bytes = size_t{gibibytes} << 30;
  Descriptor file = create_shared_file(bytes);
  Region region(map_aligned(file, bytes), bytes);
  struct stat status{};
  if (!region.pages_ || fstat(file.get(), &status) != 0) fail_system("reserve addresses for shared memory");
  region.handle_ = {file.get(), gibibytes, status.st_ino};
  region.file_ = std::move(file);
  return region;
}

// In another pid namespace the path names a stranger's file, so it is looked at before it is opened.
std::shared_ptr<Region> Region::import(int64_t pid, const Handle& handle) {
  const std::string path = fmt::format("/proc/{}/fd/{}", pid, handle.descriptor);
  const size_t bytes = size_t{handle.gibibytes} << 30;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_ino != handle.inode || size_t(status.st_size) != bytes)
    return nullptr;
  const Descriptor file([&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); });
  Pages pages = file ? map_aligned(file, bytes) : nullptr;
  return pages ? std::make_shared<Region>(Region(std::move(pages), bytes)) : nullptr;
}

}  // namespace unisono::impl
