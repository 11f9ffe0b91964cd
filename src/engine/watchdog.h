#pragma once

#include "base/log.h"
#include "control/inquiry.h"
#include "engine/channels.h"

namespace unisono::impl {

// Looks into a call that is stuck: ends it if it can never finish or is out of time, and says who is to blame.
class Watchdog {
 public:
  Watchdog(const Health& health, Inquiry inquiry, const Channels& channels, Log log)
      : health_(health), inquiry_(inquiry), channels_(channels), log_(log) {}

  // Returns the error that should end the call, if there is one. It holds only if the call is still stuck afterwards,
  // since a rank may have done its part just before it left or died.
  std::optional<Error> examine(const Call& call, const std::vector<int>& awaited, Seconds stalled);

  // Ends the communicator with the exception being handled. The other ranks depend on this one, so it is theirs too.
  void give_up(const Call& call) const;

 private:
  [[nodiscard]] std::optional<Error> judge(const Call& call, int rank, Seconds stalled) const;
  [[nodiscard]] std::vector<std::string> survey(const Call& call, const std::vector<int>& awaited) const;
  [[nodiscard]] std::string name(const Call& call) const;

  const Health& health_;
  Inquiry inquiry_;
  const Channels& channels_;
  Log log_;
  Seconds last_stall_{};
};

}  // namespace unisono::impl
