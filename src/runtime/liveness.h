#pragma once

#include <atomic>

#include "memory/region.h"
#include "os/life_lock.h"

namespace unisono::impl {

// Which processes of a host are alive, in memory that they share. All communicators among them use the one table, so
// watching them costs the same however many there are.
class LivenessTable {
 public:
  static size_t bytes_for(int entries) { return size_t(entries) * sizeof(Entry); }
  LivenessTable(std::unique_ptr<Region> region, uint64_t identity, int own_entry, uint64_t wake_name);

  [[nodiscard]] uint64_t identity() const { return identity_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int own_entry() const { return own_; }

  // For any thread:
  [[nodiscard]] bool is_dead(int entry) const;
  // Stopped, or starved of CPU.
  [[nodiscard]] bool is_silent(int entry) const;
  // Makes that process inspect all its endpoints at its next tick.
  void alert(int entry) const { ++entries_[entry].alerts; }
  // Of its progress thread's socket.
  [[nodiscard]] uint64_t wake_name(int entry) const { return entries_[entry].wake_name; }
  [[nodiscard]] bool is_entered() const { return entries_[own_].stage == Stage::present; }

  // For the monitor thread, whose life stands for that of the process:
  void enter();
  void leave();
  // Returns whether this process has been alerted.
  bool tick();

 private:
  enum class Stage : uint32_t { absent, present, dead };

  struct Entry {
    alignas(kCacheLine) std::atomic<Stage> stage;
    std::atomic<uint32_t> alerts;
    std::atomic<uint64_t> wake_name;
    std::atomic<Clock::rep> heartbeat;
    LifeLock life;
  };

  void beat() const { entries_[own_].heartbeat = Clock::now().time_since_epoch().count(); }

  std::unique_ptr<Region> region_;
  Entry* entries_;
  int size_;
  uint64_t identity_;
  int own_;
  uint32_t alerts_seen_ = 0;
};

}  // namespace unisono::impl
