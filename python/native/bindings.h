// The bindings of resharding and of windows, and what they share.
#pragma once

#include "handle.h"

namespace unisono::python {

void bind_reshard(nb::module_& module);
void bind_windows(nb::module_& module);

// Makes a collective call, `call(comm, options)`, when it is this thread's turn on the communicator.
template <class Call>
void take_turn(const Handle& handle, double timeout, const Call& call, uintptr_t stream = 0) {
  const Shared shared = handle.open();
  const unisono_options options{.size = sizeof options, .stream = std::bit_cast<void*>(stream), .timeout = timeout};
  without_gil([&] {
    const std::scoped_lock turn(shared->collectives);
    check(call(shared->handle.get(), &options));
  });
}

}  // namespace unisono::python
