// An array in host memory that the library cannot use as it is, because of its order or its type.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "buffer.h"
#include "transpose.h"

namespace unisono::python {

class RawArray {
 public:
  // `source` is a memoryview, or speaks DLPack.
  RawArray(nb::handle source, bool writable) {
    PyMemoryView_Check(source.ptr()) ? take_view(source, writable) : take_tensor(source, writable);
  }

  [[nodiscard]] size_t size() const { return std::reduce(shape.begin(), shape.end(), item_size, std::multiplies()); }

  // Valid while this is.
  [[nodiscard]] nb::object bytes() const { return nb::steal(PyMemoryView_FromMemory(address(), size(), PyBUF_WRITE)); }
  [[nodiscard]] char* address() const { return size() != 0 ? static_cast<char*>(data_) : &nothing_; }

  // Between the array and a copy in C order, in which each `swapped` bytes are reversed. Copying back spoils the copy.
  void copy(const ArrayBuffer& copy, bool back, size_t swapped) const {
    if (copy.array.nbytes() != size() || (swapped != 0 && item_size % swapped != 0))
      throw nb::value_error("the copy does not fit the array");
    if (size() == 0) return;
    const nb::gil_scoped_release released;
    auto* const plain = static_cast<std::byte*>(const_cast<void*>(copy.array.data()));
    auto* const own = static_cast<std::byte*>(data_);
    const auto swap = [&] {
      for (size_t at = 0; swapped != 0 && at < copy.array.nbytes(); at += swapped)
        std::reverse(plain + at, plain + at + swapped);
    };
    if (back) swap();
    if (!is_fortran) {
      std::memcpy(back ? own : plain, back ? plain : own, size());
    } else if (back) {
      reverse_axes(plain, own, shape, item_size);
    } else {
      reverse_axes(own, plain, std::vector(shape.rbegin(), shape.rend()), item_size);
    }
    if (!back) swap();
  }

  std::vector<size_t> shape;
  size_t item_size = 0;
  bool is_fortran = false;  // And not also in C order.
  std::optional<int> type;  // If DLPack names one of Unisono's.

 private:
  void take_view(nb::handle source, bool writable) {
    // A view of its own, since the caller's could be released.
    view_ = nb::steal(PyMemoryView_FromObject(source.ptr()));
    if (!view_) throw nb::python_error();
    const Py_buffer& view = *PyMemoryView_GET_BUFFER(view_.ptr());
    if (writable && view.readonly != 0) throw nb::value_error("is read-only");
    data_ = view.buf;
    item_size = view.itemsize;
    shape.assign(view.shape, view.shape + view.ndim);
    settle_order(PyBuffer_IsContiguous(&view, 'C') != 0, PyBuffer_IsContiguous(&view, 'F') != 0);
  }

  void take_tensor(nb::handle source, bool writable) {
    tensor_ = import_array(source, writable);
    const size_t bits = size_t{tensor_.dtype().bits} * tensor_.dtype().lanes;
    if (bits % 8 != 0) throw nb::type_error("has elements that are not whole bytes");
    if (tensor_.device_type() != nb::device::cpu::value && tensor_.device_type() != nb::device::cuda_host::value)
      throw nb::value_error("is not in host memory");
    data_ = const_cast<void*>(tensor_.data());
    item_size = bits / 8;
    shape.assign(tensor_.shape_ptr(), tensor_.shape_ptr() + tensor_.ndim());
    type = type_of(tensor_.dtype());
    settle_order(is_contiguous(tensor_, Order::c), is_contiguous(tensor_, Order::fortran));
  }

  void settle_order(bool fits_c, bool fits_fortran) {
    if (!fits_c && !fits_fortran)
      throw nb::value_error("is not C-contiguous, nor in Fortran order. Pass a contiguous copy.");
    is_fortran = !fits_c;
  }

  static inline char nothing_ = 0;
  nb::object view_;
  nb::ndarray<nb::ro> tensor_;
  void* data_ = nullptr;
};

inline void bind_raw_arrays(nb::module_& module) {
  nb::class_<RawArray>(module, "RawArray")
      .def(nb::init<nb::handle, bool>())
      .def_ro("shape", &RawArray::shape)
      .def_ro("item_size", &RawArray::item_size)
      .def_ro("is_fortran", &RawArray::is_fortran)
      .def_ro("type", &RawArray::type)
      .def_prop_ro("address", [](const RawArray& self) { return uintptr_t(self.address()); })
      .def("bytes", &RawArray::bytes)
      .def("copy", &RawArray::copy);
}

}  // namespace unisono::python
