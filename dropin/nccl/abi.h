// NCCL's C ABI as of 2.28, and the way from Unisono's errors to its results.
#pragma once

#include <array>
#include <string>
#include <unisono/unisono.hpp>

// Declares a function of the ABI together with its twin for profilers, and begins its definition.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NCCL_FUNCTION(Returned, name, ...)                                            \
  extern "C" UNISONO_API Returned name(__VA_ARGS__);                                  \
  extern "C" UNISONO_API Returned p##name(__VA_ARGS__) __attribute__((alias(#name))); \
  Returned name(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

namespace unisono::dropin {

inline constexpr int kNcclVersion = 22809;

enum class Result : int {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
  remote_error,
  in_progress
};

// An older program's is shorter, as its `size` says.
struct Config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  std::array<int, 3> kernel_shape;
  const char* network;
  std::array<int, 2> sharing;
  const char* name;
};

[[noreturn]] inline void refuse(const std::string& why, unisono_status status = UNISONO_INVALID_ARGUMENT) {
  throw Error(status, "unisono: " + why);
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return *pointer;
}

// Keeps the exception being handled for ncclGetLastError.
Result remember_error() noexcept;

template <class Body>
Result guarded(const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Result::success;
    } else {
      return body();
    }
  } catch (...) {
    return remember_error();
  }
}

}  // namespace unisono::dropin
