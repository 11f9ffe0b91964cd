// A 128 MiB all_reduce through Unisono and through NCCL directly, in turn. Every rank needs a GPU of its own, or an
// NCCL_HOSTID of its own.

#include <cuda_runtime_api.h>
#include <fmt/core.h>
#include <nccl.h>

#include <algorithm>
#include <unisono/unisono.hpp>

namespace {

constexpr size_t kCount = size_t{32} << 20;
constexpr int kRounds = 7;
constexpr int kCalls = 3;

void require(int result, const char* action) {
  if (result != 0) throw std::runtime_error(fmt::format("cannot {}: error {}", action, result));
}

void compare() {
  unisono::Communicator world;
  int gpus = 0;
  require(cudaGetDeviceCount(&gpus), "find a GPU");
  require(cudaSetDevice(world.rank() % gpus), "use the GPU");
  void* memory = nullptr;
  cudaStream_t stream = nullptr;
  require(cudaMalloc(&memory, kCount * sizeof(float)), "allocate");
  require(cudaMemset(memory, 0, kCount * sizeof(float)), "clear the buffer");
  require(cudaStreamCreate(&stream), "create a stream");

  ncclUniqueId id{};
  if (world.rank() == 0) require(ncclGetUniqueId(&id), "create an id");
  world.broadcast(id.internal, 0);
  ncclComm_t direct = nullptr;
  require(ncclCommInitRank(&direct, world.size(), id, world.rank()), "start NCCL");

  const std::array<std::function<void()>, 2> ways{
      [&] { world.all_reduce(std::span(static_cast<float*>(memory), kCount), unisono::Op::sum, {.stream = stream}); },
      [&] { require(ncclAllReduce(memory, memory, kCount, ncclFloat, ncclSum, direct, stream), "reduce"); }};
  std::array<std::array<double, kRounds>, 2> times{};
  for (int round = 0; round < 2 * kRounds; ++round) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) ways.at(round % 2)();
    require(cudaStreamSynchronize(stream), "finish");
    const unisono::Seconds elapsed = std::chrono::steady_clock::now() - start;
    times.at(round % 2).at(round / 2) = world.all_reduce(elapsed.count() * 1e6 / kCalls, unisono::Op::max);
  }
  for (auto& rounds : times) std::ranges::sort(rounds);
  if (world.rank() == 0) {
    fmt::print("Unisono {:.0f} us ({} bytes through NCCL), NCCL {:.0f} us\n", times[0][kRounds / 2],
               world.counter(UNISONO_NCCL_BYTES), times[1][kRounds / 2]);
  }
  require(ncclCommDestroy(direct), "end NCCL");
}

}  // namespace

int main() {
  try {
    compare();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
