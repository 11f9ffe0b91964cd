#include "engine/request.h"

#include "engine/waiting_habit.h"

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
  if (passed_.empty()) {
    operations_.emplace_back(call, path, route, scheduler.handle(), &scheduler, this);
  } else {
    // It has never been in the queue of messages, so the rest of it is as it was made.
    operations_.splice(operations_.end(), passed_, passed_.begin());
    Operation& used = operations_.back();
    used.call = call;
    used.path = path;
    used.route = route;
    // Copying a handle takes two atomic steps.
    if (used.owner != &scheduler || used.scheduler.expired()) used.scheduler = scheduler.handle();
    used.owner = &scheduler;
    used.arrays.clear();
  }
  Operation& operation = operations_.back();
  if (call.custom != nullptr) operation.call.custom = &(operation.custom = *call.custom);
  const size_t ranks = scheduler.membership().roster.size();
  concern_ = concern_ == nullptr || concern_ == &scheduler ? static_cast<void*>(&scheduler) : this;
  gpu_calls_ += size_t{call.placement != Placement::host};
  has_call_ahead_ |= call.may_go_ahead;
  bytes_ += payload_bytes(call, int(ranks));
  if (info(call.collective).lengths == Lengths::equal) return;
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
    if (std::ranges::any_of(all, [&](const auto& known) { return known.get() == operation.owner; })) continue;
    if (std::shared_ptr<Scheduler> scheduler = operation.scheduler.lock()) all.push_back(std::move(scheduler));
  }
  return all;
}

void Request::count_as_awaited() {
  has_no_waiter_ = true;
  for (Operation& operation : operations_) operation.call.has_own_timeout = true;
}

Request::Attended Request::attend(Schedulers all) {
  Attended attended;
  for (std::shared_ptr<Scheduler>& scheduler : all) attended.push_back(Scheduler::Attendance(std::move(scheduler)));
  return attended;
}

void Request::throw_if_inherited_in_flight() const {
  if (!complete() && is_inherited()) fail(UNISONO_INVALID_ARGUMENT, "a forked child cannot use its parent's request");
}

void Request::check_startable(const Schedulers& all) const {
  throw_if_inherited_in_flight();
  size_t calls = 0;
  for (const std::shared_ptr<Scheduler>& scheduler : all) {
    if (scheduler->is_closed()) continue;
    try {
      scheduler->membership().throw_if_unusable();
    } catch (...) {
      scheduler->launcher().acknowledge_failure();
      throw;
    }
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

// The count is one above the calls that are left, so that it says "in flight" until the outcome has been taken.
void Request::claim() {
  if (local_work_) local_work_();
  size_t none = 0;
  if (!remaining_.compare_exchange_strong(none, std::max<size_t>(operations_.size(), 1) + 1))
    fail(UNISONO_INVALID_ARGUMENT, "the request is still in flight");
  if (has_failed_.load(std::memory_order_relaxed)) {
    const std::scoped_lock lock(error_mutex_);
    error_.reset();
    has_failed_ = false;
  }
  self_ = shared_from_this();
  has_clocks_.store(false, std::memory_order_relaxed);
  ++unfinished_rounds_;
  if (operations_.empty()) complete_one();
}

void Request::fail_one(const Error& error) {
  {
    const std::scoped_lock lock(error_mutex_);
    if (!error_) error_ = error;
    has_failed_ = true;
  }
  complete_one();
}

void Request::complete_one() {
  note_progress(*this);
  if (--remaining_ != 1) return;
  const std::shared_ptr<Request> self = std::move(self_);
  const std::optional<Error> outcome = callback_ ? error_ : std::nullopt;
  remaining_.store(0, std::memory_order_release);
  if (callback_) {
    ++callback_depth;
    callback_(outcome);
    --callback_depth;
  }
  --unfinished_rounds_;
}

bool Request::pass_directly() {
  constexpr size_t kMostCalls = 64;  // Each arrival searches them.
  const auto is_plain_message = [](const Operation& one) {
    return one.path == nullptr && !one.receipt && one.call.placement == Placement::host;
  };
  if (operations_.empty() || operations_.size() > kMostCalls || concern_ == this || gpu_calls_ != 0 || local_work_ ||
      !std::ranges::all_of(operations_, is_plain_message))
    return false;
  const std::shared_ptr<Scheduler> scheduler = operations_.front().scheduler.lock();
  if (!scheduler) return false;
  scheduler->pass_directly(operations_, passed_);
  if (!operations_.empty()) return false;
  clear();
  return true;
}

void Request::clear() {
  passed_.splice(passed_.end(), operations_);
  bytes_ = 0;
  concern_ = nullptr;
  is_single_ = false;
}

bool Request::is_one_plain_collective() const {
  if (operations_.size() != 1) return false;
  const Operation& one = operations_.front();
  return one.path != nullptr && one.call.placement == Placement::host && one.call.custom == nullptr && !local_work_ &&
         gpu_calls_ == 0 && !has_call_ahead_;
}

bool Request::start() {
  // Up to the first, a step takes no longer than the hand-over, and up to the second the whole call no longer than a
  // wake-up. From the third on, a wake-up does not show.
  constexpr size_t kMostBegunByCaller = 16 * kKiB;
  constexpr size_t kMostBegunByPromptCaller = 64 * kKiB;
  constexpr size_t kLeastAlwaysHandedOver = 8 * kMiB;
  // A callback may destroy the handle.
  const std::shared_ptr<Request> self = callback_ ? shared_from_this() : nullptr;
  const Schedulers all = schedulers();
  check_startable(all);
  for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->membership().context->progress.start();
  WaitingHabit& habit = WaitingHabit::of_this_thread();
  habit.enter(concern_);
  const bool is_in_callback = in_callback();
  const bool can_be_awaited = !has_no_waiter_ && !is_in_callback;
  const bool returns_at_once = can_be_awaited && habit.is_prompt() && bytes_ < kLeastAlwaysHandedOver;
  // A program may start a call under a lock that its callback or its operator takes.
  const bool begins_here = !callback_ && !is_in_callback && is_one_plain_collective() &&
                           bytes_ <= (returns_at_once ? kMostBegunByPromptCaller : kMostBegunByCaller);
  if (!begins_here) {
    claim();
  } else if ((*all.begin())->finish_or_add(operations_.front(), returns_at_once)) {
    // No wait is needed, and so there is nothing to learn from one.
    habit.leave();
    return true;
  }
  is_unawaited_.store(can_be_awaited, std::memory_order_relaxed);
  if (can_be_awaited) habit.count_start();
  if (orders_gpu_calls()) {
    submit_in_order(all);
  } else if (!begins_here) {
    for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->add(operations_);
  }
  for (const std::shared_ptr<Scheduler>& scheduler : all) scheduler->hand_over(returns_at_once);
  habit.leave();
  return false;
}

void Request::count_end() {
  if (!is_unawaited_.load(std::memory_order_relaxed)) return;
  is_unawaited_.store(false, std::memory_order_relaxed);
  WaitingHabit::of_this_thread().count_end();
}

void Request::drive_while_all_are_open(const Attended& attended, const OnStall& on_stall) {
  // Most waits are over before that, and never pay for a clock.
  constexpr int kPollsWithoutClocks = 512;
  Backoff backoff((*attended.begin())->membership());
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
    if (std::ranges::any_of(attended, is_over)) {
      Attended open;
      for (Scheduler::Attendance& scheduler : attended) {
        if (!is_over(scheduler)) open.push_back(std::move(scheduler));
      }
      attended = std::move(open);
    }
    // With none left, another thread is running the callback.
    attended.empty() ? std::this_thread::sleep_for(50us) : drive_while_all_are_open(attended, on_stall);
  }
}

void Request::throw_if_failed() {
  if (!has_failed_) return;
  const std::scoped_lock lock(error_mutex_);
  if (!error_) return;
  for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) scheduler->launcher().acknowledge_failure();
  throw Error(*error_);
}

void Request::start_and_wait(const OnStall& on_stall) {
  refuse_to_wait_in_callback();
  // Attending ends with a look at the communicator, which a forked child must not take.
  Schedulers all = schedulers();
  check_startable(all);
  if (orders_gpu_calls()) [[unlikely]] {
    // Enqueueing can block, and the progress thread must not stand back meanwhile.
    for (const std::shared_ptr<Scheduler>& scheduler : all) {
      if (has_call_ahead_) scheduler->membership().context->progress.start();
    }
    claim();
    submit_in_order(all);
    if (!complete()) drive(attend(std::move(all)), on_stall);
    return throw_if_failed();
  }
  Attended attended = attend(std::move(all));
  WaitingHabit& habit = WaitingHabit::of_this_thread();
  habit.enter(concern_);
  claim();
  for (const Scheduler::Attendance& scheduler : attended) scheduler->add(operations_);
  drive(std::move(attended), on_stall);
  habit.leave();
  throw_if_failed();
}

void Request::finish() {
  WaitingHabit& habit = WaitingHabit::of_this_thread();
  habit.enter(concern_);
  if (!complete()) {
    throw_if_inherited_in_flight();
    refuse_to_wait_in_callback();
    drive(attend(schedulers()), {});
  }
  count_end();
  habit.leave();
}

void Request::wait() {
  finish();
  throw_if_failed();
}

void Request::cancel() {
  throw_if_inherited_in_flight();
  if (complete()) return;
  const Error error(UNISONO_ABORTED, "the receive was cancelled");
  for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) {
    for (size_t count = scheduler->withdraw(operations_); count != 0; --count) fail_one(error);
    scheduler->membership().ring();  // Another thread may sleep on the request.
  }
}

bool Request::test() {
  WaitingHabit& habit = WaitingHabit::of_this_thread();
  habit.enter(concern_);
  if (!complete() && !in_callback()) {
    throw_if_inherited_in_flight();
    const bool starts_clocks = !has_clocks_.exchange(true);
    for (const std::shared_ptr<Scheduler>& scheduler : schedulers()) {
      scheduler->poll(false);
      if (!starts_clocks || complete()) continue;
      scheduler->start_clocks(operations_);
      scheduler->hand_over(habit.is_prompt());
    }
  }
  const bool is_complete = complete();
  if (is_complete) count_end();
  habit.leave();
  if (is_complete) throw_if_failed();
  return is_complete;
}

}  // namespace unisono::impl
