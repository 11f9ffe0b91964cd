#include "engine/scheduler.h"

#include "engine/backoff.h"
#include "engine/request.h"

namespace unisono::impl {
namespace {

thread_local bool is_worker = false;

}  // namespace

Scheduler::Attendance::~Attendance() {
  if (scheduler_ && --scheduler_->attendants_ == 0) scheduler_->hand_over();
}

Scheduler::Scheduler(const Health& health, Rings rings, Network* network, Log log, Courier courier, Tracer* tracer)
    : health_(health),
      tracer_(tracer),
      lanes_{{{health, rings, network, log, Lane::collectives}, {health, rings, network, log, Lane::messages}}},
      collectives_(health),
      messages_(lanes_[1].channels, health, std::move(courier)) {
  lanes_[0].queue = &collectives_;
  lanes_[1].queue = &messages_;
}

void Scheduler::run_now(Call& call, Path& chosen) {
  Path& path = tracer_ != nullptr ? tracer_->follow(chosen) : chosen;
  Watchdog& watchdog = lanes_[0].watchdog;
  try {
    Backoff backoff(health_);
    std::optional<Error> verdict;
    for (Progress progress = collectives_.begin(call, path); progress != Progress::done; progress = path.advance()) {
      if (progress == Progress::moved) {
        backoff.reset();
        verdict.reset();
      } else if (verdict) {
        throw Error(*verdict);
      } else if (backoff.pause()) {
        verdict = watchdog.examine(call, path.awaited(), backoff.stalled());
      }
    }
    collectives_.end(call);
  } catch (...) {
    watchdog.give_up(call);
    path.abandon();
    throw health_.failure();
  }
}

// A lane gets a group's calls all at once, since GPU messages must know which others travel with them.
void Scheduler::add(std::deque<Operation>& operations) {
  for (LaneState& lane : lanes_) {
    std::unique_lock lock(lane.mutex, std::defer_lock);
    for (Operation& operation : operations) {
      if (is_message(operation.call.collective) != (lane.queue == &messages_)) continue;
      if (operation.scheduler.lock().get() != this) continue;
      if (!lock) lock.lock();
      if (tracer_ != nullptr) operation.began = Tracer::now();
      if (tracer_ != nullptr && operation.path != nullptr) operation.path = &tracer_->follow(*operation.path);
      lane.queue->add(operation);
      ++lane.pending;
    }
  }
}

bool Scheduler::advance(LaneState& lane, bool examine, Operations& finished) {
  // A lane is also examined now and then while another keeps the poller busy.
  constexpr unsigned kPollsPerExamination = 4096;
  if (!lane.queue->advance(finished)) {
    if (!examine && ++lane.stuck_polls % kPollsPerExamination != 0) return false;
    if (!lane.stalled) lane.stalled.emplace();
    const std::optional<Error> verdict = lane.queue->examine(lane.watchdog, lane.stalled->elapsed());
    if (!verdict) return false;
    if (!lane.queue->advance(finished)) throw Error(*verdict);
  }
  lane.stalled.reset();
  return true;
}

void Scheduler::trace_messages(const Operations& operations, bool failed) const {
  for (const Operation* operation : operations) {
    if (tracer_ != nullptr && operation->path == nullptr)
      tracer_->note_message(operation->call, operation->began, failed);
  }
}

bool Scheduler::poll(LaneState& lane, bool examine) {
  if (lane.pending == 0) return false;
  std::unique_lock lock(lane.mutex, std::try_to_lock);
  if (!lock || lane.pending == 0 || (attendants_ != 0 && is_worker)) return false;
  Operations finished;
  Operations dropped;
  bool moved = true;
  try {
    moved = advance(lane, examine, finished);
  } catch (...) {
    lane.watchdog.give_up(lane.queue->current_call());
    lane.queue->abandon(dropped);
  }
  trace_messages(finished, false);
  trace_messages(dropped, true);
  lane.pending -= finished.size() + dropped.size();
  lock.unlock();
  for (Operation* operation : finished) operation->request->complete_one(std::nullopt);
  for (Operation* operation : dropped) operation->request->complete_one(health_.failure());
  // Another thread may sleep on a request that has just completed.
  if (!finished.empty() || !dropped.empty()) health_.doorbells().ring(health_.own_seat());
  return moved;
}

bool Scheduler::poll(bool examine) {
  const bool collectives_moved = poll(lanes_[0], examine);
  return poll(lanes_[1], examine) || collectives_moved;
}

void Scheduler::hand_over() {
  if (pending() == 0) return;
  // A short send is usually over at once, and then the worker need not wake.
  if (lanes_[1].pending != 0 && !in_callback()) poll(lanes_[1], false);
  const std::scoped_lock lock(worker_mutex_);
  if (pending() == 0 || stopping_) return;
  if (!worker_.joinable()) worker_ = start_thread("unisono-worker", [this] { work(); });
  worker_needed_.notify_one();
  health_.doorbells().ring(health_.own_seat());
}

void Scheduler::work() {
  is_worker = true;
  const auto needed = [this] { return pending() != 0 && attendants_ == 0; };
  while (!stopping_) {
    {
      std::unique_lock lock(worker_mutex_);
      worker_needed_.wait(lock, [&] { return stopping_ || needed(); });
    }
    // It does not spin, since it shares its core with the program.
    Backoff backoff(health_, false);
    for (bool examine = false; !stopping_ && needed();) {
      const bool moved = poll(examine);
      if (moved) backoff.reset();
      examine = !moved && backoff.pause();
    }
  }
}

void Scheduler::stop_worker() {
  {
    const std::scoped_lock lock(worker_mutex_);
    stopping_ = true;
    worker_needed_.notify_one();
  }
  health_.doorbells().ring(health_.own_seat());
  if (worker_.joinable()) worker_.join();
}

void Scheduler::shut_down(Seconds timeout) {
  stop_worker();
  const int rank = health_.roster().rank;
  if (pending() != 0) {
    health_.report({UNISONO_ABORTED, fmt::format("{} destroyed {} while calls were in flight",
                                                 health_.roster().describe(rank), health_.quoted_name())});
    while (pending() != 0) poll(true);
  }
  constexpr Seconds kLongestLinger = 10s;
  for (Backoff backoff(health_);
       !health_.failed() && !(lanes_[0].channels.delivered() && lanes_[1].channels.delivered()); backoff.pause()) {
    if (backoff.stalled() < std::min(timeout, kLongestLinger)) continue;
    health_.report({UNISONO_TIMED_OUT, fmt::format("rank {} destroyed {}, and nobody took the data that it had sent",
                                                   rank, health_.quoted_name())});
  }
}

}  // namespace unisono::impl
