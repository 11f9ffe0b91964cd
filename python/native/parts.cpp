// Reductions over parts. The Python side has checked the lengths and types of the arrays.

#include "parts.h"

#include <nanobind/stl/vector.h>

#include "handle.h"

namespace unisono::python {
namespace {

struct NativeAccumulator {
  NativeAccumulator(size_t count, int type, int op, size_t first) {
    unisono_accumulator* made = nullptr;
    check(unisono_accumulator_create(count, unisono_type(type), unisono_op(op), first, &made));
    handle.reset(made, unisono_accumulator_destroy);
  }

  // Without the GIL, two threads could be in it at once.
  template <class Body>
  void use(const Body& body) {
    without_gil([&] {
      const std::scoped_lock turn(mutex);
      check(body(handle.get()));
    });
  }

  std::shared_ptr<unisono_accumulator> handle;
  std::mutex mutex;
};

// It must live until the call is complete, since it owns the array of pointers.
struct NativeParts {
  NativeParts(const std::vector<const ArrayBuffer*>& arrays, size_t held, int type,
              const NativeAccumulator* accumulator, size_t total)
      : parts{sizeof parts, unisono_type(type), held, nullptr, nullptr, nullptr, total} {
    for (const ArrayBuffer* array : arrays) {
      pointers.push_back(array->array.data());
      on_gpu |= array->on_gpu();
    }
    if (pointers.size() == 1) parts.data = pointers.front();
    if (pointers.size() > 1) parts.pointers = pointers.data();
    if (accumulator != nullptr) parts.accumulator = accumulator->handle.get();
  }

  unisono_parts parts;
  std::vector<const void*> pointers;
  bool on_gpu = false;
};

void reduce_parts(const Handle& handle, bool scatters, const NativeParts& given, const ArrayBuffer& out, int op,
                  uintptr_t stream, double timeout) {
  const Shared comm = handle.open();
  const bool on_gpu = stream != 0 || given.on_gpu || out.on_gpu();
  const unisono_options options{sizeof options, std::bit_cast<void*>(stream), timeout,
                                on_gpu ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST};
  auto* const function = scatters ? unisono_reduce_scatter_parts : unisono_all_reduce_parts;
  without_gil([&] {
    const std::scoped_lock turn(comm->collectives);
    check(function(comm->handle.get(), &given.parts, const_cast<void*>(out.array.data()), out.count, out.type,
                   unisono_op(op), &options));
  });
}

}  // namespace

void bind_parts(nb::module_& module) {
  using nb::arg;
  nb::class_<NativeAccumulator>(module, "Accumulator")
      .def(nb::init<size_t, int, int, size_t>())
      .def("add",
           [](NativeAccumulator& self, const ArrayBuffer& part) {
             self.use([&](auto* handle) { return unisono_accumulator_add(handle, part.array.data()); });
           })
      .def("reset", [](NativeAccumulator& self, size_t first) {
        self.use([&](auto* handle) { return unisono_accumulator_reset(handle, first); });
      });
  nb::class_<NativeParts>(module, "Parts")
      .def(nb::init<const std::vector<const ArrayBuffer*>&, size_t, int, const NativeAccumulator*, size_t>(), arg(),
           arg(), arg(), arg().none(), arg());
  module.def("reduce_parts", reduce_parts);
}

}  // namespace unisono::python
