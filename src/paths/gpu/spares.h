#pragma once

#include <mutex>
#include <vector>

#include "cuda/driver/driver.h"

namespace unisono::impl {

struct SideStream {
  Stream stream = create_stream();
  Event event = create_event();
};

// Streams and events for single calls, which go back when their last borrower lets go. Destroying one can wait for a
// thread that synchronizes with the GPU, and that may wait for a gate that only the destroying thread would open. Any
// thread may use it, in the context of the rest.
class Spares {
 public:
  std::shared_ptr<Event> borrow_event() {
    const std::scoped_lock lock(mutex_);
    const auto free = std::ranges::find(events_, 1, &std::shared_ptr<Event>::use_count);
    return free != events_.end() ? *free : events_.emplace_back(make_in_context<Event>(create_event()));
  }

  // One that still has work would hold up the next call's.
  std::shared_ptr<SideStream> borrow_stream() {
    const std::scoped_lock lock(mutex_);
    const auto free = std::ranges::find_if(streams_, [](const std::shared_ptr<SideStream>& side) {
      CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
      return side.use_count() == 1 && driver().cuStreamIsCapturing(side->stream.get(), &capture) == CUDA_SUCCESS &&
             capture == CU_STREAM_CAPTURE_STATUS_NONE && driver().cuStreamQuery(side->stream.get()) == CUDA_SUCCESS;
    });
    return free != streams_.end() ? *free : streams_.emplace_back(make_in_context<SideStream>());
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Event>> events_;
  std::vector<std::shared_ptr<SideStream>> streams_;
};

}  // namespace unisono::impl
