#include "runtime/liveness.h"

namespace unisono::impl {

LivenessTable::LivenessTable(std::unique_ptr<Region> region, uint64_t identity, int own_entry, uint64_t wake_name)
    : region_(std::move(region)),
      entries_(reinterpret_cast<Entry*>(region_->base())),
      size_(int(region_->bytes() / sizeof(Entry))),
      identity_(identity),
      own_(own_entry) {
  entries_[own_].wake_name = wake_name;
}

void LivenessTable::enter() {
  entries_[own_].life.hold();
  beat();
  entries_[own_].stage = Stage::present;
}

// It says so before it lets go of the lock, and is_dead looks again after it has found the lock free.
void LivenessTable::leave() {
  if (entries_[own_].stage.exchange(Stage::absent) == Stage::present) entries_[own_].life.release();
}

// Whoever finds a death first tells all, since only one process watches each.
bool LivenessTable::is_dead(int entry) const {
  Entry& other = entries_[entry];
  Stage stage = other.stage;
  if (stage != Stage::present || entry == own_ || other.life.held()) return stage == Stage::dead;
  if (!other.stage.compare_exchange_strong(stage, Stage::dead)) return stage == Stage::dead;
  for (int each = 0; each < size_; ++each) alert(each);
  return true;
}

bool LivenessTable::is_silent(int entry) const {
  constexpr Seconds kLongestSilence = 250ms;
  return entry != own_ &&
         Clock::now().time_since_epoch() - Clock::duration(entries_[entry].heartbeat) > kLongestSilence;
}

// Whoever dies, some running process has a dead one next, so one look per process covers the host.
bool LivenessTable::tick() {
  beat();
  for (int distance = 1; distance < size_; ++distance) {
    const int entry = (own_ + distance) % size_;
    if (entries_[entry].stage == Stage::present && !is_dead(entry) && !is_silent(entry)) break;
  }
  const uint32_t alerts = entries_[own_].alerts;
  return std::exchange(alerts_seen_, alerts) != alerts;
}

}  // namespace unisono::impl
