#pragma once

#include <atomic>
#include <optional>

#include "base/call.h"
#include "control/doorbells.h"
#include "control/roster.h"
#include "os/life_lock.h"

namespace unisono::impl {

// What the ranks of a host know of each other, in shared memory: who is alive, how far each has come, and the first
// failure, which ends the communicator for all. Any thread may use it.
class Health {
 public:
  enum class Presence : uint32_t { arriving, present, left };

  // Written only by its own rank.
  struct Seat {
    alignas(kCacheLine) std::atomic<uint64_t> calls_begun;
    std::atomic<uint32_t> using_peer_buffers;
    alignas(kCacheLine) std::atomic<Presence> presence;
    std::atomic<Clock::rep> heartbeat;
    LifeLock life;
    std::atomic<bool> failure_claimed;
    unisono_status failure_status;
    FixedText<3 * kKiB> failure_text;
  };

  static size_t bytes_for(int seats);
  Health(std::byte* memory, const Roster& roster, std::string_view name);

  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] const Doorbells& doorbells() const { return doorbells_; }
  [[nodiscard]] int own_seat() const { return own_seat_; }
  [[nodiscard]] Seat& seat(int index) const { return seats_[index]; }
  [[nodiscard]] Seat& own() const { return seats_[own_seat_]; }

  [[nodiscard]] bool failed() const { return failed_seat_->load() != 0; }
  void throw_if_failed() const {
    if (failed()) throw failure();
  }
  [[nodiscard]] Error failure() const;
  // Only the first failure is kept. Wakes every sleeper.
  void report(const Error& error) const;

  // `call 412 on "world"`
  [[nodiscard]] std::string name_call(uint64_t number) const;
  [[nodiscard]] const std::string& quoted_name() const { return quoted_name_; }

 private:
  const Roster& roster_;
  std::string quoted_name_;
  int own_seat_;
  std::atomic<int>* failed_seat_;  // Plus one, so that zero is none.
  Seat* seats_;
  Doorbells doorbells_;
};

// `calls` holds, by rank, the signatures that are known.
Error mismatch_error(const Health& health, uint64_t call_number, std::span<const std::optional<Signature>> calls);

}  // namespace unisono::impl
