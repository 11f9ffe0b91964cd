#pragma once

#include <pthread.h>

#include <cerrno>

#include "base/error.h"

namespace unisono::impl {

// A lock in shared memory that a thread holds for as long as it lives. The kernel marks it when the holder dies, which
// needs no descriptor, works across pid namespaces, and is not fooled by a forked child or a zombie.
class LifeLock {
 public:
  void hold() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int error = pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
    // It is free. A lock that could wait would seem to ThreadSanitizer to be part of an order with all others.
    if (error == 0) error = pthread_mutex_trylock(&mutex_);
    if (error != 0) fail_system("create a robust mutex", error);
  }

  void release() { pthread_mutex_unlock(&mutex_); }

  // False once the holder has died or released it.
  [[nodiscard]] bool held() {
    const int result = pthread_mutex_trylock(&mutex_);
    if (result == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
    if (result == 0 || result == EOWNERDEAD) pthread_mutex_unlock(&mutex_);
    return result == EBUSY;
  }

 private:
  pthread_mutex_t mutex_;
};

}  // namespace unisono::impl
