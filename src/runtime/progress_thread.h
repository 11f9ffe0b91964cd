#pragma once

#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "os/local_datagrams.h"
#include "transport/connection.h"

namespace unisono::impl {

// An endpoint's calls in flight, as the progress thread sees them.
class Task {
 public:
  virtual ~Task() = default;

  // Whether there is work that no caller's thread attends to.
  [[nodiscard]] virtual bool needs_progress() const = 0;
  // With `examine` it also looks into what is stuck. Returns whether anything moved.
  virtual bool make_progress(bool examine) = 0;
  // Sees to it that news wakes the thread. Returns for how long it may do without any, after a stall of `stalled`.
  virtual Seconds arm(Seconds stalled) = 0;
  // Whether it may get work without a word, and is to be looked at again within kRound.
  virtual bool wants_rounds() = 0;

  static constexpr Seconds kRound = 2ms;
};

// The thread that advances nonblocking calls, and runs their callbacks, for all communicators. It polls the tasks that
// have moved lately, without spinning, since it shares its core with the program. The others are parked until their
// doorbell rings, and then cost nothing.
class ProgressThread {
 public:
  ProgressThread() = default;
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

  // Unless it runs already. Throws if the system has no thread to give.
  void start();
  // It keeps the task for as long as that needs progress.
  void adopt(EndpointId endpoint, std::weak_ptr<Task> task);

  // Has it look at a task, if that is parked.
  void nudge(EndpointId endpoint);
  // The same in another process: the one whose socket has that name. False if that was lost.
  [[nodiscard]] bool wake(uint64_t name, EndpointId endpoint) const { return socket_.send(name, endpoint); }
  [[nodiscard]] uint64_t wake_name() const { return socket_.name(); }

 private:
  struct Entry {
    std::weak_ptr<Task> task;
    Seconds last_move{};
    Seconds due{};  // Of the next look, while it is parked.
    bool is_parked = true;
    bool is_first_nap = true;
  };

  void run();
  void announce_news();
  void wake_entry(EndpointId endpoint);
  void unpark(EndpointId endpoint, Entry& entry);
  void collect_news(Seconds now);
  enum class Next { keep_polling, park, drop };
  Next look_at(Entry& entry, bool& moved);

  WakeSocket socket_;
  Alarm alarm_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> has_news_ = false;
  std::mutex mutex_;
  std::unordered_map<EndpointId, std::weak_ptr<Task>> adopted_;
  std::vector<EndpointId> nudged_;
  std::thread thread_;

  // The thread's own.
  std::unordered_map<EndpointId, Entry> entries_;
  std::vector<EndpointId> polled_;
  Seconds earliest_due_{};
};

}  // namespace unisono::impl
