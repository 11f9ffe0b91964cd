#include <unistd.h>

#include "capi/drop_ins.h"
#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

// After a failure status, the peers should hear of a death.
void leave(int status, void* context) {
  const std::unique_ptr<std::pair<pid_t, std::weak_ptr<Comm>>> noted(
      static_cast<std::pair<pid_t, std::weak_ptr<Comm>>*>(context));
  const std::shared_ptr<Comm> comm = noted->second.lock();
  if (status != 0 || noted->first != getpid() || !comm || !comm->native().is_ready()) return;
  const std::shared_ptr windows = comm->windows();
  for (const auto& [handle, known] : windows->registered) unisono_private_leave_window(known.window.get());
  if (windows->signals) unisono_private_leave_window(windows->signals.get());
  guarded([&] { unisono_private_leave(comm->native().get()); });
}

}  // namespace

// Handlers run in reverse order, so one that is added now runs before CUDA shuts down.
void leave_at_exit(const std::shared_ptr<Comm>& comm) {
  on_exit(leave, new std::pair<pid_t, std::weak_ptr<Comm>>(getpid(), comm));
}

}  // namespace unisono::dropin
