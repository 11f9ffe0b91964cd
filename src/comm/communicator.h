#pragma once

#include <memory>

#include "comm/gpu_router.h"
#include "control/monitor.h"
#include "engine/request.h"

namespace unisono::impl {

// One rank's end of a communicator: it wires the layers together, and chooses each call's path.
class Communicator {
 public:
  // Collective. A failure on any rank is thrown on all.
  static std::unique_ptr<Communicator> create(Exchange& exchange, const Settings& settings, std::string_view name,
                                              uint64_t unaccounted = 0);

  [[nodiscard]] const Roster& roster() const { return assembly_.roster; }
  [[nodiscard]] int rank() const { return roster().rank; }
  [[nodiscard]] int size() const { return roster().size(); }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::string& name() const { return name_; }

  [[nodiscard]] Settings settings_for_offspring(Seconds timeout) const;
  [[nodiscard]] const Health& health() const { return health_; }
  [[nodiscard]] Inquiry inquiry() const { return {health_, network_.get()}; }
  [[nodiscard]] uint64_t finished_calls() const { return scheduler_->finished_collectives(); }
  // Ranks that earlier shrinking left out without proof that they are gone.
  [[nodiscard]] uint64_t unaccounted() const { return unaccounted_; }

  void end_for_shrinking();
  [[nodiscard]] uint64_t counter(unisono_counter which) const;

  // Also looks for failures that only the GPU knows of yet.
  void check() const;
  void abort(std::string_view reason) const;

  // Blocks until the call is complete.
  void run(Call& call);
  // Checks the call, and adds it to `request`.
  void defer(Call& call, Request& request);

  // Waits for enqueued GPU work and for sent data, frees the communicator, and throws if anything in it went wrong.
  static void destroy(std::unique_ptr<Communicator> communicator);

 private:
  struct Layout;

  Communicator(Exchange& exchange, Assembly assembly, const Layout& layout, Settings settings, Tuning tuning,
               std::string_view name);
  void greet() const;
  Path* prepare(Call& call);
  void add(Call& call, Path* path, Request& request);
  void tend() const;
  [[nodiscard]] bool gpu_is_busy() const;
  void finish_gpu_work();
  bool wait_for_gpu(Seconds limit);

  Settings settings_;
  std::string name_;
  uint64_t unaccounted_ = 0;
  Tuning tuning_;
  Log log_;
  Assembly assembly_;
  Health health_;
  std::unique_ptr<Network> network_;
  Counters counters_;
  std::unique_ptr<Tracer> tracer_;
  std::shared_ptr<Scheduler> scheduler_;
  Lockstep lockstep_;
  HostPaths host_;
  GpuRouter router_;
  std::shared_ptr<Request> staged_ahead_;  // The host's half of the latest call that was staged ahead.
  Monitor monitor_;
};

// Whether the call is for the GPU, by its options and its buffers.
bool wants_gpu(const Call& call);

}  // namespace unisono::impl
