#include <algorithm>
#include <climits>
#include <thread>

#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

using Make = std::function<Communicator(const CommunicatorOptions& options)>;

// Fields beyond the caller's size keep their defaults.
Config read_config(const Config* given, bool blocking) {
  constexpr unsigned kConfigMagic = 0xcafebeef;
  Config config{.blocking = INT_MIN};
  if (given != nullptr && given->magic != kConfigMagic)
    refuse("the ncclConfig_t was not made with NCCL_CONFIG_INITIALIZER");
  if (given != nullptr) std::memcpy(&config, given, std::min(given->size, sizeof config));
  if (config.blocking == INT_MIN) config.blocking = int{blocking};
  return config;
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
  std::packaged_task task([make, name = std::string(config.name != nullptr ? config.name : "")] {
    return make({.name = name.empty() ? nullptr : name.c_str()});
  });
  comm->made = task.get_future();
  comm->blocking = config.blocking != 0;
  std::thread(std::move(task)).detach();
  const auto publish = [=] {
    if (comm->blocking && comm->native() == nullptr) return;
    *result = (comm->self = comm).get();
  };
  if (comm->blocking && unisono_group_depth() != 0) {
    group.set_ups.emplace_back(publish);
    return Result::success;
  }
  publish();
  return comm->blocking || unisono_group_depth() != 0 ? Result::success : Result::in_progress;
}

Result join(Comm** result, int size, const Id& id, int rank, const Config* config) {
  return guarded([&] {
    return start(result, place_on(cuda::current_context()), read_config(config, true),
                 [=](const CommunicatorOptions& options) { return Communicator(id, rank, size, options); });
  });
}

// The future's communicator is const only because the future is shared.
Communicator& communicator_of(const Comm& comm) { return const_cast<Communicator&>(comm.made.get()); }

}  // namespace

NCCL_FUNCTION(Result, ncclGetUniqueId, Id* id) {
  return guarded([&] {
    const char* const interface = secure_getenv("NCCL_SOCKET_IFNAME");
    const std::string_view name = interface != nullptr ? interface : "";
    required(id, "the id") = create_id(name == "lo" || name == "=lo" ? Reach::this_host : Reach::any_host);
  });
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
    for (Communicator& communicator : Communicator::create_all(size)) {
      const int rank = communicator.rank();
      std::promise<Communicator> ready;
      ready.set_value(std::move(communicator));
      made.push_back(place_on(cuda::primary_context(devices != nullptr ? devices[rank] : rank)));
      made.back()->made = ready.get_future();
    }
    std::ranges::transform(made, comms, [](const auto& comm) { return (comm->self = comm).get(); });
  });
}

NCCL_FUNCTION(Result, ncclCommSplit, Comm* comm, int color, int key, Comm** part, const Config* config) {
  return guarded([&] {
    const std::shared_ptr<Comm> parent = hold(comm);
    // The caller may use the parent again as soon as that says it is ready, so a split always blocks.
    Config chosen = read_config(config, true);
    chosen.blocking = 1;
    return start(part, place_on(parent->context), chosen, [=](const CommunicatorOptions& options) {
      return communicator_of(*parent).split(color, key, options);
    });
  });
}

NCCL_FUNCTION(Result, ncclCommShrink, Comm* comm, const int* excluded, int excluded_count, Comm** result,
              const Config* config, int flags) {
  return guarded([&] {
    const std::shared_ptr<Comm> parent = hold(comm);
    if (excluded_count < 1) refuse("the list of ranks to exclude is empty");
    const std::span gone(&required(excluded, "the list of ranks to exclude"), excluded_count);
    std::vector<int> kept;
    for (int rank = 0; rank < unisono_comm_size(parent->native()); ++rank) {
      if (std::ranges::count(gone, rank) == 0) kept.push_back(rank);
    }
    if (std::ranges::count(gone, unisono_comm_rank(parent->native())) != 0)
      refuse("an excluded rank must not call ncclCommShrink");
    const bool ends_parent = flags != 0 || unisono_comm_check(parent->native()) != UNISONO_OK;
    Config chosen = read_config(config, true);
    chosen.blocking = 1;
    return start(result, place_on(parent->context), chosen, [=](const CommunicatorOptions& options) {
      if (!ends_parent) return communicator_of(*parent).subset(kept, options);
      constexpr Seconds kPatienceWithTheExcluded{10};
      Communicator survivors = communicator_of(*parent).shrink(kPatienceWithTheExcluded, options).communicator;
      if (survivors.size() != std::ssize(kept))
        refuse("a rank that was not excluded is missing too", UNISONO_RANK_LOST);
      return survivors;
    });
  });
}

NCCL_FUNCTION(Result, ncclCommFinalize, Comm* comm) {
  return guarded([&] { check(unisono_comm_check(hold(comm)->native())); });
}

NCCL_FUNCTION(Result, ncclCommRevoke, Comm* comm, int /*flags*/) {
  return guarded([&] { check(unisono_comm_abort(hold(comm)->native(), "ncclCommRevoke")); });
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
    if (held->is_ready()) guarded([&] { unisono_comm_abort(held->native(), "ncclCommAbort"); });
  });
}

NCCL_FUNCTION(Result, ncclCommGetAsyncError, Comm* comm, Result* state) {
  FORWARD_IF_FOREIGN(comm, ncclCommGetAsyncError, comm, state)
  return guarded([&] {
    const std::shared_ptr<Comm> held = hold(comm);
    required(state, "the place for the state") =
        held->is_ready() ? guarded([&] { check(unisono_comm_check(held->native())); }) : Result::in_progress;
  });
}

NCCL_FUNCTION(Result, ncclCommCount, Comm* comm, int* count) {
  return guarded([&] { required(count, "count") = unisono_comm_size(hold(comm)->native()); });
}

NCCL_FUNCTION(Result, ncclCommUserRank, Comm* comm, int* rank) {
  return guarded([&] { required(rank, "rank") = unisono_comm_rank(hold(comm)->native()); });
}

NCCL_FUNCTION(Result, ncclCommCuDevice, Comm* comm, int* device) {
  return guarded([&] { required(device, "device") = hold(comm)->device; });
}

}  // namespace unisono::dropin
