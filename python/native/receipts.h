// Receives that report who sent their message, and how much.
#pragma once

#include "handle.h"

namespace unisono::python {

// The library writes here until the receive is complete.
struct Receipt {
  int source = -1;
  size_t count = 0;
};

inline void receive_from(const Handle& handle, const ArrayBuffer& out, int peer, int tag, Receipt& receipt,
                         bool may_be_shorter, double timeout) {
  const Shared comm = handle.open();
  const unisono_options options{sizeof options, nullptr, timeout,
                                out.on_gpu() ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST};
  receipt.count = out.count;
  without_gil([&] {
    check(unisono_receive_from(comm->handle.get(), const_cast<void*>(out.array.data()), out.count, out.type, peer, tag,
                               &receipt.source, may_be_shorter ? &receipt.count : nullptr, &options));
  });
}

inline void bind_receipts(nb::module_& module) {
  nb::class_<Receipt>(module, "Receipt")
      .def(nb::init<>())
      .def_ro("source", &Receipt::source)
      .def_ro("count", &Receipt::count);
  module.def("receive_from", receive_from);
  module.def("cancel", [](Request& request) { without_gil([&] { request.cancel(); }); });
  module.attr("ANY_SOURCE") = kAnySource;
}

}  // namespace unisono::python
