#pragma once

#include "base/log.h"
#include "engine/links.h"
#include "membership/mismatch.h"

namespace unisono::impl {

// Looks into a call that is stuck: ends it if it can never finish or is out of time, and says who is to blame.
class Watchdog {
 public:
  Watchdog(const Membership& membership, const Links& links, Log log)
      : membership_(membership), links_(links), log_(log) {}

  // Each returns the error that should end the call, if there is one.
  //
  // Whether `rank` will never do its part. That holds only if the call is still stuck afterwards, since the rank may
  // have done it just before it left or died.
  [[nodiscard]] std::optional<Error> judge(const Call& call, int rank, Seconds stalled) const;
  // Also gives the warning when that is due. `last_stall` is what `stalled` was at the call's last check.
  std::optional<Error> check_time(const Call& call, const std::vector<int>& awaited, Seconds stalled,
                                  Seconds last_stall);
  // For a collective: a failure of the communicator, or either of the above.
  std::optional<Error> examine(const Call& call, const std::vector<int>& awaited, Seconds stalled);

  // How much longer a call may stall before check_time has something to do.
  static Seconds time_to_next_check(Seconds timeout, Seconds stalled);
  // Whether check_time asks about the awaited ranks for the sake of an error, and not of a warning.
  static bool is_about_to_time_out(const Call& call, Seconds stalled);

  [[nodiscard]] std::string name(const Call& call) const;

  // Ends the communicator with the exception being handled. The other ranks depend on this one, so it is theirs too.
  // Explaining a mismatch takes a moment, so it is over only once has_given_up says so.
  void give_up(const Call& call);
  bool has_given_up();

 private:
  [[nodiscard]] std::vector<std::string> survey(const Call& call, const std::vector<int>& awaited) const;

  const Membership& membership_;
  const Links& links_;
  Log log_;
  Seconds last_stall_{};
  std::optional<Stopwatch> since_warning_;
  std::unique_ptr<MismatchInquiry> inquiry_;
};

}  // namespace unisono::impl
