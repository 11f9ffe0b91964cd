#pragma once

#include <vector>

#include "base/counters.h"
#include "base/progress.h"
#include "engine/links.h"
#include "route/route.h"

namespace unisono::impl {

// A way to run collectives, one at a time. It never waits, so that one thread can drive several.
class Path {
 public:
  virtual ~Path() = default;

  // Both live until the call is done or abandoned. A path that learns what changes the route writes the new one there.
  virtual void start(const Call& call, Route& taken) = 0;
  virtual Progress advance() = 0;
  // The ranks for which the call is stuck, ascending.
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;
  // After a failure, once the links are cancelled, and again until it returns that nothing touches the call's buffers.
  virtual bool abandon() noexcept = 0;
};

// What a call that returned early has left undone. The next call finishes it first, whichever its path.
class Remainder {
 public:
  virtual ~Remainder() = default;

  // Returns whether it is done. It never waits.
  virtual bool finish() = 0;
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;
};

// The parts of a communicator that its paths use.
struct PathWiring {
  const Membership& membership;
  const Settings& settings;
  const Topology& topology;
  const Policy& policy;
  Links& links;
  Counters& counters;
  Remainder*& remainder;  // A path puts its own here.
};

}  // namespace unisono::impl
