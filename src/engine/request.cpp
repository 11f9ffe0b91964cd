#include "engine/request.h"

namespace unisono::impl {
namespace {

thread_local int callback_depth = 0;

void refuse_to_wait_in_callback() {
  if (in_callback()) fail(UNISONO_INVALID_ARGUMENT, "a callback must not wait for Unisono");
}

bool is_over(const Scheduler::Attendance& scheduler) { return scheduler->is_closed() && scheduler->pending() == 0; }

}  // namespace

bool in_callback() { return callback_depth != 0; }

// Not a read-modify-write, since it only has to change.
void note_progress(Request& request) { request.progress_.store(progress_of(request) + 1, std::memory_order_relaxed); }
uint64_t progress_of(const Request& request) { return request.progress_.load(std::memory_order_relaxed); }

void Request::add(Scheduler& scheduler, const Call& call, Path* path, const Route& route) {
  Operation& operation = operations_.emplace_back(Operation{call, path, route, scheduler.handle(), &scheduler, this});
  if (call.custom != nullptr) operation.call.custom = &(operation.custom = *call.custom);
  const size_t ranks = scheduler.membership().roster.size();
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

Request::Schedulers Request::schedulers() const {
  Schedulers all;
  for (const Operation& operation : operations_) {
    if (!all.empty() && all.back().get() == operation.owner) continue;
    std::shared_ptr<Scheduler> scheduler = operation.scheduler.lock();
    if (scheduler && std::find(all.begin(), all.end(), scheduler) == all.end()) all.push_back(std::move(scheduler));
  }
  return all;
}

void Request::count_as_awaited() {
  for (Operation& operation : operations_) operation.call.has_own_timeout = true;
}

Request::Attended Request::attend() const {
  const Schedulers all = schedulers();
  return {all.begin(), all.end()};
}

void Request::throw_if_inherited_in_flight() const {
  if (!complete() && creator_ != process_identity())
    fail(UNISONO_INVALID_ARGUMENT, "a forked child cannot use its parent's request");
}

void Request::check_startable(const Schedulers& all) const {
  throw_if_inherited_in_flight();
  size_t calls = 0;
  for (const std::shared_ptr<Scheduler>& scheduler : all) {
    if (scheduler->is_closed()) continue;
    scheduler->membership().throw_if_unusable();
    const size_t own = std::ranges::count_if(operations_, [&](const Operation& operation) {
      return operation.owner == scheduler.get() && !operation.scheduler.expired();
    });
    if (scheduler->pending() + own > Scheduler::kMostPending) {
      fail(UNISONO_INVALID_ARGUMENT, "at most {} calls can be in flight on a communicator", Scheduler::kMostPending);
    }
    calls += own;
  }
  if (calls != operations_.size()) fail(UNISONO_INVALID_ARGUMENT, "the call's communicator has been destroyed");
}

void Request::submit(const Schedulers& all) {
  if (local_work_) local_work_();
  {
    const std::scoped_lock lock(mutex_);
    if (remaining_ != 0) fail(UNISONO_INVALID_ARGUMENT, "the request is still in flight");
    remaining_ = operations_.size() + 1;  // The extra one keeps it from completing before all are added.
    error_.reset();
    self_ = shared_from_this();
    has_clocks_ = false;
    ++unfinished_rounds_;
  }
  for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->add(operations_);
  complete_one(std::nullopt);
}

void Request::complete_one(const std::optional<Error>& error) {
  std::unique_lock lock(mutex_);
  note_progress(*this);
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
  const Schedulers all = schedulers();
  check_startable(all);
  for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->membership().context->progress.start();
  submit(all);
  for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->hand_over();
}

void Request::drive_while_all_are_open(const Attended& attended, const OnStall& on_stall) {
  // Most waits are over before that, and never pay for a clock.
  constexpr int kPollsWithoutClocks = 512;
  Backoff backoff(attended.front()->membership());
  bool examine = false;
  for (int64_t polls = 0; !complete() && std::ranges::none_of(attended, is_over); ++polls) {
    bool moved = false;
    for (const Scheduler::Attendance& scheduler : attended) moved |= scheduler->poll(examine);
    if (moved) backoff.reset();
    examine = !moved && !complete() && backoff.pause();
    const bool starts_clocks = (examine || polls == kPollsWithoutClocks) && !has_clocks_.exchange(true);
    for (const Scheduler::Attendance& scheduler : attended) {
      if (starts_clocks) scheduler->start_clocks(operations_);
      if (backoff.was_interrupted()) scheduler->membership().abort("interrupted");
      if (backoff.is_drowsy()) scheduler->arm_links();
    }
    if (examine && on_stall) on_stall(backoff.stalled());
  }
}

// It lets go of a communicator that is being destroyed, and goes on with the others.
void Request::drive(Attended attended, const OnStall& on_stall) {
  while (!complete()) {
    std::erase_if(attended, is_over);
    // With none left, another thread is running the callback.
    attended.empty() ? std::this_thread::sleep_for(50us) : drive_while_all_are_open(attended, on_stall);
  }
}

void Request::throw_if_failed() {
  const std::scoped_lock lock(mutex_);
  if (error_) throw Error(*error_);
}

void Request::start_and_wait(const OnStall& on_stall) {
  refuse_to_wait_in_callback();
  // Attending ends with a look at the communicator, which a forked child must not take.
  Schedulers all = schedulers();
  check_startable(all);
  Attended attended(all.begin(), all.end());
  submit(all);
  all.clear();
  drive(std::move(attended), on_stall);
  throw_if_failed();
}

void Request::finish() {
  if (complete()) return;
  throw_if_inherited_in_flight();
  refuse_to_wait_in_callback();
  drive(attend(), {});
}

void Request::wait() {
  finish();
  throw_if_failed();
}

bool Request::test() {
  if (!complete() && !in_callback()) {
    throw_if_inherited_in_flight();
    const bool starts_clocks = !has_clocks_.exchange(true);
    for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) {
      scheduler->poll(false);
      if (!starts_clocks || complete()) continue;
      scheduler->start_clocks(operations_);
      scheduler->hand_over();
    }
  }
  if (!complete()) return false;
  throw_if_failed();
  return true;
}

}  // namespace unisono::impl
