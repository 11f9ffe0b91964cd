#pragma once

#include <condition_variable>
#include <thread>

#include "runtime/liveness.h"
#include "runtime/network.h"

namespace unisono::impl {

// The thread that shows others that this process lives, finds the deaths of others, serves the networks, and tells the
// endpoints. It runs none of the program's code, and its work while nothing happens does not grow with their number.
class Monitor {
 public:
  static constexpr Seconds kTick = 20ms;

  Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // One for each choice of interfaces and rules, which lasts as long as the monitor.
  Network& network_on(const std::vector<Interface>& interfaces, bool named, const NetworkRules& rules);

  // The tables that this process is in, the largest first. It stays in one for as long as anybody holds it.
  [[nodiscard]] std::vector<std::shared_ptr<LivenessTable>> liveness_tables() const;
  // Returns once the process is in it. Only the first of a process's ranks makes it.
  std::shared_ptr<LivenessTable> enter(uint64_t identity, const std::function<std::unique_ptr<LivenessTable>()>& make);

  void attach(EndpointId id, Endpoint& endpoint);
  void start_ticks(Endpoint& endpoint);
  // No call of the endpoint is under way afterwards.
  void detach(EndpointId id);
  // Makes it inspect all endpoints at once. It takes no lock, so an endpoint may ask while it is being called.
  void request_inspection();

 private:
  void run();
  void take_turn(Stopwatch& since_tick);
  bool tend_tables(bool is_tick);
  // What it throws ends that endpoint alone.
  template <class Visit>
  static void visit(Endpoint& endpoint, const Visit& action);

  Alarm alarm_;
  std::atomic<bool> inspection_wanted_ = false;
  std::atomic<bool> stopping_ = false;

  mutable std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Network>> networks_;
  std::vector<std::shared_ptr<LivenessTable>> tables_;
  std::optional<Error> entry_failure_;
  std::condition_variable entered_;

  std::mutex endpoints_mutex_;
  std::unordered_map<EndpointId, Endpoint*> endpoints_;
  std::set<Endpoint*> ticking_;

  std::thread thread_;
};

}  // namespace unisono::impl
