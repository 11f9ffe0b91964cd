#include "cuda/memory/virtual_memory.h"

#include <bit>

#include "base/bytes.h"

namespace unisono::impl {
namespace {

constexpr auto kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp exportable_on_current_gpu() {
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = kByDescriptor,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  check(driver().cuCtxGetDevice(&properties.location.id), "get the context's GPU");
  return properties;
}

size_t in_whole_pages(size_t bytes) {
  const CUmemAllocationProp properties = exportable_on_current_gpu();
  size_t page = 0;
  check(driver().cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "give the size of a page");
  return round_up(bytes, page);
}

}  // namespace

AddressReservation::AddressReservation(size_t bytes) : bytes_(bytes) {
  check(driver().cuMemAddressReserve(&base_, bytes, 0, 0, 0), "reserve addresses");
}

VirtualMapping::VirtualMapping(CUdeviceptr base, size_t bytes) : base_(base), bytes_(bytes) {
  const CUmemAllocationProp properties = exportable_on_current_gpu();
  CUmemGenericAllocationHandle memory = 0;
  check(driver().cuMemCreate(&memory, bytes, &properties, 0), "allocate device memory");
  map(memory);
}

VirtualMapping::VirtualMapping(CUdeviceptr base, size_t bytes, const Descriptor& exported)
    : base_(base), bytes_(bytes) {
  CUmemGenericAllocationHandle memory = 0;
  check(driver().cuMemImportFromShareableHandle(&memory, std::bit_cast<void*>(intptr_t{exported.get()}), kByDescriptor),
        "import another rank's memory");
  map(memory);
}

// The mapping keeps the memory.
void VirtualMapping::map(CUmemGenericAllocationHandle memory) const {
  CUresult result = driver().cuMemMap(base_, bytes_, 0, memory, 0);
  driver().cuMemRelease(memory);
  check(result, "map device memory");
  const CUmemAccessDesc access{exportable_on_current_gpu().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  result = driver().cuMemSetAccess(base_, bytes_, &access, 1);
  if (result != CUDA_SUCCESS) driver().cuMemUnmap(base_, bytes_);
  check(result, "map device memory");
}

ExportableMemory::ExportableMemory(size_t bytes) : addresses_(in_whole_pages(bytes)) {}

uint64_t identify_mapping(CUdeviceptr address) {
  uint64_t buffer = 0;
  uint64_t block = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID};
  std::array<void*, attributes.size()> values{&buffer, &block};
  driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), address);
  return buffer + (block << 32);
}

AddressRange find_mapping(CUdeviceptr address) {
  AddressRange mapping;
  if (driver().cuMemGetAddressRange(&mapping.base, &mapping.bytes, address) != CUDA_SUCCESS) return {};
  mapping.id = identify_mapping(mapping.base);
  return mapping;
}

bool can_export_mapping(CUdeviceptr address) {
  CUmemGenericAllocationHandle memory = 0;
  if (driver().cuMemRetainAllocationHandle(&memory, pointer_to(address)) != CUDA_SUCCESS) return false;
  CUmemAllocationProp properties{};
  driver().cuMemGetAllocationPropertiesFromHandle(&properties, memory);
  driver().cuMemRelease(memory);
  return (properties.requestedHandleTypes & kByDescriptor) != 0;
}

Descriptor export_mapping(CUdeviceptr address) {
  CUmemGenericAllocationHandle memory = 0;
  check(driver().cuMemRetainAllocationHandle(&memory, pointer_to(address)), "find a buffer's memory");
  CUresult result = CUDA_SUCCESS;
  Descriptor exported([&] {
    int number = -1;
    result = driver().cuMemExportToShareableHandle(&number, memory, kByDescriptor, 0);
    return result == CUDA_SUCCESS ? number : -1;
  });
  driver().cuMemRelease(memory);
  check(result, "export a buffer's memory");
  return exported;
}

}  // namespace unisono::impl
