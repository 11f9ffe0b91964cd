#pragma once

#include <functional>

#include "base/few.h"
#include "engine/scheduler.h"

namespace unisono::impl {

// Calls that start together and complete as one, on any number of communicators. It keeps itself alive while in flight.
class Request : public std::enable_shared_from_this<Request> {
 public:
  using Callback = std::function<void(const std::optional<Error>& error)>;
  using OnStall = std::function<void(Seconds stalled)>;

  void add(Scheduler& scheduler, const Call& call, Path* path, const Route& route);
  // For the receive that was added last.
  void set_receipt(const Receipt& receipt) { operations_.back().receipt = receipt; }
  [[nodiscard]] size_t size() const { return operations_.size(); }
  void truncate(size_t size) { operations_.erase(std::next(operations_.begin(), ptrdiff_t(size)), operations_.end()); }
  [[nodiscard]] bool follows_thread() const;
  // Work that involves no other rank. Each start does it at once.
  void set_local_work(std::function<void()> work) { local_work_ = std::move(work); }
  void set_callback(Callback callback) { callback_ = std::move(callback); }
  // For one nonblocking call outside any group.
  void set_single() { is_single_ = true; }
  // For one that nobody is going to wait for. It is handed over at once, and its messages can time out from the start.
  void count_as_awaited();

  // Before a group's only start: gets short messages within a host done without the queues, and drops them. Returns
  // whether that was all. It is then as good as new.
  bool pass_directly();

  // Both throw, with nothing begun, if it cannot start. The first returns whether it was a short collective that has
  // succeeded on the spot. `on_stall` runs now and then while nothing moves.
  bool start();
  void start_and_wait(const OnStall& on_stall = {});

  // After its only start, if that has ended it: makes it as good as new.
  void clear();

  // Once it is complete, both throw its failure.
  bool test();
  void wait();
  // Unlike those, it does nothing to get there.
  [[nodiscard]] bool is_complete() const { return complete(); }

  // Fails its receives that no message has reached, and leaves their communicators as they are.
  void cancel();

  // As wait(), but keeps a failure to itself.
  void finish();

  // A forked child has a copy, but nothing that would complete it.
  [[nodiscard]] bool is_inherited() const { return creator_ != process_identity(); }
  void throw_if_inherited_in_flight() const;

  // For schedulers.
  void claim();
  void complete_one();
  void fail_one(const Error& error);

 private:
  friend void note_progress(Request& request);
  friend uint64_t progress_of(const Request& request);

  using Schedulers = Few<std::shared_ptr<Scheduler>>;
  using Attended = Few<Scheduler::Attendance>;
  struct DirectLaunch;

  [[nodiscard]] Schedulers schedulers() const;
  static Attended attend(Schedulers all);
  void check_startable(const Schedulers& all) const;
  [[nodiscard]] bool is_one_plain_collective() const;
  [[nodiscard]] bool orders_gpu_calls() const { return has_call_ahead_ || gpu_calls_ > 1; }
  // In place of adding the calls to their schedulers. These three are in request_launches.cpp.
  void submit_in_order(const Schedulers& all);
  void assign_turns();
  bool prepare_launches(Scheduler& scheduler, bool may_be_direct, std::vector<DirectLaunch>& direct);
  void count_end();
  void drive(Attended attended, const OnStall& on_stall);
  void drive_while_all_are_open(const Attended& attended, const OnStall& on_stall);
  [[nodiscard]] bool complete() const { return unfinished_rounds_ == 0; }
  void throw_if_failed();

  std::list<Operation> operations_;
  std::list<Operation> passed_;    // Their memory serves the next calls.
  size_t bytes_ = 0;               // Of all calls that were ever added.
  const void* concern_ = nullptr;  // Their one scheduler, or else this request. Only to be compared.
  size_t gpu_calls_ = 0;
  bool has_call_ahead_ = false;
  bool is_single_ = false;
  std::function<void()> local_work_;
  Callback callback_;
  bool has_no_waiter_ = false;
  uint64_t creator_ = process_identity();

  std::atomic<size_t> remaining_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::mutex error_mutex_;
  std::optional<Error> error_;
  std::shared_ptr<Request> self_;
  // A round lasts until its callback returns, and that may start the next.
  std::atomic<int> unfinished_rounds_ = 0;
  std::atomic<bool> is_unawaited_ = false;
  std::atomic<bool> has_clocks_ = false;
  std::atomic<uint64_t> progress_ = 0;
};

// Whether this thread is inside a request's callback, where it must not wait.
bool in_callback();

}  // namespace unisono::impl
