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

// A rank's NCCL communicators. They are nonblocking, so that no thread is ever stuck in NCCL for a rank that has died.
class Nccl {
 public:
  explicit Nccl(const Settings& settings) : settings_(settings) {}
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  // Waits a bounded time for the teardown.
  ~Nccl();

  // Loads the library. Returns why NCCL cannot serve the current context, or nothing if it can.
  std::string obstacle(CUdevice device);

  NcclId create_id();
  // Before each use, it must have settled.
  NcclComm* create(const NcclId& id, int rank, int size);
  bool has_settled(NcclComm* comm);
  Steps settle(NcclComm* comm);

  // Makes the calls of `enqueue` as one group. It returns the first result that is not a success.
  void submit(bool captured, const std::function<int(const NcclApi& api)>& enqueue);

  // Any thread may call these two.
  void throw_if_failed();
  void abort() noexcept;

 private:
  void check(int result, const char* action) const;
  void tear_down(bool orderly);

  const Settings& settings_;
  std::mutex mutex_;
  const NcclApi* api_ = nullptr;
  std::vector<NcclComm*> comms_;
  bool captured_ = false;
  bool over_ = false;
  std::future<void> teardown_;
};

// Loads the library.
std::string nccl_version(const Settings& settings);

// Of two results, the first that is a failure.
int first_failure(int earlier, int later);

}  // namespace unisono::impl
