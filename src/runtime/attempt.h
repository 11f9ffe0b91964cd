#pragma once

#include "runtime/ways.h"
#include "transport/dialer.h"

namespace unisono::impl {

// Dials one socket to a peer until it has one, however long that takes. It begins afresh more often than TCP would
// repeat itself, so that a link that comes back is found within a second.
class Attempt {
 public:
  // With no `way` it tries all of the peer's addresses.
  Attempt(std::optional<Ways::Way> way, const Greeting& greeting) : way_(way), greeting_(greeting) {}

  // Does what can be done without waiting. Throws if the process has no descriptor to spare, and may be tried again.
  Socket advance(Ways& ways, const Station& own);
  void prepare(std::vector<pollfd>& interests, Seconds& timeout) const;

  // At the latest try, nobody listened there for this caller.
  [[nodiscard]] bool is_refused() const { return is_refused_; }
  // The machine has taken the connection, but the process does not answer.
  [[nodiscard]] bool is_accepted() const;
  // It has had its chance.
  [[nodiscard]] bool is_in_vain() const;
  // Otherwise the peer may have sent data on it already.
  [[nodiscard]] bool may_be_dropped() const;

 private:
  Socket search(Ways& ways, const Station& own);
  Socket call(const Ways::Way& way, Ways& ways, const Station& own);
  [[nodiscard]] Seconds pause() const;

  std::optional<Ways::Way> way_;
  Greeting greeting_;
  std::optional<Dialer> dialer_;
  std::optional<Connector> connector_;
  Stopwatch age_;
  Stopwatch since_;  // This try began, or the last one ended.
  int failures_ = 0;
  bool is_refused_ = false;
  bool was_turned_away_ = false;
};

}  // namespace unisono::impl
