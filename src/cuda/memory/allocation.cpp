#include "cuda/memory/allocation.h"

#include <array>

namespace unisono::impl {

Allocation find_allocation(const void* pointer) {
  Allocation found;
  unsigned type = 0;
  unsigned managed = 0;
  unsigned exportable = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                        CU_POINTER_ATTRIBUTE_CONTEXT,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_BUFFER_ID,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  std::array<void*, attributes.size()> values{&type,     &managed,    &exportable,  &found.context, &found.device,
                                              &found.id, &found.base, &found.bytes, &found.address};
  // This fails while CUDA is not initialized, and then all memory is the host's.
  const CUresult result =
      driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address_of(pointer));
  if (result != CUDA_SUCCESS || type == 0) return {};
  found.kind = type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned : MemoryKind::device;
  if (managed != 0) found.kind = MemoryKind::managed;
  if (found.address == 0) found.address = address_of(pointer);
  found.exportable = exportable != 0 && found.kind == MemoryKind::device;
  return found;
}

AddressRange find_block(const Allocation& allocation) {
  AddressRange block;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                        CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
  std::array<void*, attributes.size()> values{&block.id, &block.base, &block.bytes};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), allocation.base),
        "describe a buffer");
  return block;
}

}  // namespace unisono::impl
