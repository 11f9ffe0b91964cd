#include "runtime/monitor.h"

#include "os/process.h"

namespace unisono::impl {

Monitor::Monitor() : thread_(start_thread("unisono-monitor", [this] { run(); })) {}

Monitor::~Monitor() {
  stopping_ = true;
  alarm_.ring();
  thread_.join();
}

Network& Monitor::network_on(const std::vector<Interface>& interfaces, bool named, const NetworkRules& rules) {
  std::string key = pack(named, rules.encrypt, rules.ports);
  for (const Interface& interface : interfaces) key += pack(interface.address);
  const std::scoped_lock lock(mutex_);
  if (!networks_.contains(key)) networks_.emplace(key, std::make_unique<Network>(interfaces, named, rules, alarm_));
  alarm_.ring();
  return *networks_.at(key);
}

std::vector<std::shared_ptr<LivenessTable>> Monitor::liveness_tables() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<LivenessTable>> tables = tables_;
  std::erase_if(tables, [](const auto& table) { return !table->is_entered(); });
  std::stable_sort(tables.begin(), tables.end(), [](const auto& a, const auto& b) { return a->size() > b->size(); });
  return tables;
}

std::shared_ptr<LivenessTable> Monitor::enter(uint64_t identity,
                                              const std::function<std::unique_ptr<LivenessTable>()>& make) {
  // The kernel marks no more than 2,048 locks of a thread that dies.
  constexpr size_t kMostTables = 2000;
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(tables_, identity, &LivenessTable::identity);
  if (found == tables_.end() && tables_.size() == kMostTables) {
    fail(UNISONO_UNSUPPORTED, "a process can be in at most {} unrelated sets of processes on its host", kMostTables);
  }
  std::shared_ptr<LivenessTable> table = found != tables_.end() ? *found : tables_.emplace_back(make());
  alarm_.ring();
  entered_.wait(lock, [&] { return table->is_entered() || entry_failure_; });
  if (!table->is_entered()) throw Error(*entry_failure_);
  return table;
}

void Monitor::attach(EndpointId id, Endpoint& endpoint) {
  const std::scoped_lock lock(endpoints_mutex_);
  endpoints_[id] = &endpoint;
}

void Monitor::start_ticks(Endpoint& endpoint) {
  const std::scoped_lock lock(endpoints_mutex_);
  ticking_.insert(&endpoint);
}

void Monitor::detach(EndpointId id) {
  const std::scoped_lock lock(endpoints_mutex_);
  if (const auto entry = endpoints_.extract(id)) ticking_.erase(entry.mapped());
}

void Monitor::request_inspection() {
  if (!inspection_wanted_.exchange(true)) alarm_.ring();
}

template <class Visit>
void Monitor::visit(Endpoint& endpoint, const Visit& action) {
  try {
    action();
  } catch (...) {
    endpoint.end_with(current_error());
  }
}

// New holders of a table take it under this lock, so one that only the monitor holds stays so.
bool Monitor::tend_tables(bool is_tick) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(tables_, [](const std::shared_ptr<LivenessTable>& table) {
    const bool is_unused = table.use_count() == 1;
    if (is_unused) table->leave();
    return is_unused;
  });
  bool alerted = false;
  for (const std::shared_ptr<LivenessTable>& table : tables_) {
    if (!table->is_entered()) {
      try {
        table->enter();
      } catch (const Error& error) {
        entry_failure_ = error;
      }
      entered_.notify_all();
    }
    alerted |= is_tick && table->tick();
  }
  return alerted;
}

void Monitor::take_turn(Stopwatch& since_tick) {
  std::vector<Network*> networks;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, network] : networks_) networks.push_back(network.get());
  }
  std::vector interests{alarm_.interest()};
  Seconds timeout = kTick - since_tick.elapsed();
  for (Network* network : networks) network->prepare(interests, timeout);
  wait_for_any(interests, timeout);
  if (interests.front().revents != 0) alarm_.clear();
  const bool is_tick = since_tick.elapsed() >= kTick;
  if (is_tick) since_tick = {};

  bool inspects = tend_tables(is_tick);
  for (Network* network : networks) {
    inspects |= network->serve(interests, is_tick, [this](const NoteHeader& header, std::string_view text) {
      const std::scoped_lock lock(endpoints_mutex_);
      const auto found = endpoints_.find(header.to);
      if (found != endpoints_.end()) visit(*found->second, [&] { found->second->hear(header, text); });
    });
  }
  const std::scoped_lock lock(endpoints_mutex_);
  if (inspection_wanted_.exchange(false) || inspects) {
    for (const auto& entry : endpoints_) visit(*entry.second, [&] { entry.second->inspect(); });
  }
  if (!is_tick) return;
  for (Endpoint* endpoint : ticking_) visit(*endpoint, [&] { endpoint->tick(); });
}

void Monitor::run() {
  for (Stopwatch since_tick; !stopping_;) {
    try {
      take_turn(since_tick);
    } catch (...) {
      const std::scoped_lock lock(endpoints_mutex_);
      for (const auto& [id, endpoint] : endpoints_) endpoint->end_with(current_error());
      std::this_thread::sleep_for(kTick);
    }
  }
  for (const std::shared_ptr<LivenessTable>& table : tables_) table->leave();
}

}  // namespace unisono::impl
