// Device memory is host memory that the model knows of.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "gpu/model/memory.h"

namespace unisono::gpu_model {
namespace {

constexpr size_t kPage = size_t{2} << 20;

struct File {
  explicit File(int own) : number(own) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(number); }

  int number;
  CUmemAllocationHandleType handle_types = CU_MEM_HANDLE_TYPE_NONE;
};

struct IpcHandle {
  pid_t owner;
  int file;
  CUdeviceptr base;
  size_t bytes;
  uint64_t id;
};

struct Block {
  size_t bytes;
  Kind kind;
  uint64_t id;
  CUcontext context;
  std::shared_ptr<File> file{};
  IpcHandle origin{};
  CUcontext owner = current_context();
};

struct Memory {
  std::recursive_mutex mutex;
  std::map<CUdeviceptr, Block> blocks;
  std::map<CUdeviceptr, size_t> reservations;
  uint64_t ids = 0;
};

Memory& memory() {
  static auto& all = *new Memory;
  return all;
}

void* pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

std::shared_ptr<File> create_file(size_t bytes) {
  auto file = std::make_shared<File>(memfd_create("gpu", MFD_CLOEXEC));
  return ftruncate(file->number, off_t(bytes)) == 0 ? file : nullptr;
}

CUdeviceptr map(const File* file, size_t bytes, CUdeviceptr at = 0) {
  const int flags = (file != nullptr ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS) | (at != 0 ? MAP_FIXED : 0);
  return CUdeviceptr(mmap(pointer(at), bytes, PROT_READ | PROT_WRITE, flags, file != nullptr ? file->number : -1, 0));
}

Block& add_block(CUdeviceptr base, size_t bytes, Kind kind, std::shared_ptr<File> file = nullptr) {
  const std::scoped_lock lock(memory().mutex);
  CUcontext context = kind == Kind::pool || kind == Kind::mapping ? nullptr : current_context();
  return memory().blocks[base] = {bytes, kind, ++memory().ids, context, std::move(file)};
}

std::pair<CUdeviceptr, Block> find_block(CUdeviceptr address) {
  const std::scoped_lock lock(memory().mutex);
  auto found = memory().blocks.upper_bound(address);
  if (found == memory().blocks.begin()) return {};
  --found;
  if (address >= found->first + found->second.bytes) return {};
  return *found;
}

CUresult remove_block(CUdeviceptr base, bool unmaps) {
  const CUresult result = synchronize_for_freeing();
  const std::scoped_lock lock(memory().mutex);
  const auto block = memory().blocks.extract(base);
  if (block && unmaps) munmap(pointer(base), block.mapped().bytes);
  return result;
}

std::shared_ptr<File>& file_of(CUmemGenericAllocationHandle handle) {
  return *std::bit_cast<std::shared_ptr<File>*>(handle);
}

CUmemGenericAllocationHandle handle_for(std::shared_ptr<File> file) {
  return std::bit_cast<CUmemGenericAllocationHandle>(new std::shared_ptr<File>(std::move(file)));
}

template <class Value>
void put(void* place, Value value) {
  std::memcpy(place, &value, sizeof value);
}

}  // namespace

bool is_known_memory(const void* pointer) { return find_block(CUdeviceptr(pointer)).first != 0; }

void* allocate(size_t bytes, Kind kind) {
  wait_for_freeing();
  bytes = std::max<size_t>(bytes, 1);
  const std::shared_ptr<File> file = kind == Kind::plain ? create_file(bytes) : nullptr;
  const CUdeviceptr base = map(file.get(), bytes);
  add_block(base, bytes, kind, file);
  return pointer(base);
}

void forget_memory_of(CUcontext context) {
  const std::scoped_lock lock(memory().mutex);
  std::erase_if(memory().blocks, [&](const auto& block) { return block.second.owner == context; });
}

size_t mapped_bytes() {
  const std::scoped_lock lock(memory().mutex);
  size_t bytes = 0;
  for (const auto& [base, block] : memory().blocks) bytes += block.kind != Kind::pinned ? block.bytes : 0;
  return bytes;
}

}  // namespace unisono::gpu_model

using namespace unisono::gpu_model;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return *address = CUdeviceptr(allocate(bytes, Kind::plain)), CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) { return remove_block(address, true); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return remove_block(address, true); }
CUresult cuMemHostUnregister(void* pages) { return remove_block(CUdeviceptr(pages), false); }

CUresult cuMemHostRegister(void* pages, size_t bytes, unsigned /*flags*/) {
  wait_for_freeing();
  if (is_known_memory(pages)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  return add_block(CUdeviceptr(pages), bytes, Kind::pinned), CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pages, unsigned /*flags*/) {
  return *address = CUdeviceptr(pages), CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  const auto [base, block] = find_block(address);
  return put(handle, IpcHandle{getpid(), block.file->number, base, block.bytes, block.id}), CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  if (secure_getenv("GPU_MODEL_REFUSES_IPC") != nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  IpcHandle fresh{};
  std::memcpy(&fresh, &handle, sizeof fresh);
  const std::scoped_lock lock(memory().mutex);
  for (const auto& [base, block] : memory().blocks) {
    const IpcHandle& old = block.origin;
    if (old.owner == fresh.owner && old.id != fresh.id && old.base < fresh.base + fresh.bytes &&
        fresh.base < old.base + old.bytes)
      return CUDA_ERROR_ALREADY_MAPPED;
  }
  const File file(open(("/proc/" + std::to_string(fresh.owner) + "/fd/" + std::to_string(fresh.file)).c_str(), O_RDWR));
  if (file.number < 0) return CUDA_ERROR_INVALID_VALUE;
  add_block(*address = map(&file, fresh.bytes), fresh.bytes, Kind::pool).origin = fresh;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const auto [base, block] = find_block(address);
  if (base == 0) return CUDA_SUCCESS;
  const std::scoped_lock lock(memory().mutex);
  std::pair<CUdeviceptr, size_t> range(base, block.bytes);
  if (block.kind == Kind::mapping) range = *std::prev(memory().reservations.upper_bound(address));
  for (unsigned index = 0; index < count; ++index) {
    void* const place = values[index];
    switch (attributes[index]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        put(place, block.kind == Kind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: put(place, int{block.kind == Kind::managed}); break;
      case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: put(place, int{block.kind == Kind::plain}); break;
      case CU_POINTER_ATTRIBUTE_CONTEXT: put(place, uintptr_t(block.context)); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: put(place, 0); break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID: put(place, block.id); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: put(place, range.first); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: put(place, range.second); break;
      case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: put(place, base); break;
      case CU_POINTER_ATTRIBUTE_MAPPING_SIZE: put(place, block.bytes); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: put(place, address); break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return cuPointerGetAttributes(1, &attribute, &value, address);
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  const auto [found, block] = find_block(address);
  std::tie(*base, *bytes) = std::tie(found, block.bytes);
  return found != 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemAddressReserve(CUdeviceptr* base, size_t bytes, size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long /*flags*/) {
  if (bytes % kPage != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::scoped_lock lock(memory().mutex);
  *base = CUdeviceptr(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return memory().reservations[*base] = bytes, CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes) {
  const std::scoped_lock lock(memory().mutex);
  memory().reservations.erase(base);
  return munmap(pointer(base), bytes), CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return *bytes = kPage, CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {
  file_of(*handle = handle_for(create_file(bytes)))->handle_types = properties->requestedHandleTypes;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return delete &file_of(handle), CUDA_SUCCESS; }

CUresult cuMemMap(CUdeviceptr base, size_t bytes, size_t /*offset*/, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  if (is_known_memory(pointer(base))) return CUDA_ERROR_INVALID_VALUE;
  return add_block(map(file_of(handle).get(), bytes, base), bytes, Kind::mapping, file_of(handle)), CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr base, size_t bytes) {
  const std::scoped_lock lock(memory().mutex);
  memory().blocks.erase(memory().blocks.lower_bound(base), memory().blocks.lower_bound(base + bytes));
  std::ignore = mmap(pointer(base), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr /*base*/, size_t /*bytes*/, const CUmemAccessDesc* /*access*/, size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const auto [base, block] = find_block(CUdeviceptr(address));
  if (base == 0 || block.kind != Kind::mapping) return CUDA_ERROR_INVALID_VALUE;
  return *handle = handle_for(block.file), CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  return properties->requestedHandleTypes = file_of(handle)->handle_types, CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  return put(descriptor, dup(file_of(handle)->number)), CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType /*type*/) {
  return *handle = handle_for(std::make_shared<File>(dup(int(intptr_t(descriptor))))), CUDA_SUCCESS;
}

// From pageable memory it reads at once, and to such memory it blocks. Between two such, it keeps the stream's order.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes == 0) return CUDA_SUCCESS;
  const auto* source = static_cast<const char*>(pointer(from));
  std::shared_ptr<std::string> kept;
  if (!is_known_memory(source) && is_known_memory(pointer(to)))
    source = (kept = std::make_shared<std::string>(source, bytes))->data();
  enqueue_once(stream, [to, source, bytes, kept] { std::memmove(pointer(to), source, bytes); });
  return is_known_memory(pointer(to)) ? CUDA_SUCCESS : synchronize(stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyAsync(to, from, bytes, nullptr), synchronize(nullptr);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(CUdeviceptr(to), from, bytes, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(to, CUdeviceptr(from), bytes, stream);
}

#if CUDA_VERSION >= 13000
CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* bytes, size_t count,
                            CUmemcpyAttributes* /*attributes*/, size_t* /*first*/, size_t /*attribute_count*/,
                            CUstream stream) {
  for (size_t index = 0; index < count; ++index) cuMemcpyAsync(to[index], from[index], bytes[index], stream);
  return CUDA_SUCCESS;
}
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)
