#pragma once

#include <dlfcn.h>

#include "work.h"

namespace unisono::pytorch {

// PyTorch hands the streams of its pool out in a circle, so two links could get the same, and one would hold up the
// other. These are never destroyed, since its allocator remembers them.
class SpareStreams {
 public:
  static SpareStreams& of_this_process() {
    static auto* const spare = new SpareStreams;
    return *spare;
  }

  // The device's context must be current.
  c10::Stream take(at::Device device) {
    const std::scoped_lock lock(mutex_);
    if (const auto spare = streams_.extract(device.index())) return spare.mapped();
    constexpr unsigned kNonBlocking = 1;
    constexpr int kHighPriority = -1;
    static const auto create = reinterpret_cast<int (*)(void**, unsigned, int)>(
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuStreamCreateWithPriority"));
    void* handle = nullptr;
    const int result = create(&handle, kNonBlocking, kHighPriority);
    TORCH_CHECK(result == 0, "unisono: CUDA cannot create a stream (", result, ")");
    return c10::Stream(c10::Stream::UNSAFE, device, std::bit_cast<c10::StreamId>(handle));
  }

  void give_back(c10::Stream stream) {
    const std::scoped_lock lock(mutex_);
    streams_.emplace(stream.device_index(), stream);
  }

 private:
  std::mutex mutex_;
  std::multimap<c10::DeviceIndex, c10::Stream> streams_;
};

// As with NCCL's backend, a synchronous GPU call runs on the current stream, and an asynchronous one on a stream of the
// group's that follows the current one. Messages have a stream for each peer and direction, so that none holds up
// another.
class Streams {
 public:
  Streams() = default;
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() {
    for (const auto& [link, own] : streams_) SpareStreams::of_this_process().give_back(own.stream);
  }

  static void* handle_of(c10::Stream stream) {
    void* const legacy_stream = std::bit_cast<void*>(uintptr_t{1});
    return std::max(stream.native_handle(), legacy_stream, std::less());
  }

  c10::Stream stream_for(const Batch& batch, bool is_async) {
    const at::Device device = *batch.device;
    const c10::Stream current = current_stream(device);
    const std::scoped_lock lock(mutex_);
    gpu_ = device;
    if (!is_async) return current;
    c10::Event ready(device.type());
    ready.record(current);
    const c10::Stream stream = free_stream(batch.link, device);
    ready.block(stream);
    const c10::impl::VirtualGuardImpl cuda(device.type());
    for (const at::Tensor& tensor : batch.used) cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
    return stream;
  }

  // For a work that is not enqueued yet. Its end is marked on the stream later, and nothing else must come before that.
  void reserve(c10::Stream stream, const c10::intrusive_ptr<Work>& work) {
    const std::scoped_lock lock(mutex_);
    for (auto& [link, own] : streams_) {
      if (own.stream == stream) own.is_reserved = work->watch_settling();
    }
  }

  std::vector<c10::Stream> of_collectives(std::optional<at::Device> device) {
    const std::scoped_lock lock(mutex_);
    std::vector<c10::Stream> streams;
    if (device && device->is_cuda()) streams.push_back(current_stream(*device));
    if (gpu_) streams.push_back(current_stream(*gpu_));
    if (const auto own = streams_.find(std::nullopt); own != streams_.end()) streams.push_back(own->second.stream);
    return streams;
  }

  [[nodiscard]] bool has_busy_messages() {
    const std::scoped_lock lock(mutex_);
    try {
      return std::ranges::any_of(streams_, [](const auto& own) { return own.first && !own.second.stream.query(); });
    } catch (const c10::Error&) {
      return false;  // The context has failed.
    }
  }

 private:
  using Link = std::optional<std::pair<int, bool>>;

  struct OwnStream {
    c10::Stream stream;
    std::shared_ptr<const std::atomic<bool>> is_reserved{};
  };

  c10::Stream free_stream(const Link& link, at::Device device) {
    for (auto [own, end] = streams_.equal_range(link); own != end; ++own) {
      if (!own->second.is_reserved || !*own->second.is_reserved) return own->second.stream;
    }
    return streams_.emplace(link, OwnStream{SpareStreams::of_this_process().take(device)})->second.stream;
  }

  std::mutex mutex_;
  std::optional<at::Device> gpu_;
  std::multimap<Link, OwnStream> streams_;
};

}  // namespace unisono::pytorch
