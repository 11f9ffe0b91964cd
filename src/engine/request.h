#pragma once

#include <deque>
#include <functional>

#include "engine/scheduler.h"

namespace unisono::impl {

// Calls that start together and complete as one, on any number of communicators. It keeps itself alive while in flight.
class Request : public std::enable_shared_from_this<Request> {
 public:
  using Callback = std::function<void(const std::optional<Error>& error)>;

  void add(const std::shared_ptr<Scheduler>& scheduler, const Call& call, Path* path);
  [[nodiscard]] size_t size() const { return operations_.size(); }
  void truncate(size_t size) { operations_.erase(operations_.begin() + ptrdiff_t(size), operations_.end()); }
  [[nodiscard]] bool follows_thread() const;
  // Work that involves no other rank. Each start does it at once.
  void set_local_work(std::function<void()> work) { local_work_ = std::move(work); }
  void set_callback(Callback callback) { callback_ = std::move(callback); }

  // Both throw, with nothing begun, if it cannot start.
  void start();
  void start_and_wait();

  // Once it is complete, both throw its failure.
  bool test();
  void wait();

  // As wait(), but keeps a failure to itself.
  void finish();

  // For schedulers.
  void complete_one(const std::optional<Error>& error);

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Scheduler>> schedulers() const;
  [[nodiscard]] std::vector<Scheduler::Attendance> attend() const;
  void submit();
  void drive(const std::vector<Scheduler::Attendance>& attended);
  [[nodiscard]] bool complete() const { return unfinished_rounds_ == 0; }
  void throw_if_failed();

  std::deque<Operation> operations_;
  std::function<void()> local_work_;
  Callback callback_;

  std::mutex mutex_;
  size_t remaining_ = 0;
  std::optional<Error> error_;
  std::shared_ptr<Request> self_;
  // A round lasts until its callback returns, and that may start the next.
  std::atomic<int> unfinished_rounds_ = 0;
};

// Whether this thread is inside a request's callback, where it must not wait.
bool in_callback();

}  // namespace unisono::impl
