// CUDA does not survive a fork, so the test program itself never starts it: all GPU work happens in children.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>

#include "support/conformance.h"
#include "support/steps.h"

namespace unisono::testing {

void check(cudaError_t result);

class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override;
};

// The test program must start where there is no driver, so it does not link one.
void* driver_function(const char* name);
void check(CUresult result);
#define UNISONO_QUOTED(name) #name
#define UNISONO_DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_function(UNISONO_QUOTED(name)))
// It is current afterwards.
CUcontext create_context();

// Ranks that are joined by one of the GPU paths. NCCL takes processes with different NCCL_HOSTID for different hosts,
// and so runs several on one GPU.
struct GpuJob {
  const char* name;
  int processes;
  int threads_each = 1;
  int gpus = 1;
  const char* transports = "shm,cuda,nccl";
  bool ahead = false;

  [[nodiscard]] unisono_counter path() const;
  void run(const RankBody& body) const;
  // Returns each process's exit status. Nothing is checked after the body.
  [[nodiscard]] std::vector<int> run_to_failure(CommunicatorOptions options, const RankBody& body) const;
};

class GpuJobTest : public GpuTest, public ::testing::WithParamInterface<GpuJob> {
 protected:
  static void run(const RankBody& body) { GetParam().run(body); }
};

inline constexpr GpuJob kSharedProcesses{"shared_processes", 3};
inline constexpr GpuJob kSharedThreads{"shared_threads", 1, 5};
inline constexpr GpuJob kSharedBoth{"shared_both", 2, 2};
inline constexpr GpuJob kStaged{.name = "staged", .processes = 3, .transports = "shm"};
inline constexpr GpuJob kStagedThreads{
    .name = "staged_threads", .processes = 1, .threads_each = 3, .transports = "shm"};
inline constexpr GpuJob kStagedTcp{.name = "staged_tcp", .processes = 2, .transports = "tcp"};
inline constexpr GpuJob kNcclTwo{.name = "nccl_two", .processes = 2, .gpus = 2};
inline constexpr GpuJob kNcclFour{.name = "nccl_four", .processes = 4, .gpus = 4};
inline constexpr GpuJob kNcclClusters{.name = "nccl_clusters", .processes = 4, .gpus = 2};
inline constexpr GpuJob kAheadShared{.name = "ahead_shared", .processes = 3, .ahead = true};
inline constexpr GpuJob kAheadThreads{.name = "ahead_threads", .processes = 2, .threads_each = 2, .ahead = true};
inline constexpr GpuJob kAheadNcclTwo{.name = "ahead_nccl_two", .processes = 2, .gpus = 2, .ahead = true};
inline constexpr GpuJob kAheadNcclThree{.name = "ahead_nccl_three", .processes = 3, .gpus = 3, .ahead = true};
inline constexpr GpuJob kAheadNcclClusters{.name = "ahead_nccl_clusters", .processes = 4, .gpus = 2, .ahead = true};
inline constexpr auto kJobName = [](const auto& info) { return info.param.name; };

// As Each, which takes seconds for a million.
MATCHER_P(AllAre, value, "") {
  return std::ranges::all_of(arg, [&](auto element) { return double(element) == double(value); });
}

// Whether this program runs on tests/gpu/model, in place of a GPU.
bool is_on_model();

// For processes to wait for each other without the library. It must be made before they are.
class Milestone {
 public:
  void reach() const { ++*count_; }
  // Fails the test if so many have not reached it in time.
  void await(int count = 1) const;

 private:
  std::shared_ptr<std::atomic<int>> count_ = across_processes<std::atomic<int>>();
};

// Holds the stream until the milestone is reached.
void hold(cudaStream_t stream, const Milestone& milestone);
// The same, and then it ends the context, as a failed assertion does.
void trap_after(const Milestone& milestone, cudaStream_t stream);
std::shared_ptr<CUgraphExec_st> capture(cudaStream_t stream, const std::function<void()>& calls,
                                        cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal);
// Puts new memory behind an address of Allocator::expandable's.
void map_anew(void* address);

// PyTorch's expandable segments are mappings that can be exported.
enum class Allocator { plain, pool, managed, pinned, mapping, pageable, expandable };
enum class Ordering { own_stream, legacy_stream, per_thread_stream, blocking };

class GpuBuffers final : public Buffers {
 public:
  explicit GpuBuffers(Allocator allocator = Allocator::plain, Ordering ordering = Ordering::own_stream);

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  void copy(std::byte* to, const std::byte* from, size_t bytes) override;
  void synchronize() override;
  unisono_options options() override;
  [[nodiscard]] bool is_host_memory() const override { return false; }
  [[nodiscard]] bool takes_requests() const override { return ordering_ != Ordering::per_thread_stream; }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  std::shared_ptr<float> upload(const std::vector<float>& values);
  std::vector<float> download(const float* values, size_t count);

 private:
  Allocator allocator_;
  Ordering ordering_;
  cudaStream_t stream_ = cudaStreamLegacy;
  std::shared_ptr<CUstream_st> owned_stream_;
};

}  // namespace unisono::testing
