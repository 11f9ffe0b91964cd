// A suspended communicator is a fresh duplicate, which has no GPU memory until it resumes.

#include "capi/drop_ins.h"
#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

// NCCL's graphs survive a suspension. Ours have the communicator's addresses in them, so that must stay.
void give_memory_back(Comm& comm) {
  const Native old = comm.native();
  comm.is_in_graphs = old->all_reduce(int{comm.is_in_graphs}, Op::max) != 0;
  if (comm.is_in_graphs) return;
  comm.replace(Native(old->duplicate({.name = comm.name.empty() ? "resumed" : comm.name.c_str()})));
}

}  // namespace

NCCL_FUNCTION(Result, ncclCommSuspend, Comm* comm, int flags) {
  return guarded([&] {
    constexpr int kMemory = 1;
    const std::shared_ptr<Comm> held = hold(comm);
    if ((flags & kMemory) == 0) return;
    if (held->is_suspended) refuse("the communicator is suspended already", UNISONO_UNSUPPORTED);
    std::ignore = held->active();  // Until it has resumed.
    held->is_suspended = true;
    // On a thread of its own, so that one thread can suspend several ranks in a group.
    const std::shared_future<void> done = std::async(std::launch::async, [held] { give_memory_back(*held); });
    unisono_group_depth() != 0 ? void(group().set_ups.emplace_back([done] { done.get(); })) : done.get();
  });
}

NCCL_FUNCTION(Result, ncclCommResume, Comm* comm) {
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    if (!held->is_suspended.exchange(false)) refuse("the communicator is not suspended", UNISONO_UNSUPPORTED);
    // The next call waits for it, so that one thread can resume several ranks in turn.
    held->resume_with(std::async(std::launch::async, [native = held->native(), context = held->context]() mutable {
      join_gpus(*std::exchange(native, {}), context);
    }));
  });
}

NCCL_FUNCTION(Result, ncclCommMemStats, Comm* comm, int statistic, uint64_t* value) {
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    const uint64_t total = unisono_private_device_bytes(held->native().get());
    const uint64_t persistent = held->is_in_graphs ? total : 0;
    const std::array values{total - persistent, uint64_t{held->is_suspended}, persistent, total};
    if (unsigned(statistic) >= values.size()) refuse(std::to_string(statistic) + " is not an ncclCommMemStat_t");
    required(value, "the place for the value") = values.at(statistic);
  });
}

}  // namespace unisono::dropin
