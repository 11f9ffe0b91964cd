#pragma once

#include "work.h"

namespace unisono::pytorch {

// As with NCCL's backend, a synchronous GPU call runs on the current stream, and an asynchronous one on a stream of the
// group's that follows the current one. Messages have a stream for each peer and direction, so that none holds up
// another.
class Streams {
 public:
  static void* handle_of(c10::Stream stream) {
    void* const legacy_stream = std::bit_cast<void*>(uintptr_t{1});
    return std::max(stream.native_handle(), legacy_stream, std::less());
  }

  c10::Stream stream_for(const Batch& batch, bool is_async) {
    const at::Device device = *batch.device;
    const c10::Stream current = current_stream(device);
    const c10::impl::VirtualGuardImpl cuda(device.type());
    const std::scoped_lock lock(mutex_);
    gpu_ = device;
    if (!is_async) return current;
    auto own = streams_.find(batch.link);
    if (own == streams_.end()) own = streams_.emplace(batch.link, cuda.getStreamFromGlobalPool(device, true)).first;
    c10::Event ready(device.type());
    ready.record(current);
    ready.block(own->second);
    for (const at::Tensor& tensor : batch.used) cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), own->second);
    return own->second;
  }

  void wait_for_collectives() {
    for (const c10::Stream& stream : of_collectives()) stream.synchronize();
  }

 private:
  std::vector<c10::Stream> of_collectives() {
    const std::scoped_lock lock(mutex_);
    std::vector<c10::Stream> streams;
    if (gpu_) streams.push_back(current_stream(*gpu_));
    if (streams_.contains(std::nullopt)) streams.push_back(streams_.at(std::nullopt));
    return streams;
  }

  std::mutex mutex_;
  std::optional<at::Device> gpu_;
  std::map<std::optional<std::pair<int, bool>>, c10::Stream> streams_;  // By link.
};

}  // namespace unisono::pytorch
