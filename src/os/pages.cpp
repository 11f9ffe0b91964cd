#include "os/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"

namespace unisono::impl {

namespace {

Pages own_pages(void* pages, size_t bytes) {
  if (pages == MAP_FAILED) fail_system("map memory");
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace

Pages allocate_pages(size_t bytes) {
  Pages pages = own_pages(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes);
  madvise(pages.get(), bytes, MADV_HUGEPAGE);
  madvise(pages.get(), bytes, MADV_DONTFORK);  // A copy on write would part them from the GPU's view.
  return pages;
}

Pages map_again(void* pages, size_t bytes) { return own_pages(mremap(pages, 0, bytes, MREMAP_MAYMOVE), bytes); }

Descriptor create_shared_file(size_t bytes) {
  // Growing a file beyond the limit would end the process with a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(UNISONO_OUT_OF_MEMORY, "shared memory of {} bytes is above the limit on file sizes; raise `ulimit -f`", bytes);
  }
  Descriptor file([] { return memfd_create("unisono", MFD_CLOEXEC); });
  if (!file || ftruncate(file.get(), off_t(bytes)) != 0) fail_system("create shared memory");
  return file;
}

Pages map_shared(const Descriptor& file, size_t bytes) {
  Pages pages = own_pages(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0), bytes);
  madvise(pages.get(), bytes, MADV_DONTFORK);
  return pages;
}

}  // namespace unisono::impl
