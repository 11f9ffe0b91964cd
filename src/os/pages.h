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
// A forked child does not get them.
Pages map_shared(const Descriptor& file, size_t bytes);
// A second address for pages of a shared mapping.
Pages map_again(void* pages, size_t bytes);

}  // namespace unisono::impl
