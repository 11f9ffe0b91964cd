#pragma once

#include <vector>

#include "base/call.h"

namespace unisono::impl {

enum class Progress { stuck, moved, done };

// A way to run calls, one at a time. It never waits, so that one thread can drive several.
class Path {
 public:
  virtual ~Path() = default;

  // `call` lives until it is done or abandoned.
  virtual void start(const Call& call) = 0;
  virtual Progress advance() = 0;
  // The ranks for which the call is stuck, ascending.
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;
  [[nodiscard]] virtual const char* name() const = 0;
  // After a failure. Returns once nothing touches the call's buffers any more.
  virtual void abandon() noexcept = 0;
};

}  // namespace unisono::impl
