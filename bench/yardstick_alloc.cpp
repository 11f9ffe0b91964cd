// Linked with the unchanged yardstick, this puts its buffers in memory from unisono_alloc.

#include <unisono/unisono.h>

#include <cstdlib>
#include <new>

namespace {
constexpr size_t kLeastBytes = 2048;
// The library's own allocations come here too.
thread_local bool is_inside = false;
}  // namespace

void* operator new(size_t bytes) {
  void* memory = nullptr;
  if (bytes < kLeastBytes || is_inside) {
    memory = std::malloc(bytes);
  } else {
    is_inside = true;
    unisono_alloc(bytes, &memory);
    is_inside = false;
  }
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  const bool may_be_shared = reinterpret_cast<uintptr_t>(memory) % 4096 == 0;
  if (!may_be_shared || unisono_free(memory) != UNISONO_OK) std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
