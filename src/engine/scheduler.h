#pragma once

#include "engine/collective_queue.h"
#include "engine/message_queue.h"
#include "engine/tracer.h"

namespace unisono::impl {

// Drives the calls of one rank's communicator. Whoever waits for a call drives them all, and while nobody waits, the
// progress thread does.
//
// Requests and the progress thread reach it through handle(). While they hold that locked, they share in owning the
// whole communicator: close() returns only once they have let go.
class Scheduler final : public Task {
 public:
  static constexpr size_t kMostPending = 65536;

  // While one exists, the progress thread stands back.
  class Attendance {
   public:
    Attendance() = default;
    explicit Attendance(std::shared_ptr<Scheduler> scheduler) : scheduler_(std::move(scheduler)) {
      ++scheduler_->attendants_;
    }
    Attendance(Attendance&&) = default;
    Attendance& operator=(Attendance&& other) noexcept {
      scheduler_.swap(other.scheduler_);
      return *this;
    }
    ~Attendance();
    Scheduler* operator->() const { return scheduler_.get(); }
    [[nodiscard]] Scheduler* get() const { return scheduler_.get(); }

   private:
    std::shared_ptr<Scheduler> scheduler_;
  };

  // For a call that uses the communicator between its waits or after them. Destroying fails it, and frees nothing until
  // it has returned.
  class Stay {
   public:
    explicit Stay(Scheduler& scheduler) : stays_(scheduler.stays_) { ++stays_; }
    Stay(const Stay&) = delete;
    Stay& operator=(const Stay&) = delete;
    ~Stay() { --stays_; }

   private:
    std::atomic<int>& stays_;
  };

  Scheduler(const Membership& membership, Rings rings, Log log, Usage kernel_copy, GpuProtocol gpu_protocol,
            Launcher& launcher, Tracer* tracer);
  // The links let go of the queues' buffers before those are freed.
  ~Scheduler() override;

  [[nodiscard]] const std::weak_ptr<Scheduler>& handle() const { return handle_; }
  [[nodiscard]] const Membership& membership() const { return membership_; }
  [[nodiscard]] Launcher& launcher() const { return launcher_; }
  // Held from preparing launches until their calls are added, so that threads agree on the order of both.
  [[nodiscard]] std::mutex& launch_mutex() { return launch_mutex_; }
  Links& collective_links() { return lanes_[0].links; }
  Remainder*& remainder() { return collectives_.remainder(); }
  Counters& message_counters() { return messages_.counters(); }
  [[nodiscard]] size_t pending() const { return lanes_[0].pending + lanes_[1].pending; }
  [[nodiscard]] bool has_queued_collectives() const { return lanes_[0].pending.load(std::memory_order_acquire) != 0; }
  [[nodiscard]] bool is_closed() const { return closed_; }
  // For a call that goes on after a failure.
  [[nodiscard]] bool is_being_destroyed() const { return is_being_destroyed_; }
  [[nodiscard]] Error destroyed_in_flight() const;

  [[nodiscard]] bool last_queued_is(const Request* request) const { return collectives_.last_added() == request; }
  [[nodiscard]] uint64_t finished_collectives() const { return collectives_.finished(); }

  // A blocking collective, when none is queued. On one host it takes no lock and allocates nothing.
  void run_now(Call& call, Path& chosen, Route& taken);

  // A message on host memory. Returns whether it is done; if not, it is still to be queued. A receive spins for a
  // while.
  bool pass_directly(const Call& call);
  // The same for a group of them, whose caller holds the handle. Moves those that are done to `passed`.
  void pass_directly(std::list<Operation>& operations, std::list<Operation>& passed);

  // These take those that are their own. The last takes back receives, and returns how many.
  void add(std::list<Operation>& operations);
  void start_clocks(std::list<Operation>& operations);
  size_t withdraw(std::list<Operation>& operations);

  // Advances what no other thread is advancing, and with `examine` looks into what is stuck. Returns whether anything
  // moved.
  bool poll(bool examine);
  // Before a waiter sleeps.
  void arm_links();
  // Sees to it that pending calls advance, now that the caller goes about other things. If it `returns_at_once`, as a
  // rule, the progress thread is not woken, and finds them at its next round.
  void hand_over(bool returns_at_once);
  // For a request that is one short collective, in place of claiming and adding it. Unless it is behind another, takes
  // its first step; a caller who `returns_at_once` to wait for it does the first microseconds of that here, where it
  // costs least. Returns whether that has ended it. It has then never been in flight.
  bool finish_or_add(Operation& operation, bool returns_at_once);
  // For the monitor thread: there may be news that rang no doorbell.
  void look_again();

  // The first step of destroying. Fails the calls that stay, and returns once they have.
  void end_stays();
  // Returns once the calls that went ahead have met their peers, or failed.
  void finish_host_halves();
  // Fails what is in flight, and waits a bounded time until all that was sent has arrived.
  void drain(Seconds timeout);
  // Fails whatever other threads still wait for, and returns once none of them uses the communicator.
  void close();

  [[nodiscard]] bool needs_progress() const override { return has_work() && attendants_ == 0 && !closed_; }
  bool make_progress(bool examine) override { return poll(examine); }
  Seconds arm(Seconds stalled) override;
  bool wants_rounds() override;

 private:
  struct LaneState {
    LaneState(const Membership& membership, Rings rings, Log log, Lane which)
        : lane(which), links(membership, rings, which), watchdog(membership, links, log) {}

    Lane lane;
    Links links;
    Watchdog watchdog;
    Queue* queue = nullptr;
    std::mutex mutex;
    std::atomic<size_t> pending = 0;
    std::atomic<bool> has_chores = false;
    bool is_failing = false;
    unsigned polls = 0;
  };

  [[nodiscard]] bool has_work(const LaneState& lane) const {
    return lane.pending != 0 || lane.has_chores || (lane.lane == Lane::messages && messages_.has_pleas());
  }
  [[nodiscard]] bool has_work() const { return has_work(lanes_[0]) || has_work(lanes_[1]); }
  template <class Attempt>
  bool repeat_directly(size_t calls, const Attempt& attempt);
  bool poll(LaneState& lane, bool examine);
  static bool advance(LaneState& lane, bool examine, Operations& finished, Operations& dropped);
  void trace_messages(const Operations& operations, bool failed) const;
  Request& end(Operation& operation);
  void call_progress_thread() noexcept;
  [[nodiscard]] bool has_calls_in_flight() const { return pending() != 0 || runs_now_.load(std::memory_order_acquire); }
  void fail_calls_in_flight();
  bool has_delivered_all();

  const Membership& membership_;
  Launcher& launcher_;
  std::mutex launch_mutex_;
  Tracer* tracer_;  // Null without a trace.
  std::array<LaneState, kLanes> lanes_;
  CollectiveQueue collectives_;
  MessageQueue messages_;

  std::atomic<bool> runs_now_ = false;
  std::atomic<int> attendants_ = 0;
  std::atomic<size_t> host_halves_ = 0;
  std::atomic<int> rounds_left_ = 0;  // How often the progress thread will yet look in by itself.
  std::atomic<int> stays_ = 0;
  std::atomic<bool> is_being_destroyed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> is_released_ = false;
  std::shared_ptr<Scheduler> share_{this, [](Scheduler* self) { self->is_released_ = true; }};
  const std::weak_ptr<Scheduler> handle_ = share_;
};

}  // namespace unisono::impl
