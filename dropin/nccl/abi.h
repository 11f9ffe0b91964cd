// NCCL's C ABI as of 2.32, and the way from Unisono's errors to its results.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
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

inline constexpr int kNcclVersion = 23207;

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

struct CallConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  std::array<uint64_t, 6> tuning;
  void* launch_event;
};

struct EncryptionConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  int mode;
};

// What follows these fields says which of NCCL's device features are there, and is zero for none.
struct Properties {
  size_t size;
  unsigned magic;
  unsigned version;
  int rank;
  int rank_count;
  int device;
  int nvml_device;
};

[[noreturn]] inline void refuse(const std::string& why, unisono_status status = UNISONO_INVALID_ARGUMENT) {
  throw Error(status, "unisono: " + why);
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return *pointer;
}

// Fields beyond the caller's size keep their defaults.
template <class Versioned>
Versioned read_versioned(const Versioned* given, Versioned defaults, const char* initializer) {
  constexpr unsigned kMagic = 0xcafebeef;
  if (given == nullptr) return defaults;
  if (given->magic != kMagic) refuse(std::string("the struct was not made with ") + initializer);
  std::memcpy(&defaults, given, std::min(given->size, sizeof defaults));
  return defaults;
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
