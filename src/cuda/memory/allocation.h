#pragma once

#include "cuda/driver/driver.h"

namespace unisono::impl {

enum class MemoryKind { pageable, pinned, device, managed };

// What the driver knows of the memory around a pointer.
struct Allocation {
  MemoryKind kind = MemoryKind::pageable;
  CUcontext context = nullptr;  // None for memory from a pool or a virtual-memory mapping.
  int device = 0;
  uint64_t id = 0;  // Never used again, unlike the address.
  CUdeviceptr base = 0;
  size_t bytes = 0;
  CUdeviceptr address = 0;  // The pointer, as the GPU sees it.
  bool exportable = false;

  [[nodiscard]] bool is_on_device() const { return kind == MemoryKind::device || kind == MemoryKind::managed; }
};

Allocation find_allocation(const void* pointer);

struct AddressRange {
  uint64_t id = 0;
  CUdeviceptr base = 0;
  size_t bytes = 0;

  [[nodiscard]] CUdeviceptr end() const { return base + bytes; }
  [[nodiscard]] bool overlaps(const AddressRange& other) const { return base < other.end() && other.base < end(); }
  // Two ranges cannot overlap while both live.
  [[nodiscard]] bool replaces(const AddressRange& old) const { return id != old.id && overlaps(old); }
};

// The physical block that holds an allocation. Small allocations share one.
AddressRange find_block(const Allocation& allocation);

}  // namespace unisono::impl
