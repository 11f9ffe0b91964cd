#include "support/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

namespace unisono::testing {
namespace {

// As PyTorch's expandable segments are made: one range of addresses over several mappings.
std::shared_ptr<std::byte> map_in_parts(size_t bytes) {
  constexpr size_t kPart = 2 * kMiB;
  const size_t size = (bytes / kPart + 1) * kPart;
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  check(UNISONO_DRIVER(cuMemAddressReserve)(&base, size, 0, 0, 0));
  for (size_t offset = 0; offset < size; offset += kPart) {
    CUmemGenericAllocationHandle part = 0;
    check(UNISONO_DRIVER(cuMemCreate)(&part, kPart, &properties, 0));
    check(UNISONO_DRIVER(cuMemMap)(base + offset, kPart, 0, part, 0));
    check(UNISONO_DRIVER(cuMemRelease)(part));
  }
  check(UNISONO_DRIVER(cuMemSetAccess)(base, size, &access, 1));
  return {std::bit_cast<std::byte*>(base), [base, size](std::byte* /*memory*/) {
            UNISONO_DRIVER(cuMemUnmap)(base, size);
            UNISONO_DRIVER(cuMemAddressFree)(base, size);
          }};
}

}  // namespace

void* driver_function(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

void check(CUresult result) { check(cudaError_t(result)); }

unisono_counter GpuJob::path() const {
  if (std::string_view(transports).find("cuda") == std::string_view::npos) return UNISONO_STAGED_BYTES;
  return gpus == 1 ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES;
}

void GpuJob::run(const RankBody& body) const {
  const ScopedVariable allowed("UNISONO_TRANSPORTS", transports);
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  const ScopedVariable no_rdma("NCCL_IB_DISABLE", "1");
  run_processes(
      processes,
      [&](Communicator& world) {
        if (gpus > 1) set_variable("NCCL_HOSTID", "gpu" + std::to_string(world.rank() * gpus / processes));
        body(world);
      },
      threads_each);
}

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void GpuTest::SetUp() {
  static const bool has_gpu = Child([] {
                                int count = 0;
                                _exit(cudaGetDeviceCount(&count) == cudaSuccess && count > 0 ? 0 : 1);
                              }).wait() == 0;
  if (!has_gpu) GTEST_SKIP() << "this machine has no GPU";
}

GpuBuffers::GpuBuffers(Allocator allocator, Ordering ordering) : allocator_(allocator), ordering_(ordering) {
  check(cudaFree(nullptr));  // Starts the primary context, unless another is current.
  if (ordering == Ordering::per_thread_stream) stream_ = cudaStreamPerThread;
  if (ordering != Ordering::own_stream) return;
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  owned_stream_.reset(stream_, cudaStreamDestroy);
}

std::shared_ptr<std::byte> GpuBuffers::allocate(size_t bytes) {
  void* memory = nullptr;
  switch (allocator_) {
    case Allocator::plain: check(cudaMalloc(&memory, bytes)); break;
    case Allocator::pool: check(cudaMallocAsync(&memory, bytes, stream_)); break;
    case Allocator::managed: check(cudaMallocManaged(&memory, bytes)); break;
    case Allocator::pinned: check(cudaMallocHost(&memory, bytes)); break;
    case Allocator::mapping: return map_in_parts(bytes);
    case Allocator::pageable: return Buffers::allocate(bytes);
  }
  return {static_cast<std::byte*>(memory), allocator_ == Allocator::pinned ? cudaFreeHost : cudaFree};
}

void GpuBuffers::copy(std::byte* to, const std::byte* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
}

void GpuBuffers::synchronize() { check(cudaStreamSynchronize(stream_)); }

unisono_options GpuBuffers::options() {
  return {.size = sizeof(unisono_options), .stream = ordering_ == Ordering::blocking ? nullptr : stream_};
}

std::shared_ptr<float> GpuBuffers::upload(const std::vector<float>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  const std::shared_ptr<std::byte> memory = allocate(bytes.size());
  copy(memory.get(), bytes.data(), bytes.size());
  synchronize();
  return std::reinterpret_pointer_cast<float>(memory);
}

std::vector<float> GpuBuffers::download(const float* values, size_t count) {
  std::vector<float> result(count);
  check(cudaMemcpyAsync(result.data(), values, count * sizeof(float), cudaMemcpyDefault, stream_));
  synchronize();
  return result;
}

}  // namespace unisono::testing
