#include "control/monitor.h"

namespace unisono::impl {
namespace {

constexpr Seconds kTick = 20ms;

}  // namespace

Monitor::Monitor(const Health& health, std::function<void()> on_failure)
    : health_(health), on_failure_(std::move(on_failure)) {
  std::future<void> started = started_.get_future();
  thread_ = start_thread("unisono-monitor", [this] { run(); });
  try {
    started.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

Monitor::~Monitor() {
  stopping_ = 1;
  futex_wake(stopping_);
  thread_.join();
}

void Monitor::run() {
  Health::Seat& own = health_.own();
  try {
    own.life.hold();
  } catch (...) {
    started_.set_exception(std::current_exception());
    return;
  }
  own.presence = Health::Presence::present;
  started_.set_value();
  for (bool last = false; !last; futex_wait(stopping_, 0, kTick)) {
    last = stopping_ != 0;
    own.heartbeat = Clock::now().time_since_epoch().count();
    try {
      if (!health_.failed()) check_next_neighbour();
      if (health_.failed() && on_failure_) std::exchange(on_failure_, nullptr)();
    } catch (...) {
      health_.report(current_error());
    }
  }
  own.presence = Health::Presence::left;
  own.life.release();
  health_.doorbells().ring_all();
}

// Whoever dies, some living rank has a dead one next, so one look per rank covers the host.
void Monitor::check_next_neighbour() const {
  const std::vector<int>& neighbours = health_.roster().neighbours;
  for (size_t distance = 1; distance < neighbours.size(); ++distance) {
    const size_t index = (health_.own_seat() + distance) % neighbours.size();
    Health::Seat& seat = health_.seat(int(index));
    if (seat.presence != Health::Presence::present) continue;
    if (!seat.life.held() && seat.presence == Health::Presence::present) {
      health_.report(
          {UNISONO_RANK_LOST, fmt::format("{} died, or exited without destroying {}",
                                          health_.roster().describe(neighbours[index]), health_.quoted_name())});
    }
    return;
  }
}

}  // namespace unisono::impl
