// The backend is one translation unit, since it is compiled on the user's machine and PyTorch's headers are slow to
// read.

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "operators.h"

PYBIND11_MODULE(unisono_torch, module) {
  namespace py = pybind11;
  using namespace unisono::pytorch;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  py::class_<GroupOptions, c10d::Backend::Options, c10::intrusive_ptr<GroupOptions>>(module, "Options")
      .def("__deepcopy__", [](const GroupOptions& self, const py::dict& /*seen*/) { return self.clone(); });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](const StorePointer& store, int rank, int size, Milliseconds timeout, const std::string& name,
                       const std::vector<uint64_t>& global_ranks, const std::string& alias, bool reconfigurable,
                       bool looks_for_failures) {
        const py::gil_scoped_release released;
        const auto options = c10::make_intrusive<GroupOptions>(timeout, name);
        options->global_ranks_in_group = global_ranks;
        return c10::make_intrusive<Backend>(store, rank, size, options, alias, reconfigurable, looks_for_failures);
      }))
      .def("cancel_coalescing", [](Backend& self) { self.cancel_coalescing(); })
      // Not every PyTorch has these for every backend.
      .def("get_error", &Backend::getError, WithoutGil())
      .def("register_abort_hook", &Backend::registerAbortHook, py::arg("hook_id"), py::arg("hook"))
      .def("unregister_abort_hook", &Backend::unregisterAbortHook, py::arg("hook_id"))
      .def("suspend", &Backend::suspend, WithoutGil())
      .def("resume", &Backend::resume, WithoutGil())
      .def("memory_stats", &Backend::getMemoryStats, WithoutGil())
      .def_property_readonly("options", &Backend::options)
      // A new group meets without the ranks that it leaves out.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {});
  module.def("close_all", &Backend::close_all, WithoutGil());
  define_operators();
}
