// An array from any library, as Unisono sees it.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "waiting.h"

namespace unisono::python {

inline std::optional<unisono_type> type_of(nb::dlpack::dtype dtype) {
  // By DLPack's code and bits.
  constexpr std::array<std::pair<int, int>, UNISONO_COMPLEX128 + 1> kInOrder{{{0, 8},
                                                                              {1, 8},
                                                                              {0, 16},
                                                                              {1, 16},
                                                                              {0, 32},
                                                                              {1, 32},
                                                                              {0, 64},
                                                                              {1, 64},
                                                                              {2, 16},
                                                                              {4, 16},
                                                                              {2, 32},
                                                                              {2, 64},
                                                                              {10, 8},
                                                                              {12, 8},
                                                                              {6, 8},
                                                                              {5, 64},
                                                                              {5, 128}}};
  const auto* const found = std::find(kInOrder.begin(), kInOrder.end(), std::pair<int, int>(dtype.code, dtype.bits));
  if (found == kInOrder.end() || dtype.lanes != 1) return std::nullopt;
  return unisono_type(found - kInOrder.begin());
}

// nanobind trusts two things about a buffer that ctypes does not keep to: that it has strides, and that the format "B"
// means single bytes, and not a union or a packed struct.
inline nb::object with_sound_buffer(nb::handle source) {
  PyObject* const object = source.ptr();
  if (PyObject_CheckBuffer(object) == 0 || std::string_view(Py_TYPE(object)->tp_name) == "numpy.ndarray")
    return nb::borrow(source);
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return nb::borrow(source);
  }
  const bool lacks_strides = view.ndim != 0 && view.strides == nullptr;
  const bool is_opaque = view.itemsize != 1 && (view.format == nullptr || std::string_view(view.format) == "B");
  PyBuffer_Release(&view);
  if (is_opaque) throw nb::type_error("has an element type that Unisono lacks");
  if (!lacks_strides) return nb::borrow(source);
  PyObject* const wrapped = PyMemoryView_FromObject(object);
  if (wrapped == nullptr) throw nb::python_error();
  return nb::steal(wrapped);
}

inline nb::ndarray<nb::ro> import_array(nb::handle given, bool writable) {
  const nb::object source = with_sound_buffer(given);
  if (nb::ndarray<> for_writing; writable && nb::try_cast(source, for_writing, false))
    return nb::ndarray<nb::ro>(for_writing);
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(source, array, false))
    throw nb::type_error("is not an array that offers its memory through DLPack or the buffer protocol");
  if (writable) throw nb::value_error("is read-only");
  return array;
}

enum class Order : uint8_t { c, fortran };

inline bool is_contiguous(const nb::ndarray<nb::ro>& array, Order order) {
  int64_t expected = 1;
  for (size_t step = 0; step < array.ndim(); ++step) {
    const size_t axis = order == Order::c ? array.ndim() - 1 - step : step;
    if (array.shape(axis) != 1 && array.stride(axis) != expected) return array.size() == 0;
    expected *= int64_t(array.shape(axis));
  }
  return true;
}

inline void require_usable_device(const nb::ndarray<nb::ro>& array) {
  constexpr std::array kUsable{nb::device::cpu::value, nb::device::cuda::value, nb::device::cuda_host::value,
                               nb::device::cuda_managed::value};
  if (std::ranges::count(kUsable, array.device_type()) == 0) throw nb::value_error("is not in host or CUDA memory");
}

struct ArrayBuffer {
  // `as_type` reads the bytes as another type than the array's own.
  ArrayBuffer(nb::handle source, bool writable, std::optional<int> as_type) : array(import_array(source, writable)) {
    const std::optional<unisono_type> found = as_type ? unisono_type(*as_type) : type_of(array.dtype());
    if (!found) throw nb::type_error("has an element type that Unisono lacks");
    type = *found;
    if (array.nbytes() % unisono_type_size(type) != 0) throw nb::value_error("does not divide into whole elements");
    count = array.nbytes() / unisono_type_size(type);
    require_plain_layout();
  }

  void require_plain_layout() const {
    require_usable_device(array);
    if (!is_contiguous(array, Order::c)) throw nb::value_error("is not C-contiguous");
  }

  [[nodiscard]] bool on_gpu() const {
    return array.device_type() == nb::device::cuda::value || array.device_type() == nb::device::cuda_managed::value;
  }

  nb::ndarray<nb::ro> array;
  unisono_type type{};
  size_t count = 0;
};

}  // namespace unisono::python
