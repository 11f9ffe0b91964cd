// A GPU call has two halves. Its launch puts work on a stream; its host half, in a lane like any call, meets the peers.
// As a rule the host half comes first, and launches. A call that goes ahead is launched by its caller at once, behind a
// gate that the host half opens later.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/call.h"
#include "base/steps.h"

namespace unisono::impl {

// Of one collective, or of all messages that a request has on one communicator.
class Launch {
 public:
  virtual ~Launch() = default;

  // For a direct one, and on the caller's thread. It waits for no other rank.
  virtual Steps enqueue() = 0;
  // One of its calls is over, whether or not it was enqueued.
  virtual void end_call() = 0;

  bool is_direct = false;
};

// How far the levels of one request have come. See launch_levels.
struct Level {
  std::atomic<size_t> unagreed = 0;
  std::atomic<size_t> unenqueued = 0;
};

// One call's part in that, for one start of its request.
struct Enqueueing {
  [[nodiscard]] bool has_turn() const { return !levels || level == 0 || (*levels)[level - 1].unenqueued == 0; }
  // Until its turn has come. A call whose peers wait in it gives up on one before it that they have not made.
  Steps wait_for_turn();
  void note_agreement() {
    if (levels && !is_agreed.exchange(true)) --(*levels)[level].unagreed;
  }
  void end_turn() {
    note_agreement();
    if (levels && !is_enqueued.exchange(true)) --(*levels)[level].unenqueued;
  }
  void end() {
    end_turn();
    if (const std::shared_ptr<Launch> own = std::move(launch)) own->end_call();
  }

  std::shared_ptr<std::vector<Level>> levels;  // None if there is only one.
  size_t level = 0;
  bool is_single = false;  // It is a nonblocking call outside any group.
  std::shared_ptr<Launch> launch;
  size_t index = 0;   // Among the launch's calls.
  uint16_t note = 1;  // What a message tells its peer when they are matched. Never zero.
  std::atomic<bool> is_agreed = false;
  std::atomic<bool> is_enqueued = false;
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  // For the calls of one level. It gives a launch to those that may go ahead.
  virtual void prepare(std::span<Call* const> calls, bool may_be_direct) = 0;
  // The program has been told of the communicator's failure.
  virtual void acknowledge_failure() const = 0;
};

}  // namespace unisono::impl
