#include "runtime/progress_thread.h"

#include <sched.h>

#include <cmath>

#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr Seconds kLongestSleep = 1h;

// Tasks whose naps are alike then wake together.
Seconds on_a_common_grid(Seconds now, Seconds nap) {
  const Seconds step(std::exp2(std::floor(std::log2(std::max<Seconds>(nap, 20us).count()))) / 2);
  return std::floor((now + nap) / step) * step;
}

}  // namespace

ProgressThread::~ProgressThread() {
  stopping_ = true;
  alarm_.ring();
  if (thread_.joinable()) thread_.join();
}

void ProgressThread::start() {
  if (started_.load(std::memory_order_acquire)) return;
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = start_thread("unisono-worker", [this] { run(); });
  started_ = true;
}

// The thread says that it sleeps before its last look at `has_news_`, so either it sees this or it is rung.
void ProgressThread::announce_news() {
  has_news_ = true;
  if (is_asleep_.exchange(false)) alarm_.ring();
}

void ProgressThread::adopt(EndpointId endpoint, std::weak_ptr<Task> task) {
  std::unique_lock lock(mutex_);
  adopted_[endpoint] = std::move(task);
  lock.unlock();
  announce_news();
}

void ProgressThread::nudge(EndpointId endpoint) {
  std::unique_lock lock(mutex_);
  nudged_.push_back(endpoint);
  lock.unlock();
  announce_news();
}

void ProgressThread::wake_entry(EndpointId endpoint) {
  const auto found = entries_.find(endpoint);
  if (found == entries_.end()) return;
  found->second.is_first_nap = true;
  unpark(endpoint, found->second);
}

void ProgressThread::unpark(EndpointId endpoint, Entry& entry) {
  if (std::exchange(entry.is_parked, false)) polled_.push_back(endpoint);
}

void ProgressThread::collect_news(Seconds now) {
  constexpr int kMostWakesAtOnce = 1024;
  if (has_news_) {
    const std::scoped_lock lock(mutex_);
    has_news_ = false;
    for (auto& [endpoint, task] : adopted_) {
      Entry& entry = entries_[endpoint];
      entry.task = std::move(task);
      entry.last_move = now;
      entry.is_first_nap = true;
      unpark(endpoint, entry);
    }
    adopted_.clear();
    for (const EndpointId endpoint : nudged_) wake_entry(endpoint);
    nudged_.clear();
  }
  for (int count = 0; count < kMostWakesAtOnce && (polled_.empty() || polled_.size() != entries_.size()); ++count) {
    const std::optional<EndpointId> endpoint = socket_.receive();
    if (!endpoint) break;
    wake_entry(*endpoint);
  }
  if (now < earliest_due_) return;
  earliest_due_ = now + kLongestSleep;
  for (auto& [endpoint, entry] : entries_) {
    if (entry.due <= now) unpark(endpoint, entry);
    if (entry.is_parked) earliest_due_ = std::min(earliest_due_, entry.due);
  }
}

ProgressThread::Next ProgressThread::look_at(Entry& entry, bool& moved) {
  const std::shared_ptr<Task> task = entry.task.lock();
  const auto park = [&](Seconds nap) {
    entry.due = on_a_common_grid(running_time(), nap);
    earliest_due_ = std::min(earliest_due_, entry.due);
    return Next::park;
  };
  if (!task) return Next::drop;
  if (!task->needs_progress()) {
    entry.last_move = running_time();
    return task->wants_rounds() ? park(Task::kRound) : Next::drop;
  }
  const Seconds stalled = running_time() - entry.last_move;
  const bool is_drowsy = stalled >= kLongestYielding;
  Seconds nap = is_drowsy ? task->arm(stalled) : 0s;
  if (task->make_progress(is_drowsy)) {
    moved = true;
    entry.last_move = running_time();
    entry.is_first_nap = true;
    return Next::keep_polling;
  }
  if (!is_drowsy) return Next::keep_polling;
  // A ringer can miss a doorbell that has only just been armed.
  if (std::exchange(entry.is_first_nap, false)) nap = std::min<Seconds>(nap, 1ms);
  return park(task->wants_rounds() ? std::min(nap, Task::kRound) : nap);
}

void ProgressThread::run() {
  while (!stopping_) {
    try {
      collect_news(running_time());
      bool moved = false;
      std::erase_if(polled_, [&](EndpointId endpoint) {
        const Next next = look_at(entries_.at(endpoint), moved);
        entries_.at(endpoint).is_parked = next == Next::park;
        if (next == Next::drop) entries_.erase(endpoint);
        return next != Next::keep_polling;
      });
      if (!polled_.empty()) {
        if (!moved) sched_yield();
        continue;
      }
      std::array interests{alarm_.interest(), socket_.interest()};
      is_asleep_ = true;
      if (!has_news_) wait_for_any(interests, entries_.empty() ? kLongestSleep : earliest_due_ - running_time());
      is_asleep_ = false;
      if (interests.front().revents != 0) alarm_.clear();
    } catch (const std::exception&) {
      // Tasks keep their own failures, so this is a lack of memory or descriptors. All are looked at again.
      polled_.clear();
      for (auto& [endpoint, entry] : entries_) entry = {entry.task};
      earliest_due_ = {};
      std::this_thread::sleep_for(kLongestBlindWait);
    }
  }
}

}  // namespace unisono::impl
