#pragma once

#include <functional>

#include "comm/communicator.h"

namespace unisono::impl {

struct BlockingOptions {
  Seconds timeout{};  // Zero is the default.
  void* stream = nullptr;
};

// A user's call whose steps are collectives and messages on host memory. They fail under its name.
class CompositeCall {
 public:
  CompositeCall(Communicator& communicator, Collective name, Seconds timeout);

  // What the watchdog needs in order to speak of a wait for other ranks.
  [[nodiscard]] Call as_wait() const;

  void run(const Arguments& collective) const;
  // What `describe` returns on each rank. If it throws on any, all throw the lowest rank's error, and the communicator
  // stays usable.
  std::vector<std::string> all_gather(const std::function<std::string()>& describe) const;

  // For what no message brings, such as the end of a stream's work. A failure or the timeout ends the communicator.
  void wait_for(const char* what, const std::function<bool()>& is_there) const;
  // Ends the communicator with the exception being handled, since the other ranks depend on this one.
  void give_up() const;

  void add_send(Request& request, int peer, int tag, std::span<const std::byte> data) const;
  void add_receive(Request& request, int peer, int tag, std::span<std::byte> room) const;

 private:
  [[nodiscard]] Call step(const Arguments& arguments) const;

  Communicator& communicator_;
  const Call& whole_;
  Seconds timeout_;
};

// Advances the communicator's calls on this thread until `advance(stalled)` says that it is done. It gets a time only
// when the wait is long enough to be worth looking into.
template <class Advance>
void drive_until_done(const Scheduler::Attendance& scheduler, const Advance& advance) {
  Backoff backoff(scheduler->membership());
  for (bool examine = false;;) {
    const bool polled = scheduler->poll(examine);
    const Progress progress = advance(examine ? std::optional(backoff.stalled()) : std::nullopt);
    if (progress == Progress::done) return;
    const bool moved = polled || progress == Progress::moved;
    if (moved) backoff.reset();
    examine = !moved && backoff.pause();
    if (backoff.is_drowsy()) scheduler->arm_links();
  }
}

}  // namespace unisono::impl
