#pragma once

#include <nanobind/nanobind.h>

namespace unisono::python {

void bind_parts(nanobind::module_& module);

}  // namespace unisono::python
