// What every C entry point needs: no exception gets out, and option structs of any release get in.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/per_thread.h"
#include "comm/communicator.h"

namespace unisono::impl {

// Stores the exception being handled as this thread's last error.
unisono_status remember_error(const char* function) noexcept;

// The process's, with what a drop-in has put in its place for this thread.
Environment environment_of_caller();

template <class Body>
unisono_status guarded(const char* function, const Body& body) noexcept {
  try {
    body();
    return UNISONO_OK;
  } catch (...) {
    return remember_error(function);
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(UNISONO_INVALID_ARGUMENT, "{} is null", name);
  return *pointer;
}

inline Communicator& communicator_of(const unisono_comm* comm) {
  return required(reinterpret_cast<Communicator*>(const_cast<unisono_comm*>(comm)), "the communicator");
}

// Fields that an older caller lacks are zero. Fields of a newer caller that this release lacks must be zero.
template <class Options>
[[gnu::noinline]] Options read_options_of_other_release(const Options* given) {
  constexpr size_t kLargest = 4096;
  Options options{};
  if (given->size < sizeof given->size || given->size > kLargest) {
    fail(UNISONO_INVALID_ARGUMENT, "the options' size is {}. Set it to the sizeof of the struct.", given->size);
  }
  const auto* bytes = reinterpret_cast<const char*>(given);
  const size_t known = std::min(given->size, sizeof options);
  if (std::any_of(bytes + known, bytes + given->size, [](char byte) { return byte != 0; })) {
    fail(UNISONO_UNSUPPORTED, "the options use a field from a newer Unisono than this one, {}", unisono_version());
  }
  std::memcpy(&options, given, known);
  return options;
}

template <class Options>
Options read_options(const Options* given) {
  if (given == nullptr) return {};
  return given->size == sizeof(Options) ? *given : read_options_of_other_release(given);
}

inline Seconds read_timeout(double seconds, Seconds fallback) {
  if (!(seconds >= 0)) fail(UNISONO_INVALID_ARGUMENT, "the timeout is {}, but must be seconds above zero", seconds);
  return seconds == 0 ? fallback : Seconds(seconds);
}

}  // namespace unisono::impl
