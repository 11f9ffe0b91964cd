#pragma once

#include "base/log.h"
#include "control/health.h"
#include "engine/path.h"

namespace unisono::impl {

// Looks into a call that is stuck: ends it if it can never finish or is out of time, and says who is to blame.
class Watchdog {
 public:
  Watchdog(const Health& health, Log log) : health_(health), log_(log) {}

  // Returns the error that should end the call, if there is one. It holds only if the call is still stuck afterwards,
  // since a rank may have done its part just before it left or died.
  std::optional<Error> examine(const Call& call, const Path& path, Seconds stalled);

 private:
  [[nodiscard]] std::string explain(const Call& call, const std::vector<int>& awaited, Seconds stalled) const;

  const Health& health_;
  Log log_;
  uint64_t warned_call_ = 0;
};

}  // namespace unisono::impl
