// The little that the drop-ins ask of the CUDA driver. They need neither its headers nor its library.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <unisono/unisono.hpp>

namespace unisono::dropin::cuda {

inline constexpr int kNoDriver = 3;

// Null while the program has not loaded it, unless `load` is set.
inline void* driver(bool load = false) {
  static std::atomic<void*> handle = nullptr;
  if (handle == nullptr) handle = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));
  return handle;
}

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  void* const function = driver() != nullptr ? dlsym(driver(), name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kNoDriver;
}

template <class... Arguments>
void require(const char* name, Arguments... arguments) {
  const int result = call(name, arguments...);
  if (result == 0) return;
  const char* reason = "CUDA has not been started";
  call("cuGetErrorString", result, &reason);
  throw Error(UNISONO_CUDA_ERROR, std::string("unisono: ") + name + " failed: " + reason);
}

inline void* current_context() {
  void* context = nullptr;
  call("cuCtxGetCurrent", &context);
  return context;
}

// Null on a machine without a GPU.
inline void* primary_context(int device) {
  void* context = nullptr;
  if (driver(true) != nullptr && call("cuInit", 0) == 0) require("cuDevicePrimaryCtxRetain", &context, device);
  return context;
}

// Makes `context` current for a while, unless it is null.
class Scope {
 public:
  explicit Scope(void* context) : pushed_(context != nullptr && context != current_context()) {
    if (pushed_) require("cuCtxPushCurrent_v2", context);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    void* popped = nullptr;
    if (pushed_) call("cuCtxPopCurrent_v2", &popped);
  }

 private:
  bool pushed_;
};

template <class Value>
Value attribute(int which, const void* pointer) {
  Value value{};
  call("cuPointerGetAttribute", &value, which, pointer);
  return value;
}

inline bool is_on_device(const void* pointer) {
  constexpr int kMemoryType = 2;
  constexpr unsigned kDevice = 2;
  return attribute<unsigned>(kMemoryType, pointer) == kDevice;
}

// Between any two kinds of memory. It returns once the copy is complete.
inline void copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const void* const on_device = is_on_device(to) ? to : from;
  if (!is_on_device(on_device)) {
    std::memcpy(to, from, bytes);
    return;
  }
  constexpr int kContext = 1;
  const Scope scope(current_context() != nullptr ? nullptr : attribute<void*>(kContext, on_device));
  require("cuMemcpy", to, from, bytes);
  require("cuStreamSynchronize", nullptr);
}

}  // namespace unisono::dropin::cuda
