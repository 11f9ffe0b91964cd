// The little that the drop-ins ask of the CUDA driver. They need neither its headers nor its library.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstring>
#include <unisono/unisono.hpp>

namespace unisono::dropin::cuda {

inline constexpr int kNoDriver = 3;

inline uint64_t count_loads() {
  uint64_t loads = 0;
  const auto read_first = [](dl_phdr_info* library, size_t /*size*/, void* count) {
    *static_cast<uint64_t*>(count) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read_first, &loads);
  return loads;
}

// Null while the program has not loaded it, unless `load` is set.
inline void* driver(bool load = false) {
  static std::atomic<void*> handle = nullptr;
  static std::atomic<uint64_t> loads_searched = 0;
  if (handle != nullptr) return handle;
  // Even with RTLD_NOLOAD the loader opens files, so it is asked only when it has loaded something new.
  const uint64_t loads = count_loads();
  if (!load && loads == loads_searched) return handle;
  if (void* const found = dlopen("libcuda.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD))) handle = found;
  loads_searched = loads;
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
  if (driver() == nullptr) return value;
  // Looking it up takes longer than a short MPI call.
  static const auto get = reinterpret_cast<int (*)(void*, int, const void*)>(dlsym(driver(), "cuPointerGetAttribute"));
  if (get != nullptr) get(&value, which, pointer);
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
  const bool may_be_on_device = driver() != nullptr;
  const void* const on_device = may_be_on_device && is_on_device(to) ? to : from;
  if (!may_be_on_device || !is_on_device(on_device)) {
    std::memcpy(to, from, bytes);
    return;
  }
  constexpr int kContext = 1;
  const Scope scope(current_context() != nullptr ? nullptr : attribute<void*>(kContext, on_device));
  require("cuMemcpy", to, from, bytes);
  require("cuStreamSynchronize", nullptr);
}

}  // namespace unisono::dropin::cuda
