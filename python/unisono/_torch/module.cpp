// The backend is one translation unit, since it is compiled on the user's machine and PyTorch's headers are slow to
// read.

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"

PYBIND11_MODULE(unisono_torch, module) {
  namespace py = pybind11;
  using unisono::pytorch::Backend;
  using unisono::pytorch::GroupOptions;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  py::class_<GroupOptions, c10d::Backend::Options, c10::intrusive_ptr<GroupOptions>>(module, "Options")
      .def("__deepcopy__", [](const GroupOptions& self, const py::dict& /*seen*/) { return self.clone(); });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                       std::chrono::milliseconds timeout, const std::string& name) {
        const py::gil_scoped_release released;
        return c10::make_intrusive<Backend>(*store, rank, size, timeout, name);
      }))
      .def_property_readonly("options", &Backend::options)
      // A new group meets without the ranks that it leaves out.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {});
  module.def("close_all", &Backend::close_all, WithoutGil());
}
