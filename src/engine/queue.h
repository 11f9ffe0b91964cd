#pragma once

#include <memory>

#include "engine/path.h"
#include "engine/watchdog.h"

namespace unisono::impl {

class Request;
class Scheduler;

// A call that outlives the function that made it, with copies of what it points to.
struct Operation {
  Call call;
  Path* path = nullptr;  // None for a message.
  std::weak_ptr<Scheduler> scheduler;
  Request* request = nullptr;
  std::vector<size_t> arrays;
  CustomOp custom;
  Seconds began{};  // For the trace.
};

using Operations = std::vector<Operation*>;

// The calls in flight on one lane. One thread at a time uses it.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void add(Operation& operation) = 0;
  // Moves what is complete to `finished`. Returns whether anything moved.
  virtual bool advance(Operations& finished) = 0;
  virtual std::optional<Error> examine(Watchdog& watchdog, Seconds stalled) = 0;
  // The call to blame for an exception from the two above.
  [[nodiscard]] virtual const Call& current_call() const = 0;
  // After a failure: moves all to `dropped`, once nothing touches their buffers.
  virtual void abandon(Operations& dropped) = 0;
};

}  // namespace unisono::impl
