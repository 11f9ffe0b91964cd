// A graph must read a factor in device memory at each replay, and Unisono's scaled sum takes it from the host. So under
// capture the input is multiplied into a buffer of its own, which is then summed.

#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

// Capture forbids allocating, unless the thread says that it knows.
std::shared_ptr<std::byte> allocate_under_capture(size_t bytes, void* context) {
  int mode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
  cuda::require("cuThreadExchangeStreamCaptureMode", &mode);
  std::byte* memory = nullptr;
  cuda::require("cuMemAlloc_v2", &memory, bytes);
  return {memory, [context](std::byte* own) {
            guarded([&] {
              const cuda::Scope scope(context);
              cuda::call("cuMemFree_v2", own);
            });
          }};
}

}  // namespace

// On a thread of its own, which is in no group and whose capture mode is free to change.
const void* premultiply(Comm& comm, const Comm::Scaling& scaling, const void* in, size_t count, void* stream) {
  const size_t bytes = bytes_of(count, scaling.type);
  if (bytes == 0) return in;
  const auto multiply = [&, context = cuda::current_context()] {
    const cuda::Scope scope(context);
    std::byte* const products = comm.kept_for_graphs.emplace_back(allocate_under_capture(bytes, context)).get();
    size_t filled = unisono_type_size(scaling.type);
    cuda::require("cuMemcpyAsync", products, scaling.factor_on_device, filled, stream);
    for (; filled < bytes; filled *= 2)
      cuda::require("cuMemcpyAsync", products + filled, products, std::min(filled, bytes - filled), stream);
    const unisono_options options{.size = sizeof options, .stream = stream};
    check(unisono_reduce_local(in, products, count, scaling.type, UNISONO_PRODUCT, &options));
    return products;
  };
  return std::async(std::launch::async, multiply).get();
}

}  // namespace unisono::dropin
