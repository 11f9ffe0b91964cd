#pragma once

#include "capi/submit.h"
#include "comm/composite_call.h"

namespace unisono::impl {

// For calls that take no request. `fallback` is for the timeout.
inline BlockingOptions read_blocking_options(const unisono_options* given, const char* calls, Seconds fallback = {}) {
  if (in_callback()) fail(UNISONO_INVALID_ARGUMENT, "a callback must not wait for Unisono");
  if (open_group() != nullptr) fail(UNISONO_UNSUPPORTED, "{} cannot be part of a group", calls);
  if (given == nullptr) return {fallback};
  const unisono_options options = read_options(given);
  if (options.request != nullptr) *options.request = nullptr;
  if (!is_blocking(options)) fail(UNISONO_UNSUPPORTED, "{} block, and take no request or callback", calls);
  Call call({});
  call.timeout = fallback;
  apply_options(options, call);
  return {call.timeout, call.stream};
}

}  // namespace unisono::impl
