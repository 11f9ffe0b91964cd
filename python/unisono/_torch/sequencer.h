// Gives a group's collectives one order on all ranks, and sees the asynchronous ones on host memory to their end.
//
// A future's callbacks may make calls too, as DDP's PowerSGD hook does. They run on the sequencer's thread if the
// future was still open when they were attached, and else at once, so they would race the program's next call.
// Therefore a call is held back until the callbacks that were attached before it have run. NCCL's backend gives the
// same order.
//
// Waking a thread costs more than a short call. So whoever waits for a call finishes it, and the thread is woken only
// for futures. For calls that nobody waits for, it looks in now and then.
#pragma once

#include <deque>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "work.h"

namespace unisono::pytorch {

// A future does not tell whether it has callbacks. An explicit instantiation may name private members.
inline bool has_callbacks(Future& future);
template <auto Mutex, auto Callbacks>
struct FutureAccess {
  friend bool has_callbacks(Future& future) {
    const std::scoped_lock lock(future.*Mutex);
    return !(future.*Callbacks).empty();
  }
};
template struct FutureAccess<&Future::mutex_, &Future::callbacks_>;

// Releasing a tensor may need the GIL, and a thread that holds the GIL may need the lock. So no work is released under
// it.
class Sequencer : public std::enable_shared_from_this<Sequencer> {
 public:
  // Set on the threads that run callbacks. A call of theirs blocks, since its future could be waiting for that thread.
  static inline thread_local const Sequencer* of_this_thread = nullptr;

  // Makes a blocking call in its turn.
  template <class Call>
  unisono_status run(Milliseconds timeout, const Call& call) {
    const uint64_t earlier = is_empty_ ? 0 : wait_for_callbacks(timeout);
    std::unique_lock turn(turn_);
    const unisono_status status = call();
    turn.unlock();
    if (earlier != 0 && status == UNISONO_OK) finish_up_to(earlier);
    return status;
  }

  c10::intrusive_ptr<Work> start(Work::Origin origin, Batch&& batch, const Communicator& comm,
                                 const unisono_options& options) {
    const auto entry = c10::make_intrusive<Entry>(std::move(origin), std::move(batch), shared_from_this());
    const std::scoped_lock turn(turn_);
    std::unique_lock lock(mutex_);
    if (!has_thread_) std::thread([self = shared_from_this()] { self->follow(); }).detach();
    has_thread_ = true;
    entry->serial = ++last_serial_;
    entry->after = last_with_callbacks();
    const bool is_held = entry->after != 0 || has_held();
    lock.unlock();
    entry->submit(comm, options, {.persistent = is_held ? 1 : 0});
    entry->is_started = !is_held;
    lock.lock();
    queue_.push_back(entry);
    is_empty_ = false;
    lock.unlock();
    if (is_held) start_held(false);
    return entry;
  }

  [[nodiscard]] bool is_idle() {
    std::unique_lock lock(mutex_);
    const EntryPointer last = queue_.empty() ? nullptr : queue_.back();
    lock.unlock();
    return !last || last->isCompleted();
  }

  // Returns once no call is in flight and no callback runs.
  void drain() {
    if (of_this_thread == this) return;
    std::unique_lock lock(mutex_);
    ++drainers_;
    wake_.notify_one();
    changed_.wait(lock, [&] { return queue_.empty() && !is_busy_; });
    --drainers_;
  }

 private:
  struct Entry final : Work {
    Entry(Origin origin, Batch&& batch, std::shared_ptr<Sequencer> sequencer)
        : Work(std::move(origin), std::move(batch)), owner(std::move(sequencer)) {}

    bool isCompleted() override { return is_started && Work::isCompleted(); }

    void synchronize() override {
      owner->wait_for_start(*this);
      owner->finish_up_to(serial);
      Work::synchronize();
    }

    c10::intrusive_ptr<Future> getFuture() override {
      c10::intrusive_ptr<Future> made = Work::getFuture();
      if (!made->completed()) owner->hurry(serial);
      return made;
    }

    std::shared_ptr<Sequencer> owner;
    uint64_t serial = 0;
    uint64_t after = 0;  // The call whose callbacks come first.
    std::atomic<bool> is_started = false;
  };
  using EntryPointer = c10::intrusive_ptr<Entry>;

  [[nodiscard]] bool has_held() const { return !queue_.empty() && !queue_.back()->is_started; }

  // The latest call whose callbacks have yet to end, or 0.
  [[nodiscard]] uint64_t last_with_callbacks() const {
    if (queue_.empty() || queue_.front()->serial > last_urgent_) return 0;
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile GCC's views.
    for (auto entry = queue_.rbegin(); entry != queue_.rend(); ++entry) {
      Future* const future = (*entry)->future();
      if (future == nullptr) continue;
      const bool is_due = (*entry)->serial == fulfilling_;
      // That takes an instant. Then a callback that is attached after the present call cannot overtake it.
      while (is_due && !future->completed()) std::this_thread::yield();
      if (is_due || has_callbacks(*future)) return (*entry)->serial;
    }
    return 0;
  }

  // A call has a timeout of its own, but a callback that waits for this thread would have none.
  template <class Condition>
  void wait_until(std::unique_lock<std::mutex>& lock, Milliseconds timeout, const Condition& condition) {
    for (uint64_t seen = fulfilling_; !changed_.wait_for(lock, timeout, condition); seen = fulfilling_) {
      if (seen == 0 || seen != fulfilling_) continue;
      C10_THROW_ERROR(DistBackendError,
                      c10::str("unisono: the call follows a callback of an earlier call's future, which has "
                               "not returned after ",
                               timeout.count(), " ms"));
    }
  }

  // Returns the latest call that has been started.
  uint64_t wait_for_callbacks(Milliseconds timeout) {
    if (of_this_thread != nullptr) return 0;
    std::unique_lock lock(mutex_);
    wait_until(lock, timeout, [&] { return !has_held() && last_with_callbacks() == 0; });
    return last_serial_;
  }

  void wait_for_start(const Entry& entry) {
    if (entry.is_started) return;
    // A callback that waits for a later call lets that go first.
    if (of_this_thread == this) return take_turn_and_start_held(true);
    const auto comm = entry.communicator();
    const Milliseconds timeout = comm ? comm->timeout : kBackendDefaultTimeout;
    std::unique_lock lock(mutex_);
    wait_until(lock, timeout, [&] { return entry.is_started.load(); });
  }

  void take_turn_and_start_held(bool all) {
    const std::scoped_lock turn(turn_);
    start_held(all);
  }

  // The caller has the turn.
  void start_held(bool all) {
    const std::scoped_lock lock(mutex_);
    for (const EntryPointer& entry : queue_) {
      if (entry->is_started) continue;
      if (!all && entry->after >= queue_.front()->serial) break;
      entry->start();
      entry->is_started = true;
    }
    changed_.notify_all();
  }

  // Unisono ends a communicator's collectives in order, so the results of the earlier ones are there too. An open
  // future is left to the thread.
  void finish_up_to(uint64_t serial) {
    c10::SmallVector<EntryPointer, 2> over;
    std::unique_lock lock(mutex_);
    for (const EntryPointer& entry : queue_) {
      if (entry->serial > serial || !entry->is_started) break;
      over.push_back(entry);
    }
    lock.unlock();
    for (const EntryPointer& entry : over) entry->settle();
    lock.lock();
    for (const EntryPointer& entry : over) {
      if (!queue_.empty() && queue_.front() == entry && entry->future() == nullptr) pop();
    }
    if (drainers_ != 0) changed_.notify_all();
  }

  void pop() {
    queue_.pop_front();
    is_empty_ = queue_.empty();
  }

  void hurry(uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    last_urgent_ = std::max(last_urgent_, serial);
    wake_.notify_one();
  }

  [[nodiscard]] bool is_urgent() const {
    return !queue_.empty() && (drainers_ != 0 || queue_.front()->serial <= last_urgent_);
  }

  // The thread ends when it has been idle for a while, so nobody has to stop it.
  void follow() {
    constexpr Milliseconds kTick{5};
    constexpr int kMostIdleTicks = 200;
    of_this_thread = this;
    std::unique_lock lock(mutex_);
    for (int idle = 0; idle < kMostIdleTicks;) {
      const uint64_t earlier = last_serial_;
      wake_.wait_for(lock, kTick, [&] { return is_urgent(); });
      idle = queue_.empty() && earlier == last_serial_ ? idle + 1 : 0;
      while (!queue_.empty() && (is_urgent() || queue_.front()->serial <= earlier) && finish_first(lock)) {
      }
      // A call that has its number, and is not queued yet, counts on this thread.
      if (idle == kMostIdleTicks && !std::unique_lock(turn_, std::try_to_lock)) idle = 0;
    }
    has_thread_ = false;
  }

  // Returns whether the call was over.
  bool finish_first(std::unique_lock<std::mutex>& lock) {
    EntryPointer entry = queue_.front();
    const bool waits = is_urgent();
    is_busy_ = true;
    lock.unlock();
    if (!entry->is_started) take_turn_and_start_held(false);
    if (waits) entry->settle();
    const bool is_over = entry->isCompleted();
    if (is_over) run_callbacks(entry);
    entry.reset();
    lock.lock();
    is_busy_ = false;
    changed_.notify_all();
    return is_over;
  }

  void run_callbacks(const EntryPointer& entry) {
    std::unique_lock lock(mutex_);
    fulfilling_ = entry->serial;
    lock.unlock();
    entry->fulfil();
    lock.lock();
    fulfilling_ = 0;
    if (!queue_.empty() && queue_.front() == entry) pop();
    if (!has_held()) return;
    lock.unlock();
    take_turn_and_start_held(false);
  }

  std::mutex turn_;   // Held by whoever hands Unisono a collective. It is taken first.
  std::mutex mutex_;  // For the rest.
  std::condition_variable wake_;
  std::condition_variable changed_;
  std::deque<EntryPointer> queue_;
  std::atomic<bool> is_empty_ = true;
  uint64_t last_serial_ = 0;
  uint64_t last_urgent_ = 0;
  uint64_t fulfilling_ = 0;
  int drainers_ = 0;
  bool has_thread_ = false;
  bool is_busy_ = false;
};

}  // namespace unisono::pytorch
