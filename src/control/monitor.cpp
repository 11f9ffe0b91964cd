#include "control/monitor.h"

namespace unisono::impl {
namespace {

constexpr Seconds kTick = 20ms;

}  // namespace

Monitor::Monitor(const Health& health, Network* network, std::function<void()> on_tick)
    : health_(health), network_(network), on_tick_(std::move(on_tick)) {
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
  if (network_ != nullptr) network_->wake();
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
  own.stage = Health::Stage::present;
  started_.set_value();
  for (bool last = false; !last;) {
    last = stopping_ != 0;
    own.heartbeat = Clock::now().time_since_epoch().count();
    try {
      tick(last);
    } catch (...) {
      health_.report(current_error());
      futex_wait(stopping_, 0, kTick);
    }
  }
  own.stage = Health::Stage::left;
  own.life.release();
  health_.doorbells().ring_all();
}

void Monitor::tick(bool last) {
  if (!health_.failed()) check_next_neighbour();
  on_tick_();
  if (network_ == nullptr) {
    futex_wait(stopping_, 0, kTick);
  } else if (last) {
    network_->take_leave();
  } else {
    network_->serve(kTick);
  }
}

// Whoever dies, some living rank has a dead one next, so one look per rank covers the host.
void Monitor::check_next_neighbour() const {
  const std::vector<int>& neighbours = health_.roster().neighbours;
  for (size_t distance = 1; distance < neighbours.size(); ++distance) {
    const size_t index = (health_.own_seat() + distance) % neighbours.size();
    if (health_.seat(int(index)).stage != Health::Stage::present) continue;
    if (health_.is_dead(int(index))) health_.report(health_.death_of(neighbours[index]));
    return;
  }
}

}  // namespace unisono::impl
