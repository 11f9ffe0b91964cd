// Calls into the library that let other Python threads run, and that Ctrl-C ends.
#pragma once

#include <nanobind/nanobind.h>

#include <unisono/unisono.hpp>

namespace unisono::python {

namespace nb = nanobind;

inline constexpr std::chrono::milliseconds kTimeBetweenSignalChecks{50};

inline thread_local bool is_in_python_call = false;

// The communicators' idle hook. What a signal handler raises stays with this thread until the call returns.
inline int run_signal_handlers(void* /*context*/) {
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (!is_in_python_call || now < next) return 0;
  next = now + kTimeBetweenSignalChecks / 2;
  const nb::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0 ? 1 : 0;
}

template <class Body>
void without_gil(const Body& body) {
  std::exception_ptr failure;
  {
    const nb::gil_scoped_release released;
    const bool outer = std::exchange(is_in_python_call, true);
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    is_in_python_call = outer;
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace unisono::python
