#pragma once

#include "runtime/attempt.h"
#include "runtime/widening.h"

namespace unisono::impl {

// Keeps a Bond to a peer supplied with sockets, one or more on each link, and says what became of the peer if it
// cannot. Either process dials what it misses.
//
// Whatever guards the bond must be held around every call that takes it.
class Line {
 public:
  enum class Verdict {
    none,
    absent,  // Nobody has ever answered, or the peer has dropped its end.
    closed,  // It had sockets. They have ended, and there are no new ones to be had.
  };

  explicit Line(Purpose purpose) : purpose_(purpose) {}

  // From now on it dials a socket of its own, even if the peer has dialed one.
  void insist() { insists_ = true; }
  void adopt(Bond& bond, Socket socket, StrandName name, bool is_dialed, bool is_senior);
  // Does what can be done without waiting. With `is_check` it also measures. Sets `obstacle` if it cannot dial.
  void tend(Bond& bond, Ways& ways, const Station& own, bool is_check, std::optional<Error>& obstacle);
  void prepare(std::vector<pollfd>& interests, Seconds& timeout) const;
  void stop_dialing() { attempts_.clear(); }

  [[nodiscard]] bool has_connected() const { return has_connected_; }
  [[nodiscard]] bool is_busy() const { return is_busy_; }
  [[nodiscard]] bool is_dialing() const { return !attempts_.empty(); }
  [[nodiscard]] bool may_be_dropped() const;
  [[nodiscard]] Verdict verdict() const { return verdict_; }
  // Zero while the peer's machine answers.
  [[nodiscard]] Seconds unreachable_for() const;

 private:
  [[nodiscard]] bool lacks(const Bond& bond, StrandName name) const;
  [[nodiscard]] std::set<StrandName> missing(const Bond& bond, const Ways& ways) const;
  void dial(Bond& bond, Ways& ways, const Station& own, std::optional<Error>& obstacle);
  void check(Bond& bond, const Ways& ways, const Station& own);
  void note_reach(const Bond& bond, bool is_excused);
  [[nodiscard]] Verdict judge(const Bond& bond, const Ways& ways) const;

  Purpose purpose_;
  bool insists_ = false;
  bool has_connected_ = false;
  std::map<StrandName, Attempt> attempts_;
  Widening widening_;
  unsigned checks_ = 0;
  uint64_t moved_ = 0;  // Until the last check.
  bool is_busy_ = false;
  std::optional<Seconds> unanswered_since_;
  std::optional<Stopwatch> accepted_for_;
  Verdict verdict_ = Verdict::none;
};

}  // namespace unisono::impl
