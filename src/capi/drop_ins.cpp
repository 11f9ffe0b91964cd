#include "capi/drop_ins.h"

#include "capi/boundary.h"

namespace unisono::impl {
namespace {

Environment& overrides() { return per_thread<Environment, struct Overrides>(); }

}  // namespace

Environment environment_of_caller() {
  Environment environment = overrides();
  environment.merge(process_environment());
  return environment;
}

}  // namespace unisono::impl

using namespace unisono::impl;

unisono_status unisono_private_override(const char* const* names, const char* const* values, size_t count) {
  return guarded(__func__, [&] {
    overrides().clear();
    for (size_t index = 0; index < count; ++index) overrides().emplace(names[index], values[index]);
  });
}

uint64_t unisono_private_device_bytes(const unisono_comm* comm) {
  return comm != nullptr ? communicator_of(comm).device_bytes() : 0;
}

unisono_status unisono_private_join_gpus(unisono_comm* comm, void* context) {
  return guarded(__func__, [&] {
    Communicator& communicator = communicator_of(comm);
    const Scheduler::Stay stay = communicator.stay();
    communicator.join_gpus(context);
  });
}

unisono_status unisono_private_watch(const unisono_comm* comm) {
  return guarded(__func__, [&] { communicator_of(comm).check(true); });
}

unisono_status unisono_private_leave(unisono_comm* comm) {
  return guarded(__func__, [&] { communicator_of(comm).leave_at_exit(); });
}
