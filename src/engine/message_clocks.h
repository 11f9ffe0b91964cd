#pragma once

#include <unordered_map>

#include "engine/queue.h"

namespace unisono::impl {

// A clock for each message that can time out. Nothing here runs when a message moves: its progress is a count that is
// sampled now and then, so thousands of idle messages cost next to nothing.
class MessageClocks {
 public:
  // Unless it has one.
  void start(Operation& operation) {
    const auto [entry, is_new] = clocks_.try_emplace(&operation);
    if (is_new) entry->second.place = due_.emplace(Seconds{}, &operation);
  }

  void stop(Operation& operation) {
    if (clocks_.empty()) return;
    if (const auto entry = clocks_.extract(&operation)) due_.erase(entry.mapped().place);
  }

  [[nodiscard]] bool runs_for(Operation& operation) const { return clocks_.contains(&operation); }

  void clear() {
    clocks_.clear();
    due_.clear();
  }

  [[nodiscard]] Seconds time_to_next() const { return due_.empty() ? 1h : due_.begin()->first - running_time(); }

  // For each that is due: samples `progress(operation)`, and calls `check(operation, stalled, last_stall)`.
  template <class Sample, class Check>
  void check_due(const Sample& progress, const Check& check) {
    // A stall is noticed late by at most this share of the timeout.
    constexpr int kSamplesPerTimeout = 16;
    if (due_.empty()) return;
    for (const Seconds now = running_time(); due_.begin()->first <= now;) {
      Operation& operation = *due_.begin()->second;
      MessageClock& clock = clocks_.at(&operation);
      const uint64_t sample = progress(operation);
      if (std::exchange(clock.sample, sample) != sample) clock.last_progress = now;
      const Seconds stalled = now - clock.last_progress;
      check(operation, stalled, std::exchange(clock.last_stall, stalled));
      const Seconds timeout = operation.call.timeout;
      auto entry = due_.extract(due_.begin());
      entry.key() =
          now + std::clamp<Seconds>(
                    std::min(timeout / kSamplesPerTimeout, Watchdog::time_to_next_check(timeout, stalled)), 1ms, 1h);
      clock.place = due_.insert(std::move(entry));
    }
  }

 private:
  struct MessageClock {
    std::multimap<Seconds, Operation*>::iterator place;
    std::optional<uint64_t> sample;
    Seconds last_progress{};
    Seconds last_stall{};
  };

  std::unordered_map<Operation*, MessageClock> clocks_;
  std::multimap<Seconds, Operation*> due_;
};

}  // namespace unisono::impl
