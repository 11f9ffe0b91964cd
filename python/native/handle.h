#pragma once

#include "calls.h"

namespace unisono::python {

using Shared = std::shared_ptr<SharedCommunicator>;

// Python's handle. Only a thread with the GIL touches `shared`.
struct Handle {
  explicit Handle(unisono_comm* comm) : shared(std::make_shared<SharedCommunicator>(comm)) {}
  Handle(Handle&&) = default;
  ~Handle() {
    if (!shared) return;
    const nb::gil_scoped_release released;
    shared.reset();
  }

  [[nodiscard]] Shared open() const {
    if (!shared) throw Error(UNISONO_INVALID_ARGUMENT, "unisono: the communicator is closed");
    return shared;
  }

  void close() {
    Shared last = std::move(shared);
    if (!last) return;
    const bool is_in_use = last.use_count() > 1;
    without_gil([&] { is_in_use ? last->handle.abort("it was closed during a call") : last->handle.close(); });
  }

  Shared shared;
};

}  // namespace unisono::python
