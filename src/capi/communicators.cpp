#include "capi/boundary.h"
#include "control/launch.h"

using namespace unisono::impl;

namespace {

std::unique_ptr<Exchange> meet(const unisono_comm_options& options, const Environment& environment,
                               const Settings& settings) {
  try {
    if (options.id != nullptr) return meet_by_id(*options.id, options.rank, options.rank_count, settings);
    if (options.rank != 0 || options.rank_count != 0) fail(UNISONO_INVALID_ARGUMENT, "rank and rank_count need an id");
    return meet_by_environment(environment, settings);
  } catch (const Error&) {
    if (settings.error) throw Error(*settings.error);  // The likely cause.
    throw;
  }
}

}  // namespace

unisono_status unisono_id_create(unisono_reach reach, unisono_id* id) {
  return guarded(__func__, [&] { required(id, "id") = create_id(reach); });
}

unisono_status unisono_comm_create(const unisono_comm_options* options, unisono_comm** comm) {
  return guarded(__func__, [&] {
    required(comm, "comm") = nullptr;
    const unisono_comm_options chosen = read_options(options);
    const Environment environment = process_environment();
    Settings settings = read_settings(environment);
    settings.timeout = read_timeout(chosen.timeout, settings.timeout);
    const std::unique_ptr<Exchange> exchange = meet(chosen, environment, settings);
    auto communicator = Communicator::create(*exchange, settings, chosen.name != nullptr ? chosen.name : "world");
    *comm = reinterpret_cast<unisono_comm*>(communicator.release());
  });
}

unisono_status unisono_comm_destroy(unisono_comm* comm) {
  return guarded(__func__, [&] {
    if (comm != nullptr) Communicator::destroy(std::unique_ptr<Communicator>(&communicator_of(comm)));
  });
}

int unisono_comm_rank(const unisono_comm* comm) { return comm != nullptr ? communicator_of(comm).rank() : -1; }

int unisono_comm_size(const unisono_comm* comm) { return comm != nullptr ? communicator_of(comm).size() : -1; }

unisono_status unisono_comm_check(const unisono_comm* comm) {
  return guarded(__func__, [&] { communicator_of(comm).check(); });
}
