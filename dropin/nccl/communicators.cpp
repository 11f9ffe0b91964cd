#include <algorithm>
#include <climits>
#include <thread>

#include "capi/drop_ins.h"
#include "nccl/comm.h"
#include "nccl/variables.h"

namespace unisono::dropin {
namespace {

using Make = std::function<Communicator(const CommunicatorOptions& options)>;

Config read_config(const Config* given) {
  Config config = read_versioned(given, Config{.blocking = INT_MIN}, "NCCL_CONFIG_INITIALIZER");
  config.blocking = int{blocking_by_variable().value_or(config.blocking != 0)};
  return config;
}

// The caller may use the parent again as soon as that says it is ready, so making its offspring always blocks.
Config read_config_of_offspring(const Config* given) {
  Config config = read_config(given);
  config.blocking = 1;
  return config;
}

Comm* publish(const std::shared_ptr<Comm>& comm) {
  leave_at_exit(comm);
  return (comm->self = comm).get();
}

std::shared_ptr<Comm> place_on(void* context) {
  auto comm = std::make_shared<Comm>();
  comm->context = context;
  const cuda::Scope scope(context);
  cuda::call("cuCtxGetDevice", &comm->device);
  return comm;
}

// Set-up runs on a thread of its own, so that one thread can make several ranks in a group, or not wait at all.
Result start(Comm** result, const std::shared_ptr<Comm>& comm, const Config& config, const Make& make) {
  required(result, "the place for the communicator") = nullptr;
  comm->name = config.name != nullptr ? config.name : "";
  // The task lives as long as its result. It must not keep the parent, whose destruction the other ranks expect.
  std::packaged_task task([pending = make, name = comm->name, context = comm->context]() mutable {
    Communicator made = std::exchange(pending, nullptr)({.name = name.empty() ? nullptr : name.c_str()});
    if (made.get() != nullptr) join_gpus(made, context);
    return made;
  });
  comm->replace(Native(task.get_future()));
  comm->blocking = config.blocking != 0;
  const std::shared_ptr<std::thread> thread(new std::thread(std::move(task)), [](std::thread* unneeded) {
    if (unneeded->joinable()) unneeded->detach();
    delete unneeded;
  });
  const auto finish = [=] {
    // Until it ends, the thread has a share in the communicator too.
    if (comm->blocking) thread->join();
    if (!comm->blocking || comm->native().get() != nullptr) *result = publish(comm);
  };
  if (comm->blocking && unisono_group_depth() != 0) {
    group().set_ups.emplace_back(finish);
    return Result::success;
  }
  finish();
  return comm->blocking || unisono_group_depth() != 0 ? Result::success : Result::in_progress;
}

Result join(Comm** result, int size, const Id& id, int rank, const Config* config) {
  return guarded([&] {
    return start(result, place_on(cuda::current_context()), read_config(config),
                 [=](const CommunicatorOptions& options) { return meet(id, rank, size, options); });
  });
}

// Any of the members may have the id.
Id share_id(const Native& members, const std::optional<Id>& own) {
  const Id mine = own.value_or(Id{});
  std::vector<unsigned char> all(members->size() * sizeof mine);
  members->all_gather(mine.bytes, all, {.memory = Memory::host});
  const auto used = std::ranges::find_if(all, [](unsigned char byte) { return byte != 0; });
  if (used == all.end()) refuse("none of the members gave ncclCommGrow an id");
  Id id;
  std::memcpy(&id, &all[(used - all.begin()) / sizeof id * sizeof id], sizeof id);
  return id;
}

}  // namespace

void join_gpus(Communicator& communicator, void* context) {
  if (communicator.size() > 1 && communicator.all_reduce(int{context != nullptr}, Op::min) != 0)
    check(unisono_private_join_gpus(communicator.get(), context));
}

NCCL_FUNCTION(Result, ncclGetUniqueId, Id* id) {
  return guarded([&] { required(id, "the id") = id_by_variables(); });
}

NCCL_FUNCTION(Result, ncclCommInitRank, Comm** comm, int size, Id id, int rank) {
  return join(comm, size, id, rank, nullptr);
}

NCCL_FUNCTION(Result, ncclCommInitRankConfig, Comm** comm, int size, Id id, int rank, const Config* config) {
  return join(comm, size, id, rank, config);
}

NCCL_FUNCTION(Result, ncclCommInitRankScalable, Comm** comm, int size, int rank, int id_count, const Id* ids,
              const Config* config) {
  if (id_count < 1 || ids == nullptr) return guarded([] { refuse("there must be at least one id"); });
  return join(comm, size, *ids, rank, config);
}

NCCL_FUNCTION(Result, ncclCommInitAll, Comm** comms, int size, const int* devices) {
  return guarded([&] {
    required(comms, "the place for the communicators");
    std::vector<std::shared_ptr<Comm>> made;
    for (Communicator& communicator : meet_in_process(size)) {
      const int rank = communicator.rank();
      made.push_back(place_on(cuda::primary_context(devices != nullptr ? devices[rank] : rank)));
      made.back()->replace(Native(std::move(communicator)));
    }
    std::vector<std::future<void>> joins;
    joins.reserve(made.size());
    for (const std::shared_ptr<Comm>& comm : made)
      joins.push_back(std::async(std::launch::async, [comm] { join_gpus(*comm->native(), comm->context); }));
    std::ranges::for_each(joins, &std::future<void>::get);
    std::ranges::transform(made, comms, publish);
  });
}

NCCL_FUNCTION(Result, ncclCommSplit, Comm* comm, int color, int key, Comm** part, const Config* config) {
  return guarded([&] {
    const Native parent = hold(comm)->active();
    return start(part, place_on(comm->context), read_config_of_offspring(config),
                 [=](const CommunicatorOptions& options) { return parent->split(color, key, options); });
  });
}

NCCL_FUNCTION(Result, ncclCommShrink, Comm* comm, const int* excluded, int excluded_count, Comm** result,
              const Config* config, int flags) {
  return guarded([&] {
    const Native parent = hold(comm)->native();
    if (excluded_count < 1) refuse("the list of ranks to exclude is empty");
    const std::span gone(&required(excluded, "the list of ranks to exclude"), excluded_count);
    std::vector<int> kept;
    for (int rank = 0; rank < parent->size(); ++rank) {
      if (std::ranges::count(gone, rank) == 0) kept.push_back(rank);
    }
    if (std::ranges::count(gone, parent->rank()) != 0) refuse("an excluded rank must not call ncclCommShrink");
    const bool ends_parent = flags != 0 || unisono_comm_check(parent.get()) != UNISONO_OK;
    const auto make = [=](const CommunicatorOptions& options) {
      if (!ends_parent) return parent->subset(kept, options);
      constexpr Seconds kPatienceWithTheExcluded{10};
      Communicator survivors = parent->shrink(kPatienceWithTheExcluded, options).communicator;
      if (survivors.size() != std::ssize(kept))
        refuse("a rank that was not excluded is missing too", UNISONO_RANK_LOST);
      return survivors;
    };
    return start(result, place_on(comm->context), read_config_of_offspring(config), make);
  });
}

NCCL_FUNCTION(Result, ncclCommGetUniqueId, Comm* comm, Id* id) {
  return guarded([&] {
    hold(comm);
    required(id, "the id") = fresh_id();
  });
}

// NCCL's newcomers know their ranks and the new size, and the parent lives on. So all simply meet anew.
NCCL_FUNCTION(Result, ncclCommGrow, Comm* comm, int size, const Id* id, int rank, Comm** grown, const Config* config) {
  return guarded([&] {
    if (comm == nullptr) return join(grown, size, required(id, "a new rank's id"), rank, config);
    const Native parent = hold(comm)->active();
    if (size <= parent->size())
      refuse("ncclCommGrow needs more ranks than the " + std::to_string(parent->size()) + " that there are");
    const std::optional<Id> own = id != nullptr ? std::optional(*id) : std::nullopt;
    return start(
        grown, place_on(comm->context), read_config_of_offspring(config),
        [=](const CommunicatorOptions& options) { return meet(share_id(parent, own), parent->rank(), size, options); });
  });
}

NCCL_FUNCTION(Result, ncclCommFinalize, Comm* comm) {
  return guarded([&] { check(unisono_comm_check(hold(comm)->native().get())); });
}

NCCL_FUNCTION(Result, ncclCommRevoke, Comm* comm, int /*flags*/) {
  return guarded([&] { check(unisono_comm_abort(hold(comm)->native().get(), "ncclCommRevoke")); });
}

NCCL_FUNCTION(Result, ncclCommDestroy, Comm* comm) {
  return guarded([&] {
    if (comm != nullptr) hold(comm)->self.reset();
  });
}

// A set-up that is still under way goes on until its timeout, and then cleans up after itself.
NCCL_FUNCTION(Result, ncclCommAbort, Comm* comm) {
  return guarded([&] {
    if (comm == nullptr) return;
    const std::shared_ptr<Comm> held = hold(comm);
    held->self.reset();
    if (held->native().is_ready()) guarded([&] { unisono_comm_abort(held->native().get(), "ncclCommAbort"); });
  });
}

NCCL_FUNCTION(Result, ncclCommGetAsyncError, Comm* comm, Result* state) {
  FORWARD_IF_FOREIGN(comm, ncclCommGetAsyncError, comm, state)
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    required(state, "the place for the state") =
        held->native().is_ready() ? guarded([&] { check(unisono_private_watch(held->native().get())); })
                                  : Result::in_progress;
  });
}

NCCL_FUNCTION(Result, ncclCommCount, Comm* comm, int* count) {
  return guarded([&] { required(count, "count") = unisono_comm_size(hold(comm)->native().get()); });
}

NCCL_FUNCTION(Result, ncclCommUserRank, Comm* comm, int* rank) {
  return guarded([&] { required(rank, "rank") = unisono_comm_rank(hold(comm)->native().get()); });
}

NCCL_FUNCTION(Result, ncclCommCuDevice, Comm* comm, int* device) {
  return guarded([&] { required(device, "device") = hold(comm)->device; });
}

NCCL_FUNCTION(Result, ncclCommQueryProperties, Comm* comm, Properties* result) {
  return guarded([&] {
    const Native native = hold(comm)->native();
    Properties found = read_versioned(&required(result, "the properties"), {}, "NCCL_COMM_PROPERTIES_INITIALIZER");
    found = {found.size, found.magic, found.version, native->rank(), native->size(), comm->device, -1};
    std::memset(result, 0, found.size);
    std::memcpy(result, &found, std::min(found.size, sizeof found));
  });
}

}  // namespace unisono::dropin
