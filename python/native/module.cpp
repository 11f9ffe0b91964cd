// unisono._core: the C ABI with Python's memory, errors and threads. The public API is written in Python on top of it.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.h"
#include "handle.h"
#include "parts.h"
#include "raw_array.h"
#include "receipts.h"

namespace unisono::python {
namespace {

using Name = std::optional<std::string>;

unisono_comm_options options_for(const Name& name, double timeout) {
  return {.size = sizeof(unisono_comm_options), .name = name ? name->c_str() : nullptr, .timeout = timeout};
}

// The exception itself stays with this thread, and is raised when the call returns.
template <class Body>
int call_python(const Body& body) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_Occurred() != nullptr) return 1;
  try {
    body();
    return 0;
  } catch (nb::python_error& error) {
    error.restore();
    return 1;
  }
}

void meet_over_store(unisono_comm_options& options, nb::handle store) {
  options.context = store.ptr();
  options.store_set = [](const char* key, const void* value, size_t size, void* context) {
    return call_python([&] { nb::handle(static_cast<PyObject*>(context)).attr("set")(key, nb::bytes(value, size)); });
  };
  options.store_get = [](const char* key, void* value, size_t* size, void* context) {
    return call_python([&] {
      const nb::object stored = nb::handle(static_cast<PyObject*>(context)).attr("get")(key);
      const nb::bytes found = stored.is_none() ? nb::bytes("") : nb::bytes(stored);
      std::memcpy(value, found.c_str(), std::min(std::exchange(*size, found.size()), found.size()));
    });
  };
}

// It points into `name` and `id`.
unisono_comm_options options_for_first(const Name& name, double timeout, bool mixed_placement, bool enqueue_ahead,
                                       const std::optional<nb::bytes>& id) {
  unisono_comm_options options = options_for(name, timeout);
  options.mixed_placement = int{mixed_placement};
  options.enqueue_ahead = int{enqueue_ahead};
  options.idle = run_signal_handlers;
  options.idle_interval = std::chrono::duration<double>(kTimeBetweenSignalChecks).count();
  if (id && id->size() != sizeof(Id)) throw nb::value_error("an id has 128 bytes");
  if (id) options.id = reinterpret_cast<const Id*>(id->c_str());
  return options;
}

std::pair<Handle, uint64_t> join(const Name& name, double timeout, bool mixed_placement, bool enqueue_ahead, int rank,
                                 const std::optional<nb::bytes>& id) {
  const unisono_comm_options options = options_for_first(name, timeout, mixed_placement, enqueue_ahead, id);
  unisono_comm* comm = nullptr;
  uint64_t finished = 0;
  without_gil([&] { check(unisono_comm_join(&options, rank, &comm, &finished)); });
  return {Handle(comm), finished};
}

Handle create(const Name& name, double timeout, bool mixed_placement, bool enqueue_ahead, bool joinable, int rank,
              int size, const std::optional<nb::bytes>& id, nb::handle store) {
  unisono_comm_options options = options_for_first(name, timeout, mixed_placement, enqueue_ahead, id);
  options.joinable = int{joinable};
  options.rank = rank;
  options.rank_count = size;
  if (!store.is_none()) meet_over_store(options, store);
  unisono_comm* comm = nullptr;
  without_gil([&] { check(unisono_comm_create(&options, &comm)); });
  return Handle(comm);
}

template <class Make>
std::optional<Handle> derive(const Handle& parent, const Name& name, double timeout, const Make& make) {
  const Shared shared = parent.open();
  const unisono_comm_options options = options_for(name, timeout);
  unisono_comm* comm = nullptr;
  without_gil([&] {
    const std::scoped_lock turn(shared->collectives);
    check(make(shared->handle.get(), &options, &comm));
  });
  return comm != nullptr ? std::optional(Handle(comm)) : std::nullopt;
}

template <class Function, class Argument>
std::pair<std::optional<Handle>, uint64_t> succeed(const Handle& old, Function* function, Argument argument) {
  uint64_t finished = 0;
  std::optional<Handle> successor = derive(old, {}, 0, [&](auto* comm, auto* options, auto* result) {
    return function(comm, argument, options, result, &finished);
  });
  return {std::move(successor), finished};
}

nb::bytes bytes_of(const Id& id) { return nb::bytes(id.bytes, sizeof id.bytes); }

void bind_communicators(nb::module_& module) {
  using nb::arg;
  nb::class_<Handle>(module, "Handle")
      .def("rank", [](const Handle& self) { return self.open()->handle.rank(); })
      .def("size", [](const Handle& self) { return self.open()->handle.size(); })
      .def("check", [](const Handle& self) { self.open()->handle.check(); })
      .def("abort", [](const Handle& self, const std::string& reason) { self.open()->handle.abort(reason.c_str()); })
      .def("counter", [](const Handle& self, int which) { return self.open()->handle.counter(unisono_counter(which)); })
      .def("close", &Handle::close)
      .def(
          "split",
          [](const Handle& self, int color, int key, const Name& name, double timeout) {
            return derive(self, name, timeout, [&](auto* comm, auto* options, auto* result) {
              return unisono_comm_split(comm, color, key, options, result);
            });
          },
          arg(), arg(), arg().none(), arg())
      .def(
          "duplicate",
          [](const Handle& self, const Name& name, double timeout) {
            return derive(self, name, timeout, unisono_comm_duplicate);
          },
          arg().none(), arg())
      .def(
          "subset",
          [](const Handle& self, const std::vector<int>& ranks, const Name& name, double timeout) {
            return derive(self, name, timeout, [&](auto* comm, auto* options, auto* result) {
              return unisono_comm_subset(comm, ranks.data(), int(ranks.size()), options, result);
            });
          },
          arg(), arg().none(), arg())
      .def("shrink", [](const Handle& self, double patience) { return succeed(self, unisono_comm_shrink, patience); })
      .def("grow", [](const Handle& self, int most_ranks) { return succeed(self, unisono_comm_grow, most_ranks); })
      .def("newcomers",
           [](const Handle& self) {
             const Shared shared = self.open();
             int count = 0;
             without_gil([&] {
               const std::scoped_lock turn(shared->collectives);
               count = shared->handle.newcomers();
             });
             return count;
           })
      .def("finished_calls", [](const Handle& self) { return self.open()->handle.finished_calls(); })
      .def("id", [](const Handle& self) { return bytes_of(self.open()->handle.id()); });
  module.def("create", create, arg().none(), arg(), arg(), arg(), arg(), arg(), arg(), arg().none(), arg().none());
  module.def("join", join, arg().none(), arg(), arg(), arg(), arg(), arg().none());
  module.def("create_id",
             [](bool any_host) { return bytes_of(create_id(any_host ? Reach::any_host : Reach::this_host)); });
}

void bind_calls(nb::module_& module) {
  using nb::arg;
  nb::class_<ArrayBuffer>(module, "Buffer")
      .def(nb::init<nb::handle, bool, std::optional<int>>(), arg().none(), arg(), arg().none())
      .def_ro("count", &ArrayBuffer::count)
      .def_prop_ro("type", [](const ArrayBuffer& self) { return int(self.type); });
  module.def(
      "call",
      [](int kind, const Handle* handle, const ArrayBuffer* in, const ArrayBuffer* out, size_t count, int op, int root,
         int tag, std::optional<Layout> layout, uintptr_t stream, double timeout) {
        call(Kind(kind), handle != nullptr ? handle->open() : nullptr, in, out, count, op, root, tag, std::move(layout),
             stream, timeout);
      },
      arg(), arg().none(), arg().none(), arg().none(), arg(), arg(), arg(), arg(), arg().none(), arg(), arg());

  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def("start", [](Request& self) { without_gil([&] { self.start(); }); })
      .def("wait", [](Request& self) { without_gil([&] { self.wait(); }); })
      .def("test", [](Request& self) {
        bool complete = false;
        without_gil([&] { complete = self.test(); });
        return complete;
      });
  module.def("alloc", [](size_t bytes) {
    void* memory = nullptr;
    without_gil([&] { check(unisono_alloc(bytes, &memory)); });
    const nb::capsule owner(memory, [](void* owned) noexcept { unisono_free(owned); });
    return nb::ndarray<nb::memview, uint8_t>(memory, {bytes}, owner);
  });
  module.def("group_begin", [] { check(unisono_group_begin()); });
  module.def("group_cancel", [] { check(unisono_group_cancel()); });
  module.def(
      "group_end",
      [](Request* request, bool persistent) {
        without_gil([&] { detail::call({.persistent = persistent, .request = request}, unisono_group_end); });
      },
      arg().none(), arg());
}

void apply_python_operator(const void* left, void* right, size_t count, unisono_type type, void* function) {
  const nb::gil_scoped_acquire gil;
  const auto view = [&](const void* data, int access) {
    return nb::steal(
        PyMemoryView_FromMemory(static_cast<char*>(const_cast<void*>(data)), count * unisono_type_size(type), access));
  };
  try {
    nb::handle(static_cast<PyObject*>(function))(view(left, PyBUF_READ), view(right, PyBUF_WRITE), int(type));
  } catch (const nb::python_error& error) {
    throw std::runtime_error(std::string("the operator raised ") + nb::repr(error.value()).c_str());
  }
}

void bind_operators(nb::module_& module) {
  module.def("op_create", [](nb::handle function) {
    unisono_op op{};
    check(unisono_op_create(apply_python_operator, function.ptr(), 0, &op));
    return int(op);
  });
  module.def("op_create_scaled_sum", [](const ArrayBuffer& factor) {
    if (factor.count != 1 || factor.on_gpu()) throw nb::value_error("the factor must be one element in host memory");
    unisono_op op{};
    check(unisono_op_create_scaled_sum(factor.array.data(), factor.type, &op));
    return int(op);
  });
  module.def("op_destroy", [](int op) { check(unisono_op_destroy(unisono_op(op))); });
}

template <class Enum>
std::vector<std::string> names_from(const char* (*name)(Enum)) {
  std::vector<std::string> names;
  while (const char* next = name(Enum(names.size()))) names.emplace_back(next);
  return names;
}

void translate_error(const std::exception_ptr& thrown, void* /*context*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object kind = nb::module_::import_("unisono._errors").attr("class_for")(int(error.status()));
    const nb::object text = nb::steal(PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "replace"));
    PyErr_SetObject(kind.ptr(), text.ptr());
  }
}

}  // namespace
}  // namespace unisono::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace unisono::python;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.attr("VERSION") = unisono_version();
  module.attr("KINDS") = std::vector<std::string>(kKindNames.begin(), kKindNames.end());
  module.attr("TYPES") = names_from(unisono_type_name);
  module.attr("OPS") = names_from(unisono_op_name);
  bind_communicators(module);
  bind_calls(module);
  bind_operators(module);
  bind_parts(module);
  bind_raw_arrays(module);
  bind_receipts(module);
  bind_reshard(module);
  bind_windows(module);
}
