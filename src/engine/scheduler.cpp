#include "engine/scheduler.h"

#include "engine/request.h"
#include "engine/waiting_habit.h"

namespace unisono::impl {

Scheduler::Attendance::~Attendance() {
  if (scheduler_ && --scheduler_->attendants_ == 0) scheduler_->hand_over(WaitingHabit::of_this_thread().is_prompt());
}

Scheduler::Scheduler(const Membership& membership, Rings rings, Log log, Usage kernel_copy, GpuProtocol gpu_protocol,
                     Launcher& launcher, Tracer* tracer)
    : membership_(membership),
      launcher_(launcher),
      tracer_(tracer),
      lanes_{{{membership, rings, log, Lane::collectives}, {membership, rings, log, Lane::messages}}},
      collectives_(membership),
      messages_(lanes_[1].links, membership, kernel_copy, std::move(gpu_protocol)) {
  lanes_[0].queue = &collectives_;
  lanes_[1].queue = &messages_;
}

Scheduler::~Scheduler() {
  for (const LaneState& lane : lanes_) lane.links.cancel();
}

void Scheduler::run_now(Call& call, Path& chosen, Route& taken) {
  // Clearing the flag is this thread's last use of the communicator, which another may be waiting to destroy.
  struct Running {
    explicit Running(std::atomic<bool>& own) : flag(own) { flag.store(true, std::memory_order_relaxed); }
    ~Running() { flag.store(false, std::memory_order_release); }
    std::atomic<bool>& flag;
  } const running(runs_now_);
  Path& path = collectives_.entry_to(tracer_ != nullptr ? tracer_->follow(chosen) : chosen);
  LaneState& lane = lanes_[0];
  try {
    Backoff backoff(membership_, false);
    std::optional<Error> verdict;
    for (Progress progress = collectives_.begin(call, path, taken); progress != Progress::done;
         progress = path.advance()) {
      if (progress == Progress::moved) {
        backoff.reset();
        verdict.reset();
      } else if (verdict) {
        throw Error(*verdict);
      } else if (backoff.pause()) {
        if (backoff.is_drowsy()) lane.links.arm();
        verdict = lane.watchdog.examine(call, path.awaited(), backoff.stalled());
      }
    }
    collectives_.end(call);
  } catch (...) {
    lane.links.cancel();
    lane.watchdog.give_up(call);
    while (!lane.watchdog.has_given_up() || !path.abandon()) std::this_thread::sleep_for(200us);
    launcher_.acknowledge_failure();
    throw membership_.failure.error();
  }
}

// It spins only while the communicator has nothing else to do, and no longer than any other wait.
template <class Attempt>
bool Scheduler::repeat_directly(size_t calls, const Attempt& attempt) {
  if (tracer_ != nullptr || in_callback() || pending() + calls > kMostPending) return false;
  LaneState& lane = lanes_[1];
  std::unique_lock lock(lane.mutex, std::try_to_lock);
  for (Backoff backoff(membership_); lock && !lane.is_failing; std::ignore = lock.try_lock()) {
    const MessageQueue::Attempt outcome = attempt();
    if (messages_.has_chores() && !lane.has_chores) {
      lane.has_chores = true;
      call_progress_thread();
    }
    if (outcome != MessageQueue::Attempt::not_yet) return outcome == MessageQueue::Attempt::done;
    lock.unlock();
    if (has_work() || !backoff.spin()) break;
  }
  return false;
}

bool Scheduler::pass_directly(const Call& call) {
  const std::shared_ptr<Scheduler> share = handle_.lock();
  return share && repeat_directly(1, [&] { return messages_.pass_directly(call); });
}

// What is wrong with the communicator is left to the start of the request.
void Scheduler::pass_directly(std::list<Operation>& operations, std::list<Operation>& passed) {
  if (closed_ || membership_.is_inherited() || membership_.failure.is_set()) return;
  repeat_directly(operations.size(), [&] { return messages_.pass_directly(operations, passed); });
}

// A lane gets a group's calls all at once, since GPU messages must know which others travel with them.
void Scheduler::add(std::list<Operation>& operations) {
  for (LaneState& lane : lanes_) {
    std::unique_lock lock(lane.mutex, std::defer_lock);
    for (Operation& given : operations) {
      if (given.owner != this || is_message(given.call.collective) != (lane.lane == Lane::messages)) continue;
      Operation& operation = given.host_half != nullptr ? *given.host_half : given;
      if (operation.is_host_half) ++host_halves_;
      if (!lock) lock.lock();
      if (tracer_ != nullptr) operation.began = Tracer::now();
      if (tracer_ != nullptr && operation.path != nullptr) operation.path = &tracer_->follow(*operation.path);
      lane.queue->add(operation);
      ++lane.pending;
    }
  }
}

void Scheduler::start_clocks(std::list<Operation>& operations) {
  std::unique_lock lock(lanes_[1].mutex, std::defer_lock);
  for (Operation& operation : operations) {
    if (operation.owner != this || !is_message(operation.call.collective)) continue;
    if (!lock) lock.lock();
    messages_.start_clock(operation);
  }
}

size_t Scheduler::withdraw(std::list<Operation>& operations) {
  LaneState& lane = lanes_[1];
  const std::scoped_lock lock(lane.mutex);
  if (lane.is_failing) return 0;
  const size_t count = std::ranges::count_if(
      operations, [&](Operation& operation) { return operation.owner == this && messages_.withdraw(operation); });
  lane.pending -= count;
  return count;
}

// Giving up takes several polls, so that the thread can serve other communicators meanwhile.
bool Scheduler::advance(LaneState& lane, bool examine, Operations& finished, Operations& dropped) {
  // A lane is also examined now and then while other calls keep the poller busy.
  constexpr unsigned kPollsPerExamination = 1024;
  if (!lane.is_failing) {
    try {
      const bool moved = lane.queue->advance(finished);
      if ((examine && !moved) || ++lane.polls % kPollsPerExamination == 0) lane.queue->examine(lane.watchdog, finished);
      return moved || !finished.empty();
    } catch (...) {
      lane.links.cancel();
      lane.watchdog.give_up(lane.queue->current_call());
    }
  }
  lane.is_failing = !lane.watchdog.has_given_up() || !lane.queue->abandon(dropped);
  return !lane.is_failing;
}

void Scheduler::trace_messages(const Operations& operations, bool failed) const {
  if (tracer_ == nullptr) return;
  operations.for_each([&](const Operation& operation) {
    if (operation.path == nullptr && operation.call.whole == nullptr)
      tracer_->note_message(operation.call, operation.began, failed);
  });
}

Request& Scheduler::end(Operation& operation) {
  if (operation.is_host_half) --host_halves_;
  if (operation.enqueueing) operation.enqueueing->end();
  return *operation.request;
}

bool Scheduler::poll(LaneState& lane, bool examine) {
  if (!has_work(lane)) return false;
  std::unique_lock lock(lane.mutex, std::try_to_lock);
  if (!lock || !has_work(lane)) return false;
  Operations finished;
  Operations dropped;
  const bool moved = advance(lane, examine, finished, dropped);
  trace_messages(finished, false);
  trace_messages(dropped, true);
  // In this order, so that a lane with work never seems to have none.
  lane.has_chores.store(lane.queue->has_chores() || lane.is_failing, std::memory_order_release);
  if (finished.empty() && dropped.empty()) return moved;
  lane.pending -= finished.size() + dropped.size();
  lock.unlock();
  while (!finished.empty()) end(finished.pop_front()).complete_one();
  while (!dropped.empty()) end(dropped.pop_front()).fail_one(membership_.failure.error());
  // Another thread may sleep on a request that has just completed.
  membership_.doorbells.ring(membership_.roster.local_rank, lane.lane);
  return moved;
}

bool Scheduler::poll(bool examine) {
  const bool collectives_moved = poll(lanes_[0], examine);
  return poll(lanes_[1], examine) || collectives_moved;
}

bool Scheduler::finish_or_add(Operation& operation, bool returns_at_once) {
  constexpr int kSpins = 64;
  LaneState& lane = lanes_[0];
  // Held throughout, so that no other call gets in front of one that has begun.
  const std::scoped_lock lock(lane.mutex);
  if (tracer_ != nullptr) operation.path = &tracer_->follow(*operation.path);
  // A request that is still in flight must be refused with nothing begun.
  if (!has_work(lane) && operation.request->is_complete()) {
    try {
      Backoff backoff(membership_);
      for (int spins = returns_at_once ? kSpins : 0;;) {
        const Progress progress = collectives_.step(operation);
        if (progress == Progress::done) return true;
        if (progress == Progress::stuck) spins = backoff.spin() ? spins - 1 : 0;
        if (spins <= 0) break;
      }
    } catch (...) {
      lane.links.cancel();
      lane.watchdog.give_up(operation.call);
      lane.is_failing = true;
    }
  }
  operation.request->claim();
  collectives_.add(operation);
  ++lane.pending;
  return false;
}

// A lane without work is left alone: a blocking collective may be using its links, and holds no lock.
void Scheduler::arm_links() {
  for (LaneState& lane : lanes_) {
    const std::unique_lock lock(lane.mutex, std::try_to_lock);
    if (lock && has_work(lane)) lane.links.arm();
  }
}

Seconds Scheduler::arm(Seconds stalled) {
  Seconds nap = 1h;
  for (LaneState& lane : lanes_) {
    if (!has_work(lane)) continue;
    membership_.doorbells.arm(membership_.roster.local_rank, lane.lane, Doorbells::Sleeper::progress_thread);
    const std::unique_lock lock(lane.mutex, std::try_to_lock);
    if (lock && has_work(lane)) lane.links.arm();
    nap = std::min(nap, lock && !lane.is_failing ? lane.queue->longest_nap(stalled) : Seconds(1ms));
  }
  return nap;
}

// A nonblocking call has started the thread before it was queued. Only chores can find none, and the monitor thread
// then tries again at its next tick.
void Scheduler::call_progress_thread() noexcept {
  try {
    ProgressThread& thread = membership_.context->progress;
    thread.start();
    thread.adopt(membership_.roster.endpoints[membership_.roster.rank], handle_);
  } catch (const std::exception&) {
    rounds_left_ = 0;
    membership_.local.alert(membership_.roster.local_rank);
  }
}

// The count changes in one step on both sides, so either the thread comes round once more, or the caller wakes it.
bool Scheduler::wants_rounds() {
  int left = rounds_left_;
  return left != 0 && !closed_ && (!rounds_left_.compare_exchange_strong(left, left - 1) || left > 1);
}

void Scheduler::hand_over(bool returns_at_once) {
  constexpr int kRounds = 32;
  // A short send is usually over at once, and then the progress thread need not wake.
  if (lanes_[1].pending != 0 && !in_callback()) poll(lanes_[1], false);
  if (!needs_progress()) return;
  if (!returns_at_once || host_halves_ != 0 || pending() == 0 || rounds_left_.exchange(kRounds) == 0)
    call_progress_thread();
}

void Scheduler::look_again() {
  if (membership_.local.has_pleas()) messages_.note_pleas();
  if (has_work()) membership_.ring();
  if (needs_progress()) call_progress_thread();
}

Error Scheduler::destroyed_in_flight() const {
  const Roster& roster = membership_.roster;
  return {UNISONO_ABORTED,
          fmt::format("{} destroyed {} while calls were in flight", roster.describe(roster.rank), roster.quoted_name)};
}

void Scheduler::end_stays() {
  if (stays_ == 0) return;
  is_being_destroyed_ = true;
  membership_.failure.report(destroyed_in_flight());
  while (stays_ != 0) std::this_thread::sleep_for(50us);
}

void Scheduler::fail_calls_in_flight() {
  if (!has_calls_in_flight()) return;
  membership_.failure.report(destroyed_in_flight());
  while (has_calls_in_flight()) {
    if (!poll(true)) std::this_thread::sleep_for(50us);
  }
}

bool Scheduler::has_delivered_all() {
  const std::scoped_lock lock(lanes_[0].mutex, lanes_[1].mutex);
  const bool collectives_are_delivered = lanes_[0].links.delivered();
  return !messages_.has_unsent() && lanes_[1].links.delivered() && collectives_are_delivered;
}

void Scheduler::finish_host_halves() {
  if (host_halves_ == 0) return;
  const Attendance attendance(share_);
  Backoff backoff(membership_);
  for (bool examine = false; host_halves_ != 0;) {
    const bool moved = poll(examine);
    if (moved) backoff.reset();
    examine = !moved && backoff.pause();
    if (backoff.is_drowsy()) arm_links();
  }
}

void Scheduler::drain(Seconds timeout) {
  constexpr Seconds kLongestLinger = 10s;
  const Attendance attendance(share_);
  fail_calls_in_flight();
  const Stopwatch stopwatch;
  Backoff backoff(membership_);
  for (bool examine = false; !membership_.failure.is_set() && !has_delivered_all();) {
    const bool moved = poll(examine);
    if (moved) backoff.reset();
    examine = !moved && backoff.pause();
    if (backoff.is_drowsy()) arm_links();
    if (stopwatch.elapsed() < kLongestLinger && backoff.stalled() < timeout) continue;
    membership_.failure.report(
        {UNISONO_TIMED_OUT, fmt::format("rank {} destroyed {}, and nobody took the data that it had sent",
                                        membership_.roster.rank, membership_.roster.quoted_name)});
  }
}

// A thread that had the handle before it was closed may yet add calls, and then waits for them.
void Scheduler::close() {
  closed_ = true;
  share_.reset();
  while (!is_released_) {
    fail_calls_in_flight();
    membership_.ring();
    std::this_thread::sleep_for(20us);
  }
  fail_calls_in_flight();
}

}  // namespace unisono::impl
