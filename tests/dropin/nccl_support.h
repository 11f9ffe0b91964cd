#pragma once

#include <nccl.h>

#include "support/gpu.h"
#include "support/shell.h"

namespace unisono::testing {

using ::testing::ElementsAre;
using Floats = std::vector<float>;

inline void require(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetLastError(nullptr));
}

inline ncclUniqueId make_id() {
  const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
  ncclUniqueId id;
  require(ncclGetUniqueId(&id));
  return id;
}

// From ncclMemAlloc, and so on the GPU if there is one.
class Memory {
 public:
  explicit Memory(const Floats& values) : count_(values.size()) {
    require(ncclMemAlloc(reinterpret_cast<void**>(&data_), count_ * sizeof(float)));
    copy(data_, values.data());
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { ncclMemFree(data_); }

  [[nodiscard]] float* get() const { return data_; }
  [[nodiscard]] Floats read() const {
    Floats values(count_);
    copy(values.data(), data_);
    return values;
  }

 private:
  void copy(float* to, const float* from) const {
    if (cudaMemcpy(to, from, count_ * sizeof(float), cudaMemcpyDefault) != cudaSuccess) std::copy_n(from, count_, to);
  }

  float* data_ = nullptr;
  size_t count_;
};

inline void on_ranks(int ranks, const std::function<void(ncclComm_t comm, int rank)>& body) {
  const ncclUniqueId id = make_id();
  expect_success(in_processes(ranks, [&](int rank) {
    cudaSetDevice(0);
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, ranks, id, rank));
    body(comm, rank);
    require(ncclCommDestroy(comm));
  }));
}

inline int size_of(ncclComm_t comm) {
  int size = 0;
  require(ncclCommCount(comm, &size));
  return size;
}

}  // namespace unisono::testing
