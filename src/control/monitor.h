#pragma once

#include <functional>
#include <future>
#include <thread>

#include "control/network.h"

namespace unisono::impl {

// A rank's control thread. It shows the neighbours that this rank lives, and reports the death of the next one, and
// serves the network.
class Monitor {
 public:
  // `on_tick` runs on the control thread. What it throws ends the communicator.
  Monitor(const Health& health, Network* network, std::function<void()> on_tick);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  // Marks this rank as having left in good order.
  ~Monitor();

 private:
  void run();
  void tick(bool last);
  void check_next_neighbour() const;

  const Health& health_;
  Network* network_;
  std::function<void()> on_tick_;
  std::promise<void> started_;
  std::atomic<uint32_t> stopping_ = 0;
  std::thread thread_;
};

}  // namespace unisono::impl
