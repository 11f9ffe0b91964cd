#pragma once

#include <list>
#include <map>
#include <memory>

#include "engine/launch.h"
#include "engine/path.h"
#include "engine/watchdog.h"

namespace unisono::impl {

class Request;
class Scheduler;

// What a receive leaves open until it is matched, and where it reports that. See unisono_receive_from.
struct Receipt {
  int peer = 0;  // These two are as the caller gave them. Those of the call become the message's.
  size_t room = 0;
  int* source = nullptr;
  size_t* received = nullptr;
};

// A call that outlives the function that made it, with copies of what it points to.
struct Operation {
  // What the queue of messages keeps about it, under its lane's lock.
  struct MessageState {
    bool is_in_flight = false;
    bool is_matched = false;
    uint64_t ticket = 0;  // Its place among the sends to its peer, or among all receives.
    size_t moved = 0;     // Bytes.
    std::list<Operation*>::iterator place;
  };

  explicit Operation(const Call& own, Path* own_path = nullptr, const Route& taken = {},
                     std::weak_ptr<Scheduler> handle = {}, const Scheduler* by = nullptr, Request* part_of = nullptr)
      : call(own), path(own_path), route(taken), scheduler(std::move(handle)), owner(by), request(part_of) {}

  Call call;
  Path* path = nullptr;  // None for a message.
  Route route;
  std::weak_ptr<Scheduler> scheduler;
  const Scheduler* owner = nullptr;  // The same, only to be compared.
  Request* request = nullptr;        // None for a message that is a step of another.
  std::vector<size_t> arrays;
  CustomOp custom;
  Seconds began{};  // For the trace.
  MessageState message;
  std::optional<Receipt> receipt;
  std::unique_ptr<Enqueueing> enqueueing;
  // Of a call whose work the caller enqueues itself: what goes to the lane in its place, and whether this is that.
  Operation* host_half = nullptr;
  bool is_host_half = false;
  Operation* next = nullptr;  // In the one list that it is in.
};

// First in, first out, with no allocation.
class Operations {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] Operation& front() const { return *first_; }

  void push_back(Operation& operation) {
    operation.next = nullptr;
    (size_++ == 0 ? first_ : last_->next) = &operation;
    last_ = &operation;
  }
  Operation& pop_front() {
    --size_;
    return *std::exchange(first_, first_->next);
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Operation* operation = first_; operation != nullptr; operation = operation->next) visit(*operation);
  }

 private:
  Operation* first_ = nullptr;
  Operation* last_ = nullptr;
  size_t size_ = 0;
};

// Counts for `request` as progress, and so restarts the clocks of all its messages.
void note_progress(Request& request);
uint64_t progress_of(const Request& request);

// The calls in flight on one lane. One thread at a time uses it.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void add(Operation& operation) = 0;
  // Moves what is complete to `finished`. Returns whether anything moved.
  virtual bool advance(Operations& finished) = 0;
  // Throws if some call can never finish, or is out of time. To be sure of that it may advance once more.
  virtual void examine(Watchdog& watchdog, Operations& finished) = 0;
  // How long it may go without either of these, while no doorbell rings.
  [[nodiscard]] virtual Seconds longest_nap(Seconds stalled) const = 0;
  // Whether it has work although no call is in flight.
  [[nodiscard]] virtual bool has_chores() const = 0;
  // The call to blame for an exception.
  [[nodiscard]] virtual const Call& current_call() const = 0;
  // After a failure, once the links are cancelled: moves all to `dropped`, or else returns false because something may
  // still touch their buffers.
  virtual bool abandon(Operations& dropped) = 0;
};

}  // namespace unisono::impl
