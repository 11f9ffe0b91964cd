#include "capi/blocking.h"
#include "reshard/resharding.h"

using namespace unisono::impl;

namespace {

constexpr const char* kReshardCalls = "resharding calls";

std::span<const unisono_shard> list_of(const unisono_shard* shards, size_t count) {
  if (shards == nullptr && count != 0) fail(UNISONO_INVALID_ARGUMENT, "the list of {} shards is null", count);
  return {shards, count};
}

}  // namespace

unisono_status unisono_reshard_create(unisono_comm* comm, const unisono_shard* have, size_t have_count,
                                      const unisono_shard* want, size_t want_count, const unisono_options* options,
                                      unisono_reshard** plan) {
  return guarded(__func__, [&] {
    required(plan, "the place for the plan") = nullptr;
    Communicator& communicator = communicator_of(comm);
    const Scheduler::Stay stay = communicator.stay();
    const BlockingOptions own = read_blocking_options(options, kReshardCalls, communicator.settings().timeout);
    *plan = reinterpret_cast<unisono_reshard*>(
        new Resharding(communicator, list_of(have, have_count), list_of(want, want_count), own));
  });
}

unisono_status unisono_reshard_run(unisono_reshard* plan, int changes_only, const unisono_options* options) {
  return guarded(__func__, [&] {
    required(reinterpret_cast<Resharding*>(plan), "the plan")
        .run(changes_only != 0, read_blocking_options(options, kReshardCalls));
  });
}

uint64_t unisono_reshard_sent_bytes(const unisono_reshard* plan) {
  return plan != nullptr ? reinterpret_cast<const Resharding*>(plan)->sent_bytes() : 0;
}

unisono_status unisono_reshard_destroy(unisono_reshard* plan) {
  delete reinterpret_cast<Resharding*>(plan);
  return UNISONO_OK;
}
