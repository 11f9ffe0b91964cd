#include "engine/backoff.h"

#include <hwy/cache_control.h>
#include <sched.h>

namespace unisono::impl {

void Backoff::relax() { hwy::Pause(); }

bool Backoff::rest() {
  if (!stalled_) stalled_.emplace();
  const Seconds stalled = stalled_->elapsed();
  const IdleHook& hook = membership_.idle;
  if (hook.function != nullptr && hook.function(hook.context) != 0) {
    interrupted_ = true;
    membership_.abort("interrupted");
  }
  if (stalled < kLongestYielding) {
    sched_yield();
    return false;
  }
  // The caller's transport moves only while it is polled, and rings no doorbell.
  if (membership_.supplied) {
    membership_.supplied->attend();
    sched_yield();
    return true;
  }
  const Doorbells& doorbells = membership_.doorbells;
  const int own = membership_.roster.local_rank;
  drowsy_ = !drowsy_;
  if (drowsy_) {
    doorbells.arm(own, Lane::collectives, Doorbells::Sleeper::caller);
    if (hears_messages_) doorbells.arm(own, Lane::messages, Doorbells::Sleeper::caller);
  } else {
    const Seconds nap = nap_after(stalled);
    doorbells.sleep(own, Lane::collectives, hears_messages_,
                    hook.function != nullptr ? std::min(nap, hook.interval) : nap);
  }
  return true;
}

}  // namespace unisono::impl
