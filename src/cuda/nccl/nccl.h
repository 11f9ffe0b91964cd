#pragma once

#include <future>
#include <list>
#include <mutex>
#include "base/settings.h"
#include "cuda/driver/driver.h"
#include "route/nccl_abilities.h"

namespace unisono::impl {

// NCCL's C ABI, which has not changed in these parts since 2.14.
struct NcclComm;
struct NcclId {
  std::array<char, 128> bytes;
};

struct NcclApi {
  int (*get_version)(int*);
  int (*get_unique_id)(NcclId*);
  int (*init_rank_config)(NcclComm**, int, NcclId, int, void*);
  int (*get_async_error)(NcclComm*, int*);
  int (*finalize)(NcclComm*);
  int (*destroy)(NcclComm*);
  int (*abort)(NcclComm*);
  const char* (*error_string)(int);
  const char* (*last_error)(NcclComm*);
  int (*group_start)();
  int (*group_end)();
  int (*send)(CUdeviceptr, size_t, NcclType, int, NcclComm*, CUstream);
  int (*receive)(CUdeviceptr, size_t, NcclType, int, NcclComm*, CUstream);
  int (*all_reduce)(CUdeviceptr, CUdeviceptr, size_t, NcclType, NcclOp, NcclComm*, CUstream);
  int (*reduce_scatter)(CUdeviceptr, CUdeviceptr, size_t, NcclType, NcclOp, NcclComm*, CUstream);
  int (*reduce)(CUdeviceptr, CUdeviceptr, size_t, NcclType, NcclOp, int, NcclComm*, CUstream);
  int (*all_gather)(CUdeviceptr, CUdeviceptr, size_t, NcclType, NcclComm*, CUstream);
  int (*broadcast)(CUdeviceptr, CUdeviceptr, size_t, NcclType, int, NcclComm*, CUstream);
};

// A rank's NCCL communicators.
//
// Nonblocking ones never hold a thread, but start one for every launch, which takes 150 µs. Blocking ones hold the
// caller while they connect, until an abort if need be. They cannot serve a thread that drives several ranks.
class Nccl {
 public:
  struct Attempt {
    NcclComm* comm = nullptr;
    std::string refusal;
  };

  Nccl(const Settings& settings, bool blocking) : settings_(settings), is_blocking_(blocking) {}
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  // Waits a bounded time for the teardown.
  ~Nccl();

  [[nodiscard]] bool launches_from_own_thread() const { return !is_blocking_; }

  // Loads the library. Returns why NCCL cannot serve the current context, or nothing if it can.
  std::string obstacle(CUdevice device);

  NcclId create_id();
  // With a stream, the communicator is for messages from its rank 0 to its rank 1, and is connected for those.
  Steps create(NcclId id, int rank, int size, Attempt& attempt, CUstream for_messages = nullptr);

  // Makes the calls of `enqueue` as one group. It returns the first result that is not a success.
  void submit(bool captured, const std::function<int(const NcclApi& api)>& enqueue);
  // After that, and before the stream or the communicator is used again.
  bool has_settled(NcclComm* comm);
  Steps settle(NcclComm* comm);

  // Any thread may call these two.
  void throw_if_failed();
  void abort() noexcept;

 private:
  [[nodiscard]] std::string describe(int result, const char* action) const;
  void check(int result, const char* action) const;
  void throw_if_over() const;
  void tear_down(bool orderly);

  const Settings& settings_;
  bool is_blocking_;
  std::mutex mutex_;  // Never held while a blocking communicator may block.
  std::atomic<const NcclApi*> api_ = nullptr;
  std::vector<NcclComm*> comms_;
  std::shared_ptr<std::atomic<int>> submitters_ = std::make_shared<std::atomic<int>>();
  bool captured_ = false;
  bool over_ = false;
  std::future<void> teardown_;
};

// Loads the library.
std::string nccl_version(const Settings& settings);

// Of two results, the first that is a failure.
int first_failure(int earlier, int later);

}  // namespace unisono::impl
