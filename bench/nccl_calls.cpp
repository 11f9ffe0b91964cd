// usage: nccl_calls LIBRARY RANKS [apart]
// What a program written for NCCL feels, with its ranks as processes on GPU 0. LIBRARY is the drop-in, or NCCL itself.
// With `apart`, each rank poses as a host of its own, so that NCCL carries the data, over loopback.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kShortCount = 256;
constexpr size_t kLongCount = size_t{32} << 20;
constexpr unsigned kLongestRun = 120;

struct Board {
  ncclUniqueId id;
  std::atomic<int> arrivals;
};

void require(int result) {
  if (result != 0) throw std::runtime_error("a call failed with " + std::to_string(result));
}

double microseconds_of(const std::function<void()>& action) {
  const Clock::time_point start = Clock::now();
  action();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double median_of(int rounds, const std::function<double()>& measure) {
  std::vector<double> samples(rounds);
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  return samples[rounds / 2];
}

#define NCCL(name) reinterpret_cast<decltype(&(name))>(dlsym(library_, #name))

class Rank {
 public:
  Rank(const char* library, Board& board, int rank, int size)
      : library_(dlopen(library, RTLD_NOW)), board_(board), rank_(rank), size_(size) {
    if (library_ == nullptr) throw std::runtime_error(std::string("cannot load ") + library);
    require(cudaMalloc(reinterpret_cast<void**>(&data_), 2 * kLongCount * sizeof(float)));
    require(cudaMemset(data_, 0, 2 * kLongCount * sizeof(float)));
    require(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    if (rank == 0) require(NCCL(ncclGetUniqueId)(&board.id));
  }

  void measure_first_calls() {
    const size_t free_before = free_memory();
    const double set_up = microseconds_of([&] { require(NCCL(ncclCommInitRank)(&comm_, size_, board_.id, rank_)); });
    barrier();
    const double first = microseconds_of([&] {
      require(group_start_());
      for (int peer = 0; peer < size_; ++peer) pass(peer, peer, peer * kShortCount, kShortCount);
      require(group_end_());
      require(cudaStreamSynchronize(stream_));
    });
    const double memory = double(free_before - free_memory()) / size_ / (1 << 20);
    const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    if (rank_ != 0) return;
    std::printf("set-up: %.0f ms\nfirst all-to-all of sends: %.1f ms, %td threads, %.0f MiB of GPU memory a rank\n",
                set_up / 1000, first / 1000, threads, memory);
  }

  void measure_calls(int repeats, bool with_long_ones) {
    const auto all_reduce = [&](size_t count) {
      return
          [this, count] { require(all_reduce_(data_, data_ + kLongCount, count, ncclFloat, ncclSum, comm_, stream_)); };
    };
    const auto ring = [&] {
      require(group_start_());
      pass((rank_ + 1) % size_, (rank_ + size_ - 1) % size_, 0, kShortCount);
      require(group_end_());
    };
    report("all-reduce of 1 KiB", all_reduce(kShortCount), repeats);
    report("ring of 1 KiB", ring, repeats);
    if (!with_long_ones) return;
    report("all-reduce of 1 MiB", all_reduce(kShortCount << 10), repeats);
    report("all-reduce of 128 MiB", all_reduce(kLongCount), 20);
  }

  void finish() { require(NCCL(ncclCommDestroy)(comm_)); }

 private:
  void barrier() {
    passed_ += size_;
    for (++board_.arrivals; board_.arrivals < passed_;) std::this_thread::yield();
  }

  size_t free_memory() {
    barrier();
    size_t free = 0;
    size_t total = 0;
    require(cudaMemGetInfo(&free, &total));
    barrier();
    return free;
  }

  void pass(int to, int from, size_t offset, size_t count) {
    require(send_(data_ + offset, count, ncclFloat, to, comm_, stream_));
    require(receive_(data_ + kLongCount + offset, count, ncclFloat, from, comm_, stream_));
  }

  // The late peer is the one from which rank 0 receives.
  void report(const char* name, const std::function<void()>& call, int repeats) {
    const double back_to_back = median_of(5, [&] {
      barrier();
      return microseconds_of([&] {
               for (int done = 0; done < repeats; ++done) call();
               require(cudaStreamSynchronize(stream_));
             }) /
             repeats;
    });
    const double held = median_of(11, [&] {
      barrier();
      if (rank_ == size_ - 1) std::this_thread::sleep_for(20ms);
      const double time = microseconds_of(call);
      require(cudaStreamSynchronize(stream_));
      return time;
    });
    if (rank_ == 0)
      std::printf("%s: %.1f us back to back; holds the thread for %.0f with a late peer\n", name, back_to_back, held);
  }

  void* library_;
  Board& board_;
  int rank_;
  int size_;
  int passed_ = 0;
  float* data_ = nullptr;
  cudaStream_t stream_ = nullptr;
  ncclComm_t comm_ = nullptr;
  decltype(&ncclAllReduce) all_reduce_ = NCCL(ncclAllReduce);
  decltype(&ncclSend) send_ = NCCL(ncclSend);
  decltype(&ncclRecv) receive_ = NCCL(ncclRecv);
  decltype(&ncclGroupStart) group_start_ = NCCL(ncclGroupStart);
  decltype(&ncclGroupEnd) group_end_ = NCCL(ncclGroupEnd);
};

int run_rank(const char* library, Board& board, int rank, int size, bool apart) try {
  alarm(kLongestRun);
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread so far.
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  if (apart) setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
  Rank own(library, board, rank, size);
  own.measure_first_calls();
  own.measure_calls(apart ? 2 : 500, !apart);
  own.finish();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
  return 1;
}

}  // namespace

int main(int count, char** arguments) {
  const int size = count > 2 ? int(std::strtol(arguments[2], nullptr, 10)) : 0;
  if (size < 2) return std::fputs("usage: nccl_calls LIBRARY RANKS [apart]\n", stderr), 2;
  auto& board =
      *static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int rank = 0; rank < size; ++rank) {
    if (fork() == 0) return run_rank(arguments[1], board, rank, size, count > 3);
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= int{status != 0};
  return failed;
}
