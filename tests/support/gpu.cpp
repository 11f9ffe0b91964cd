#include "support/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include <thread>

namespace unisono::testing {
namespace {

constexpr size_t kPart = 2 * kMiB;

void map_part(CUdeviceptr address, bool is_exportable) {
  const CUmemAllocationProp properties{
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .requestedHandleTypes = is_exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle part = 0;
  check(UNISONO_DRIVER(cuMemCreate)(&part, kPart, &properties, 0));
  check(UNISONO_DRIVER(cuMemMap)(address, kPart, 0, part, 0));
  check(UNISONO_DRIVER(cuMemRelease)(part));
  check(UNISONO_DRIVER(cuMemSetAccess)(address, kPart, &access, 1));
}

// One range of addresses over several mappings.
std::shared_ptr<std::byte> map_in_parts(size_t bytes, bool is_exportable) {
  const size_t size = (bytes / kPart + 1) * kPart;
  CUdeviceptr base = 0;
  check(UNISONO_DRIVER(cuMemAddressReserve)(&base, size, 0, 0, 0));
  for (size_t offset = 0; offset < size; offset += kPart) map_part(base + offset, is_exportable);
  return {std::bit_cast<std::byte*>(base), [base, size](std::byte* /*memory*/) {
            UNISONO_DRIVER(cuMemUnmap)(base, size);
            UNISONO_DRIVER(cuMemAddressFree)(base, size);
          }};
}

}  // namespace

void* driver_function(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

void check(CUresult result) { check(cudaError_t(result)); }

CUcontext create_context() {
  CUcontext context = nullptr;
  check(UNISONO_DRIVER(cuInit)(0));
  check(reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(driver_function("cuCtxCreate_v2"))(&context, 0,
                                                                                                          0));
  return context;
}

unisono_counter GpuJob::path() const {
  if (std::string_view(transports).find("cuda") == std::string_view::npos) return UNISONO_STAGED_BYTES;
  return gpus == 1 ? UNISONO_SHARED_GPU_BYTES : UNISONO_NCCL_BYTES;
}

void GpuJob::run(const RankBody& body) const {
  const ScopedVariable allowed("UNISONO_TRANSPORTS", transports);
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  const ScopedVariable no_rdma("NCCL_IB_DISABLE", "1");
  run_processes(processes,
                [&](Communicator& world) {
                  if (gpus > 1) set_variable("NCCL_HOSTID", "gpu" + std::to_string(world.rank() * gpus / processes));
                  body(world);
                },
                threads_each, {.enqueue_ahead = ahead});
}

std::vector<int> GpuJob::run_to_failure(CommunicatorOptions options, const RankBody& body) const {
  const ScopedVariable allowed("UNISONO_TRANSPORTS", transports);
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  const ScopedVariable no_rdma("NCCL_IB_DISABLE", "1");
  const Id id = create_id();
  options.enqueue_ahead = ahead;
  if (options.timeout == 0s) options.timeout = kPatience;
  return in_processes(processes, [&](int rank) {
    if (gpus > 1) set_variable("NCCL_HOSTID", "gpu" + std::to_string(rank * gpus / processes));
    Communicator world(id, rank, processes, options);
    body(world);
  });
}

bool is_on_model() { return dlsym(RTLD_DEFAULT, "gpu_model_nccl_launches") != nullptr; }

void Milestone::await(int count) const {
  for (int tries = 0; tries < 30'000 && *count_ < count; ++tries) std::this_thread::sleep_for(1ms);
  EXPECT_GE(*count_, count) << "a rank is held up";
}

void hold(cudaStream_t stream, const Milestone& milestone) {
  const auto wait = [](void* own) { std::unique_ptr<Milestone>(static_cast<Milestone*>(own))->await(); };
  check(cudaLaunchHostFunc(stream, wait, new Milestone(milestone)));
}

void trap_after(const Milestone& milestone, cudaStream_t stream) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  int registers = 0;
  check(UNISONO_DRIVER(cuModuleLoadData)(
      &module, ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry fails() { trap; }"));
  check(UNISONO_DRIVER(cuModuleGetFunction)(&kernel, module, "fails"));
  check(UNISONO_DRIVER(cuFuncGetAttribute)(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel));
  hold(stream, milestone);
  check(UNISONO_DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
}

std::shared_ptr<CUgraphExec_st> capture(cudaStream_t stream, const std::function<void()>& calls,
                                        cudaStreamCaptureMode mode) {
  check(cudaStreamBeginCapture(stream, mode));
  calls();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, graph));
  check(cudaGraphDestroy(graph));
  return {ready, cudaGraphExecDestroy};
}

void map_anew(void* address) {
  check(UNISONO_DRIVER(cuMemUnmap)(CUdeviceptr(address), kPart));
  map_part(CUdeviceptr(address), true);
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
    case Allocator::mapping:
    case Allocator::expandable: return map_in_parts(bytes, allocator_ == Allocator::expandable);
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
