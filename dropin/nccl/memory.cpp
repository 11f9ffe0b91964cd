// Unisono maps and keeps buffers by itself, so registering one has nothing to do.

#include "nccl/comm.h"

namespace unisono::dropin {

NCCL_FUNCTION(Result, ncclMemAlloc, void** memory, size_t bytes) {
  return guarded([&] {
    required(memory, "the place for the pointer") = nullptr;
    if (bytes == 0) return;
    void* const context = cuda::current_context() != nullptr ? cuda::current_context() : cuda::primary_context(0);
    const cuda::Scope scope(context);
    if (context != nullptr) return cuda::require("cuMemAlloc_v2", memory, bytes);
    constexpr size_t kPage = 4096;
    if (posix_memalign(memory, kPage, bytes) != 0) refuse("out of host memory", UNISONO_OUT_OF_MEMORY);
  });
}

NCCL_FUNCTION(Result, ncclMemFree, void* memory) {
  return guarded([&] { cuda::is_on_device(memory) ? cuda::require("cuMemFree_v2", memory) : std::free(memory); });
}

NCCL_FUNCTION(Result, ncclCommRegister, Comm* comm, void* buffer, size_t bytes, void** handle) {
  FORWARD_IF_FOREIGN(comm, ncclCommRegister, comm, buffer, bytes, handle)
  return guarded([&] {
    hold(comm);
    required(handle, "the place for the handle") = buffer;
  });
}

NCCL_FUNCTION(Result, ncclCommDeregister, Comm* comm, void* handle) {
  FORWARD_IF_FOREIGN(comm, ncclCommDeregister, comm, handle)
  return guarded([&] { hold(comm); });
}

}  // namespace unisono::dropin
