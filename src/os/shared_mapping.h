#pragma once

#include <cstddef>
#include <memory>

#include "os/descriptor.h"

namespace unisono::impl {

// Zeroed memory with no name in any file system: it ignores the size of /dev/shm, and goes with its last user.
Descriptor create_shared_file(size_t bytes);

using Pages = std::shared_ptr<std::byte>;

// Zeroed pages of this process's own.
Pages allocate_pages(size_t bytes);
// A second address for pages of a shared mapping.
Pages map_again(void* pages, size_t bytes);

class SharedMapping {
 public:
  // Ranks that are threads of one process get the same mapping, so that they agree on addresses. `identity` is unique
  // to the file.
  static std::shared_ptr<SharedMapping> map(const Descriptor& file, size_t bytes, uint64_t identity);

  SharedMapping(const Descriptor& file, size_t bytes);
  SharedMapping(const SharedMapping&) = delete;
  SharedMapping& operator=(const SharedMapping&) = delete;
  ~SharedMapping();

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  size_t bytes_;
};

}  // namespace unisono::impl
