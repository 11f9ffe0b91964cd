#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <mpi.h>

#include <functional>
#include <numeric>

#ifdef UNISONO_CUDA
#include <cuda_runtime_api.h>
#endif

#if MPI_VERSION >= 4
#define PERSISTENT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#endif

// The MPI's own function. The drop-in takes the PMPI_ names too.
#define UNDERNEATH(name) reinterpret_cast<decltype(&MPI_##name)>(find_underneath("PMPI_" #name))

inline void* find_underneath(const char* symbol) {
  Dl_info library{};
  dladdr(dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &library);
  return dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

using ::testing::HasSubstr;
using Values = std::vector<int>;

inline bool uses_gpu = false;

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

// Runs `use` on a copy of `values` that is on the GPU if asked, and takes its content back.
inline void with_buffer(Values& values, [[maybe_unused]] bool on_device, const std::function<void(int*)>& use) {
#ifdef UNISONO_CUDA
  if (uses_gpu && on_device) {
    void* memory = nullptr;
    ASSERT_EQ(cudaMalloc(&memory, values.size() * sizeof(int)), cudaSuccess);
    cudaMemcpy(memory, values.data(), values.size() * sizeof(int), cudaMemcpyDefault);
    use(static_cast<int*>(memory));
    cudaMemcpy(values.data(), memory, values.size() * sizeof(int), cudaMemcpyDefault);
    cudaFree(memory);
    return;
  }
#endif
  use(values.data());
}

// Whether the ranks share memory. If not, Unisono's traffic goes over MPI's messages.
inline bool on_one_host() { return std::getenv("UNISONO_TRANSPORTS") == nullptr; }  // NOLINT(concurrency-mt-unsafe)

// A copy of MPI_COMM_WORLD that is set up, and returns its errors.
class Copy {
 public:
  Copy() {
    MPI_Comm_dup(MPI_COMM_WORLD, &comm_);
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Barrier(comm_);
  }
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() { MPI_Comm_free(&comm_); }
  operator MPI_Comm() const { return comm_; }  // NOLINT(*-explicit-*)

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};
