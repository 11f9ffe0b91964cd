#pragma once

#include <pthread.h>

#include <optional>
#include <utility>

namespace unisono::impl {

// This thread's T, one for each Tag. A thread_local with a destructor would be gone by the time that a program makes
// calls from an atexit handler, or from the destructor of a static or thread-local object. A key's value outlasts
// those.
template <class T, class Tag = T>
T& per_thread() {
  thread_local constinit T* own = nullptr;
  if (own == nullptr) [[unlikely]] {
    static const std::optional<pthread_key_t> key = [] {
      pthread_key_t made{};
      const auto destroy = [](void* /*value*/) { delete std::exchange(own, nullptr); };
      return pthread_key_create(&made, destroy) == 0 ? std::optional(made) : std::nullopt;
    }();
    own = new T{};
    if (key) pthread_setspecific(*key, own);
  }
  return *own;
}

}  // namespace unisono::impl
