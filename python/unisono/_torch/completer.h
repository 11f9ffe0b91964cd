#pragma once

#include <deque>
#include <set>

#include "work.h"

namespace unisono::pytorch {

// Keeps messages alive while they are in flight, and then completes their futures. That cannot happen on Unisono's own
// thread, since a future's callbacks may wait for further calls, and releasing a tensor may need the GIL.
class Completer : public std::enable_shared_from_this<Completer> {
 public:
  void start(const c10::intrusive_ptr<Work>& work, const Communicator& comm, const unisono_options& options) {
    auto ticket = std::make_unique<Ticket>(Ticket{shared_from_this(), work});
    work->submit(comm, options, {.callback = arrive, .context = ticket.get()});
    {
      const std::scoped_lock lock(mutex_);
      in_flight_.insert(work);
    }
    arrive(UNISONO_OK, ticket.release());
  }

  [[nodiscard]] bool is_idle() {
    return std::ranges::all_of(in_flight(), [](const auto& work) { return work->is_done(); });
  }

  void withdraw_receives() {
    for (const c10::intrusive_ptr<Work>& work : in_flight()) work->withdraw_receives();
  }

  // Returns once no message is in flight and no callback runs, or at the limit.
  void drain(Milliseconds limit = std::chrono::years(1)) {
    for (const c10::intrusive_ptr<Work>& work : in_flight()) work->count_as_awaited();
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&] { return unfinished_ == 0 || is_this_thread; });
  }

 private:
  // It is due after two arrivals: when the call has returned its request, and when that is complete.
  struct Ticket {
    std::shared_ptr<Completer> completer;
    c10::intrusive_ptr<Work> work;
    int arrivals = 0;
  };

  static inline thread_local bool is_this_thread = false;

  // A unisono_callback. The second arrival takes the ticket over.
  static void arrive(unisono_status /*status*/, void* context) {
    auto* const ticket = static_cast<Ticket*>(context);
    const std::shared_ptr<Completer> self = ticket->completer;
    const std::scoped_lock lock(self->mutex_);
    if (++ticket->arrivals == 1) {
      ++self->unfinished_;
      return;
    }
    self->due_.emplace_back(ticket);
    if (!std::exchange(self->running_, true)) std::thread([self] { self->run(); }).detach();
    self->changed_.notify_all();
  }

  std::set<c10::intrusive_ptr<Work>> in_flight() {
    const std::scoped_lock lock(mutex_);
    return in_flight_;
  }

  // The thread ends when it has been idle for a while, so nobody has to stop it.
  void run() {
    is_this_thread = true;
    std::unique_lock lock(mutex_);
    while (changed_.wait_for(lock, std::chrono::seconds(5), [&] { return !due_.empty(); })) {
      std::unique_ptr<Ticket> ticket = std::move(due_.front());
      due_.pop_front();
      in_flight_.erase(ticket->work);
      lock.unlock();
      ticket->work->settle();
      ticket->work->fulfil();
      ticket.reset();
      lock.lock();
      --unfinished_;
      changed_.notify_all();
    }
    running_ = false;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::unique_ptr<Ticket>> due_;
  std::set<c10::intrusive_ptr<Work>> in_flight_;
  size_t unfinished_ = 0;
  bool running_ = false;
};

}  // namespace unisono::pytorch
