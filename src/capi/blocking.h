#pragma once

#include "capi/submit.h"

namespace unisono::impl {

// For calls that only block, and only on host memory. Returns the timeout, or `fallback`.
inline Seconds read_blocking_options(const unisono_options* given, const char* calls, Seconds fallback = {}) {
  if (in_callback()) fail(UNISONO_INVALID_ARGUMENT, "a callback must not wait for Unisono");
  if (open_group() != nullptr) fail(UNISONO_UNSUPPORTED, "{} cannot be part of a group", calls);
  if (given == nullptr) return fallback;
  const unisono_options options = read_options(given);
  if (options.request != nullptr) *options.request = nullptr;
  if (!is_blocking(options)) fail(UNISONO_UNSUPPORTED, "{} block, and take no request or callback", calls);
  if (options.stream != nullptr || options.memory == UNISONO_MEMORY_CUDA)
    fail(UNISONO_UNSUPPORTED, "{} take only host memory, and no stream", calls);
  if (unsigned(options.memory) > UNISONO_MEMORY_CUDA)
    fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_memory", int(options.memory));
  return read_timeout(options.timeout, fallback);
}

}  // namespace unisono::impl
