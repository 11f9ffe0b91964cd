#pragma once

#include "base/bytes.h"
#include "os/pages.h"

namespace unisono::impl {

inline constexpr size_t kHugePage = 2 * kMiB;

// Host memory that several processes map. It starts zeroed, a page takes up memory only once it is used, and it goes
// with its last user. Its maker either hands its file to the others, or keeps that open and exports a handle.
class Region {
 public:
  // With the owner's pid, all that another process of this user needs.
  struct Handle {
    int32_t descriptor;
    uint32_t gibibytes;
    uint64_t inode;
  };

  // Of a file from create_shared_file, which may be closed afterwards.
  Region(const Descriptor& file, size_t bytes) : pages_(map_shared(file, bytes)), bytes_(bytes) {}

  // One that has a handle, and may lie on huge pages. A forked child shares it.
  static Region create_sparse(uint32_t gibibytes);
  // Null if the system forbids it, or hides that process.
  static std::shared_ptr<Region> import(int64_t pid, const Handle& handle);

  [[nodiscard]] std::byte* base() const { return pages_.get(); }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] bool holds(const void* pointer) const { return uintptr_t(pointer) - uintptr_t(base()) < bytes_; }
  [[nodiscard]] const Handle& handle() const { return handle_; }
  [[nodiscard]] const Descriptor& file() const { return file_; }

 private:
  Region(Pages pages, size_t bytes) : pages_(std::move(pages)), bytes_(bytes) {}

  Pages pages_;
  size_t bytes_;
  Descriptor file_;
  Handle handle_{};
};

}  // namespace unisono::impl
