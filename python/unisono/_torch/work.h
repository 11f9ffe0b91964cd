#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "batch.h"

namespace unisono::pytorch {

using Future = c10::ivalue::Future;

inline c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// A batch that has been started. It settles once Unisono is done with it, which on the GPU means that it is enqueued.
class Work : public c10d::Work {
 public:
  struct Origin {
    int rank;
    c10d::OpType type;
    std::string title{};  // For the profiler, if one is on.
    std::optional<c10::Stream> stream{};
    std::weak_ptr<WatchedCommunicator> comm{};
  };

  Work(Origin origin, Batch&& batch)
      : c10d::Work(origin.rank, origin.type, origin.title.empty() ? nullptr : origin.title.c_str(), batch.shown),
        batch_(std::move(batch)),
        stream_(origin.stream),
        comm_(std::move(origin.comm)) {}

  [[nodiscard]] const Batch& batch() const { return batch_; }
  [[nodiscard]] std::shared_ptr<WatchedCommunicator> communicator() const { return comm_.lock(); }

  // Hands the calls to Unisono as one request, which `how` makes nonblocking or persistent.
  void submit(const Communicator& comm, const unisono_options& each, const unisono_options& how) {
    unisono_request* request = nullptr;
    const bool is_alone = batch_.calls.size() == 1 && !(stream_ && batch_.is_group);
    unisono_options whole = is_alone ? each : unisono_options{.size = sizeof whole};
    whole.request = &request;
    whole.persistent = how.persistent;
    whole.callback = how.callback;
    whole.context = how.context;
    throw_if_failed(is_alone ? batch_.calls.front()(comm.get(), &whole) : submit_as_group(comm.get(), each, whole));
    request_.reset(request);
  }

  // For a persistent request. A refusal becomes the work's failure.
  void start() {
    try {
      throw_if_failed(unisono_request_start(request_.get()));
    } catch (...) {
      refusal_ = std::current_exception();
    }
  }

  void settle() {
    std::call_once(settled_, [&] {
      std::exception_ptr failure = refusal_;
      try {
        if (!failure) finish_here();
      } catch (...) {
        failure = std::current_exception();
      }
      finish(failure);
      if (is_unsettled_) *is_unsettled_ = false;
    });
    if (const auto comm = failed_communicator()) comm->run_hooks_unless_running();
    publish_outcome();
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

  // Null until somebody asks for it.
  [[nodiscard]] Future* future() const {
    const std::scoped_lock lock(mutex_);
    return future_.get();
  }

  // True until it has settled.
  [[nodiscard]] std::shared_ptr<const std::atomic<bool>> watch_settling() const { return is_unsettled_; }

  bool is_done() {
    int complete = 1;
    if (request_.get() != nullptr) unisono_request_test(request_.get(), &complete);
    return complete != 0;
  }

  // A message can time out only once its request has been waited for or polled. This is for who waits in another way.
  void count_as_awaited() { std::ignore = is_done(); }

  void withdraw_receives() {
    if (!is_done()) unisono_request_cancel(request_.get());
  }

  [[nodiscard]] int sourceRank() const override {
    TORCH_CHECK(batch_.receipts.size() == 1, "unisono: only the work of one receive into host memory has a source");
    return batch_.receipts.front()->source;
  }

  bool isCompleted() override {
    if (!is_done()) return false;
    settle();
    if (!end_ || end_->query()) return true;
    const auto comm = comm_.lock();
    return comm && comm->has_failed();
  }

  // On the GPU it makes the current stream wait. Only with a timeout does this thread wait too.
  bool wait(Milliseconds timeout) override {
    if (timeout > kNoTimeout) poll_for(timeout);
    synchronize();
    return true;
  }

  void synchronize() override {
    settle();
    if (const auto comm = failed_communicator()) comm->run_hooks();
    if (exception_) std::rethrow_exception(exception_);
    if (end_) {
      end_->block(current_stream(stream_->device()));
      if (const auto comm = comm_.lock()) comm->watch([&] { throw_if_failed(unisono_comm_check(comm->get())); });
    }
    c10d::Work::synchronize();
  }

  void blockCurrentStream() override { synchronize(); }

  Tensors result() override { return batch_.results; }

  c10::intrusive_ptr<Future> getFuture() override {
    {
      const std::scoped_lock lock(mutex_);
      if (future_) return future_;
      const std::vector devices = stream_ ? std::vector{stream_->device()} : std::vector<at::Device>();
      future_ = c10::make_intrusive<Future>(c10::ListType::ofTensors(), devices);
    }
    if (batch_.link) count_as_awaited();
    fulfil();
    return future_;
  }

  // The flight recorder learns from this that a call is over. On the GPU nothing watches for that, and a call that is
  // coalesced has not begun.
  [[nodiscard]] bool hasFutureResult() const { return !stream_ && !batch_.calls.empty(); }  // NOLINT: newer PyTorch's.

  c10::intrusive_ptr<Future> getFutureResult() override {
    if (stream_) return c10d::Work::getFutureResult();
    {
      const std::scoped_lock lock(mutex_);
      if (!outcome_) outcome_ = c10::make_intrusive<Future>(c10::AnyEnumType::get());
    }
    publish_outcome();
    return outcome_;
  }

 private:
  unisono_status submit_as_group(unisono_comm* comm, const unisono_options& each, const unisono_options& whole) const {
    throw_if_failed(unisono_group_begin());
    const unisono_status status = batch_.run(comm, each);
    if (status == UNISONO_OK) return unisono_group_end(&whole);
    unisono_group_cancel();
    return status;
  }

  void poll_for(Milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (!isCompleted()) {
      if (std::chrono::steady_clock::now() > deadline) {
        C10_THROW_ERROR(DistBackendError, c10::str("unisono: the work is not complete after ", timeout.count(), " ms"));
      }
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  void finish_here() {
    if (request_.get() != nullptr) status_ = unisono_request_wait(request_.get());
    throw_if_failed(status_);
    const c10::OptionalStreamGuard on_stream(stream_);
    batch_.copy_back();
    if (stream_) end_.emplace(stream_->device_type()).record(*stream_);
  }

  [[nodiscard]] std::shared_ptr<WatchedCommunicator> failed_communicator() const {
    std::shared_ptr<WatchedCommunicator> comm = exception_ ? comm_.lock() : nullptr;
    return comm && comm->has_failed() ? comm : nullptr;
  }

  void publish_outcome() {
    using enum c10d::WorkResult;
    std::unique_lock lock(mutex_);
    if (!outcome_ || !completed_ || std::exchange(published_, true)) return;
    lock.unlock();
    const c10d::WorkResult failure = status_ == UNISONO_TIMED_OUT ? TIMEOUT : COMM_ERROR;
    outcome_->markCompleted(c10::IValue(int64_t(exception_ ? failure : SUCCESS)));
  }

  Batch batch_;
  std::optional<c10::Stream> stream_;
  std::weak_ptr<WatchedCommunicator> comm_;
  Request request_;
  std::exception_ptr refusal_;
  unisono_status status_ = UNISONO_OK;
  std::once_flag settled_;
  std::shared_ptr<std::atomic<bool>> is_unsettled_ =
      stream_ && batch_.link ? std::make_shared<std::atomic<bool>>(true) : nullptr;
  std::optional<c10::Event> end_;
  c10::intrusive_ptr<Future> future_;
  c10::intrusive_ptr<Future> outcome_;
  bool fulfilled_ = false;
  bool published_ = false;
};

}  // namespace unisono::pytorch
