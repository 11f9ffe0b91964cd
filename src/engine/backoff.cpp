#include "engine/backoff.h"

#include <hwy/cache_control.h>
#include <sched.h>

namespace unisono::impl {
namespace {

// Long enough to cover a neighbour's page faults and interrupts, after which a wake-up's cost no longer shows.
constexpr Seconds kYielding = 1ms;

}  // namespace

void Backoff::relax() { hwy::Pause(); }

bool Backoff::rest() {
  if (!stalled_) stalled_.emplace();
  const Seconds stalled = stalled_->elapsed();
  if (hook_.function != nullptr && hook_.function(hook_.context) != 0) health_.abort("interrupted");
  if (stalled < kYielding) {
    sched_yield();
    return false;
  }
  drowsy_ = !drowsy_;
  if (drowsy_) {
    health_.doorbells().prepare_to_sleep(health_.own_seat());
  } else {
    // Naps in proportion to the wait bound the cost of news that rings no bell, such as a GPU's.
    health_.doorbells().sleep(health_.own_seat(),
                              std::min<Seconds>(stalled / 16, hook_.function != nullptr ? 250us : 20ms));
  }
  return true;
}

}  // namespace unisono::impl
