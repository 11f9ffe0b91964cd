#include "engine/request.h"

#include "engine/backoff.h"

namespace unisono::impl {
namespace {

thread_local int callback_depth = 0;

void refuse_to_wait_in_callback() {
  if (in_callback()) fail(UNISONO_INVALID_ARGUMENT, "a callback must not wait for Unisono");
}

}  // namespace

bool in_callback() { return callback_depth != 0; }

void Request::add(const std::shared_ptr<Scheduler>& scheduler, const Call& call, Path* path) {
  Operation& operation = operations_.emplace_back(Operation{call, path, scheduler, this, {}, {}});
  if (call.custom != nullptr) operation.call.custom = &(operation.custom = *call.custom);
  const size_t ranks = scheduler->health().roster().size();
  Call& copy = operation.call;
  for (const size_t** array :
       {&copy.in_blocks.counts, &copy.in_blocks.offsets, &copy.out_blocks.counts, &copy.out_blocks.offsets}) {
    if (*array == nullptr) continue;
    operation.arrays.reserve(4 * ranks);
    *array = &*operation.arrays.insert(operation.arrays.end(), *array, *array + ranks);
  }
}

bool Request::follows_thread() const {
  return std::any_of(operations_.begin(), operations_.end(),
                     [](const Operation& one) { return one.call.residence.follows_thread; });
}

std::vector<std::shared_ptr<Scheduler>> Request::schedulers() const {
  std::vector<std::shared_ptr<Scheduler>> all;
  for (const Operation& operation : operations_) {
    std::shared_ptr<Scheduler> scheduler = operation.scheduler.lock();
    if (scheduler && std::find(all.begin(), all.end(), scheduler) == all.end()) all.push_back(std::move(scheduler));
  }
  return all;
}

std::vector<Scheduler::Attendance> Request::attend() const {
  const std::vector<std::shared_ptr<Scheduler>> all = schedulers();
  return {all.begin(), all.end()};
}

void Request::submit() {
  for (const Operation& operation : operations_) {
    const std::shared_ptr<Scheduler> scheduler = operation.scheduler.lock();
    if (!scheduler) fail(UNISONO_INVALID_ARGUMENT, "the call's communicator has been destroyed");
    scheduler->health().throw_if_unusable();
    if (scheduler->pending() + operations_.size() > Scheduler::kMostPending) {
      fail(UNISONO_INVALID_ARGUMENT, "at most {} calls can be in flight on a communicator", Scheduler::kMostPending);
    }
  }
  if (local_work_) local_work_();
  {
    const std::scoped_lock lock(mutex_);
    if (remaining_ != 0) fail(UNISONO_INVALID_ARGUMENT, "the request is still in flight");
    remaining_ = operations_.size() + 1;  // The extra one keeps it from completing before all are added.
    error_.reset();
    self_ = shared_from_this();
    ++unfinished_rounds_;
  }
  for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) scheduler->add(operations_);
  complete_one(std::nullopt);
}

void Request::complete_one(const std::optional<Error>& error) {
  std::unique_lock lock(mutex_);
  if (!error_) error_ = error;
  if (--remaining_ != 0) return;
  const std::shared_ptr<Request> self = std::move(self_);
  const std::optional<Error> outcome = error_;
  lock.unlock();
  if (callback_) {
    ++callback_depth;
    callback_(outcome);
    --callback_depth;
  }
  --unfinished_rounds_;
}

void Request::start() {
  const std::shared_ptr<Request> self = shared_from_this();  // Its callback may destroy the handle.
  submit();
  for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) scheduler->hand_over();
}

void Request::drive(const std::vector<Scheduler::Attendance>& attended) {
  if (attended.empty()) return;
  Backoff backoff(attended.front()->health());
  for (bool examine = false; !complete();) {
    bool moved = false;
    for (const Scheduler::Attendance& scheduler : attended) moved |= scheduler->poll(examine);
    if (moved) backoff.reset();
    examine = !moved && !complete() && backoff.pause();
  }
}

void Request::throw_if_failed() {
  const std::scoped_lock lock(mutex_);
  if (error_) throw Error(*error_);
}

void Request::start_and_wait() {
  refuse_to_wait_in_callback();
  const std::vector<Scheduler::Attendance> attended = attend();
  submit();
  drive(attended);
  throw_if_failed();
}

void Request::finish() {
  if (complete()) return;
  refuse_to_wait_in_callback();
  drive(attend());
}

void Request::wait() {
  finish();
  throw_if_failed();
}

bool Request::test() {
  if (!complete() && !in_callback()) {
    for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) scheduler->poll(false);
  }
  if (!complete()) return false;
  throw_if_failed();
  return true;
}

}  // namespace unisono::impl
