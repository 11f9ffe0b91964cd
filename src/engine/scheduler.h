#pragma once

#include <condition_variable>
#include <thread>

#include "engine/collective_queue.h"
#include "engine/message_queue.h"
#include "engine/tracer.h"

namespace unisono::impl {

// Drives the calls of one rank's communicator. Whoever waits for a call drives them all, and while nobody waits, a
// worker thread does.
class Scheduler {
 public:
  static constexpr size_t kMostPending = 65536;

  // While one exists, the worker stands back.
  class Attendance {
   public:
    explicit Attendance(std::shared_ptr<Scheduler> scheduler) : scheduler_(std::move(scheduler)) {
      ++scheduler_->attendants_;
    }
    Attendance(Attendance&&) = default;
    ~Attendance();
    Scheduler* operator->() const { return scheduler_.get(); }

   private:
    std::shared_ptr<Scheduler> scheduler_;
  };

  Scheduler(const Health& health, Rings rings, Network* network, Log log, Courier courier, Tracer* tracer);
  ~Scheduler() { stop_worker(); }

  [[nodiscard]] const Health& health() const { return health_; }
  Channels& collective_channels() { return lanes_[0].channels; }
  Counters& message_counters() { return messages_.counters(); }
  [[nodiscard]] size_t pending() const { return lanes_[0].pending + lanes_[1].pending; }
  [[nodiscard]] bool has_queued_collectives() const { return lanes_[0].pending.load(std::memory_order_acquire) != 0; }

  [[nodiscard]] bool last_queued_is(const Request* request) const { return collectives_.last_added() == request; }
  [[nodiscard]] uint64_t finished_collectives() const { return collectives_.finished(); }

  // A blocking collective, when none is queued. It takes no lock and allocates nothing.
  void run_now(Call& call, Path& chosen);

  // Takes those that are its own.
  void add(std::deque<Operation>& operations);
  // Advances what no other thread is advancing, and with `examine` looks into what is stuck. Returns whether anything
  // moved.
  bool poll(bool examine);
  // Sees to it that pending calls advance, now that the caller goes about other things.
  void hand_over();

  // Fails what is in flight, and waits a bounded time until all that was sent has arrived.
  void shut_down(Seconds timeout);

 private:
  struct LaneState {
    LaneState(const Health& health, Rings rings, Network* network, Log log, Lane lane)
        : channels(health.roster(), rings, network, lane), watchdog(health, Inquiry(health, network), channels, log) {}

    Channels channels;
    Watchdog watchdog;
    Queue* queue = nullptr;
    std::mutex mutex;
    std::atomic<size_t> pending = 0;
    std::optional<Stopwatch> stalled;
    unsigned stuck_polls = 0;
  };

  bool poll(LaneState& lane, bool examine);
  static bool advance(LaneState& lane, bool examine, Operations& finished);
  void trace_messages(const Operations& operations, bool failed) const;
  void work();
  void stop_worker();

  const Health& health_;
  Tracer* tracer_;  // Null without a trace.
  std::array<LaneState, kLanes> lanes_;
  CollectiveQueue collectives_;
  MessageQueue messages_;

  std::atomic<int> attendants_ = 0;
  std::mutex worker_mutex_;
  std::condition_variable worker_needed_;
  std::atomic<bool> stopping_ = false;
  std::thread worker_;
};

}  // namespace unisono::impl
