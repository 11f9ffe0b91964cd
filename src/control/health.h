#pragma once

#include <atomic>
#include <optional>

#include "base/published.h"
#include "control/roster.h"
#include "control/standing.h"
#include "os/life_lock.h"
#include "transport/doorbells.h"

namespace unisono::impl {

// What the ranks of a host know of each other, in shared memory: who is alive, how far each has come, and the first
// failure, which ends the communicator for all. Any thread may use it.
class Health {
 public:
  enum class Stage : uint32_t { arriving, present, left };

  // Written only by its own rank.
  struct Seat {
    alignas(kCacheLine) std::atomic<uint64_t> calls_begun;
    std::atomic<uint32_t> using_peer_buffers;
    std::array<Published<Signature>, 32> history;  // By call number.
    alignas(kCacheLine) std::atomic<Stage> stage;
    std::atomic<Clock::rep> heartbeat;
    LifeLock life;
    Published<Bulletin> bulletin;
    std::atomic<bool> has_bulletin;
    std::atomic<bool> failure_claimed;
    unisono_status failure_status;
    FixedText<3 * kKiB> failure_text;
  };

  static size_t bytes_for(int seats);
  Health(std::byte* memory, const Roster& roster, std::string_view name, IdleHook idle);

  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] const Doorbells& doorbells() const { return doorbells_; }
  [[nodiscard]] const IdleHook& idle_hook() const { return idle_; }
  [[nodiscard]] int own_seat() const { return own_seat_; }
  [[nodiscard]] Seat& seat(int index) const { return seats_[index]; }
  [[nodiscard]] Seat& own() const { return seats_[own_seat_]; }

  void begin(const Call& call) const {
    own().history[call.number % own().history.size()].store(call.number, call.signature);
    own().calls_begun.store(call.number, std::memory_order_release);
  }
  void publish(const Bulletin& bulletin) const {
    own().bulletin.store(own().bulletin.version() + 1, bulletin);
    own().has_bulletin = true;
  }
  [[nodiscard]] bool is_dead(int seat) const;
  [[nodiscard]] Standing standing(int seat, uint64_t call_number) const;

  [[nodiscard]] bool failed() const { return failed_seat_->load() != 0; }
  void throw_if_failed() const {
    if (failed()) throw failure();
  }
  // A forked child has the communicator's objects, but neither its threads nor its shared memory.
  [[nodiscard]] bool inherited() const { return process_ != creator_; }
  void throw_if_inherited() const {
    if (inherited()) fail(UNISONO_INVALID_ARGUMENT, "a forked child cannot use its parent's communicator");
  }
  void throw_if_unusable() const {
    throw_if_inherited();
    throw_if_failed();
  }
  [[nodiscard]] Error failure() const;
  // Only the first failure is kept. Wakes every sleeper.
  void report(const Error& error) const;

  void abort(std::string_view reason) const;
  [[nodiscard]] Error death_of(int rank) const;

  // `call 412 on "world"`
  [[nodiscard]] std::string name_call(uint64_t number) const;
  [[nodiscard]] const std::string& quoted_name() const { return quoted_name_; }

 private:
  const Roster& roster_;
  const std::atomic<uint64_t>& process_ = process_identity();
  uint64_t creator_ = process_;
  std::string quoted_name_;
  IdleHook idle_;
  int own_seat_;
  std::atomic<int>* failed_seat_;  // Plus one, so that zero is none.
  Seat* seats_;
  Doorbells doorbells_;
};

}  // namespace unisono::impl
