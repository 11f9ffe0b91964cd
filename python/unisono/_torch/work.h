#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "batch.h"

namespace unisono::pytorch {

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// A batch that has been started. It settles once Unisono is done with it, which on the GPU means that it is enqueued.
class Work final : public c10d::Work {
 public:
  Work(int rank, c10d::OpType type, Batch batch, std::optional<c10::Stream> stream, std::weak_ptr<Communicator> comm)
      : c10d::Work(rank, type), batch_(std::move(batch)), stream_(stream), comm_(std::move(comm)) {}

  [[nodiscard]] const Batch& batch() const { return batch_; }
  Request& request() { return request_; }

  void settle() {
    std::call_once(settled_, [&] {
      std::exception_ptr failure;
      try {
        if (request_.get() != nullptr) throw_if_failed(unisono_request_wait(request_.get()));
        const c10::OptionalStreamGuard on_stream(stream_);
        batch_.copy_back();
        if (stream_) end_.emplace(stream_->device_type()).record(*stream_);
      } catch (...) {
        failure = std::current_exception();
      }
      finish(failure);
    });
  }

  // The future's callbacks run here. Any later call does nothing.
  void fulfil() {
    std::unique_lock lock(mutex_);
    if (!future_ || !completed_ || std::exchange(fulfilled_, true)) return;
    lock.unlock();
    if (exception_) return future_->setError(exception_);
    const c10::OptionalStreamGuard on_stream(stream_);
    future_->markCompleted(c10::IValue(batch_.results));
  }

  // A message can time out only once its request has been waited for or polled. This is for who waits in another way.
  void count_as_awaited() {
    int complete = 0;
    if (request_.get() != nullptr) unisono_request_test(request_.get(), &complete);
  }

  bool isCompleted() override {
    int complete = 1;
    if (request_.get() != nullptr) unisono_request_test(request_.get(), &complete);
    if (complete != 0) settle();
    return complete != 0 && (!end_ || end_->query());
  }

  // On the GPU it makes the current stream wait. Only with a timeout does this thread wait too.
  bool wait(std::chrono::milliseconds timeout) override {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (timeout > kNoTimeout && !isCompleted()) {
      if (std::chrono::steady_clock::now() > deadline) {
        C10_THROW_ERROR(DistBackendError, c10::str("unisono: the work is not complete after ", timeout.count(), " ms"));
      }
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    synchronize();
    return true;
  }

  void synchronize() override {
    settle();
    if (exception_) std::rethrow_exception(exception_);
    if (end_) {
      end_->block(current_stream(stream_->device()));
      if (const auto comm = comm_.lock()) throw_if_failed(unisono_comm_check(comm->get()));
    }
    c10d::Work::synchronize();
  }

  void blockCurrentStream() override { synchronize(); }

  Tensors result() override { return batch_.results; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    {
      const std::scoped_lock lock(mutex_);
      const std::vector devices = stream_ ? std::vector{stream_->device()} : std::vector<at::Device>();
      if (!future_) future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    }
    count_as_awaited();
    fulfil();
    return future_;
  }

 private:
  Batch batch_;
  std::optional<c10::Stream> stream_;
  std::weak_ptr<Communicator> comm_;
  Request request_;
  std::once_flag settled_;
  std::optional<c10::Event> end_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  bool fulfilled_ = false;
};

}  // namespace unisono::pytorch
