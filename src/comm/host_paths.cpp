#include "comm/host_paths.h"

#include "comm/arguments.h"

namespace unisono::impl {

Steps HostPaths::run_within(const Call& whole, Arguments arguments) {
  const Roster& roster = wiring_.membership.roster;
  Call call(arguments);
  if (!is_builtin(call.op)) call.custom = whole.custom;
  admit(call, roster.rank, roster.size());
  call.become_step_of(whole);
  Route taken = route(call.signature, wiring_.topology, wiring_.policy);
  co_await run(call, taken);
}

Steps HostPaths::run(const Call& call, Route& taken) {
  Path& path = path_for(taken);
  Path* const outer = std::exchange(busy_, &path);
  path.start(call, taken);
  for (Progress progress = path.advance(); progress != Progress::done; progress = path.advance()) co_yield progress;
  // The next step of the same call does not pass the queue, and would refill an outbox that a slower rank still reads.
  for (Remainder*& remainder = wiring_.remainder; remainder != nullptr; remainder = nullptr) {
    while (!remainder->finish()) co_yield Progress::stuck;
  }
  busy_ = outer;
}

}  // namespace unisono::impl
