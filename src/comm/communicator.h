#pragma once

#include <memory>

#include "comm/gpu_dispatch.h"
#include "engine/request.h"
#include "growth/lineage.h"

namespace unisono::impl {

// One rank's end of a communicator: a membership, and the paths and queues of its calls. Threads, sockets and what is
// known of other processes belong to the context.
class Communicator final : private Endpoint {
 public:
  // Both are collective, and a failure on any rank is thrown on all. The second is for the listed ranks of `parent`.
  static std::unique_ptr<Communicator> create(Exchange& exchange, const Settings& settings, std::string_view name,
                                              const Patience& patience);
  static std::unique_ptr<Communicator> create_from(const Communicator& parent, std::span<const int> ranks,
                                                   Exchange& exchange, const Settings& settings, std::string_view name);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override;

  [[nodiscard]] const Membership& membership() const { return membership_; }
  [[nodiscard]] const Roster& roster() const { return membership_.roster; }
  [[nodiscard]] int rank() const { return roster().rank; }
  [[nodiscard]] int size() const { return roster().size(); }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // For what may outlive the communicator. While it is locked, the communicator stays.
  [[nodiscard]] const std::weak_ptr<Scheduler>& scheduler() const { return scheduler_.handle(); }
  [[nodiscard]] Scheduler::Stay stay() { return Scheduler::Stay(scheduler_); }
  // Only during a stay.
  void throw_if_being_destroyed() const {
    if (is_being_destroyed()) throw scheduler_.destroyed_in_flight();
  }
  [[nodiscard]] bool is_being_destroyed() const { return scheduler_.is_being_destroyed(); }

  [[nodiscard]] Settings settings_for_offspring(Seconds timeout) const;
  [[nodiscard]] uint64_t finished_calls() const { return scheduler_.finished_collectives(); }
  // How many subsets this rank's threads are making.
  std::atomic<int>& subsets_under_way() { return subsets_under_way_; }

  [[nodiscard]] const Lineage& lineage() const { return lineage_; }
  void continue_lineage(Lineage lineage);
  void end_lineage();
  // What newcomers need in order to find the job. Any thread may ask.
  [[nodiscard]] unisono_id id_for_newcomers() const;
  // Throws unless it may shrink or grow.
  void require_no_successor() const;
  void end_for_shrinking();
  [[nodiscard]] uint64_t counter(unisono_counter which);
  [[nodiscard]] size_t device_bytes() const { return gpu_.gpu() != nullptr ? gpu_.gpu()->device_bytes() : 0; }

  // Without those whose GPU work a failure has cancelled.
  [[nodiscard]] uint64_t calls_with_results() const;

  // Also looks for failures that only the GPU knows of yet. Unless it is only `watching`, the program then counts as
  // knowing of them.
  void check(bool watching = false) const;
  void abort(std::string_view reason) const;
  // See GpuDispatch::join_now.
  void join_gpus(void* context) { gpu_.join_now(context); }

  // See Gpu::serve_window. The monitor thread runs `watch` at every tick, so that must outlive the communicator too.
  WindowStreams& serve_window(void* context, std::span<std::byte> board, const std::function<void()>& watch);
  [[nodiscard]] bool gpu_is_busy() const;

  // Blocks until the call is complete.
  void run(Call& call);
  // Returns whether the message has gone; if not, nothing has happened.
  bool send_at_once(Call& call);
  // Checks the call, and adds it to `request`.
  void defer(Call& call, Request& request);

  // Waits for enqueued GPU work and for sent data, frees the communicator, and throws if anything in it went wrong.
  static void destroy(std::unique_ptr<Communicator> communicator);
  // Only the farewell of that, and only if no GPU work is left, which the end of the process would cut short.
  void leave_at_exit();

 private:
  struct Layout;
  // Programs repeat their calls, and a short one's time is mostly that of its instructions.
  struct LatestRoute {
    Signature signature;
    Route route;
    Path* path = nullptr;
  };

  Communicator(Assembly assembly, const Layout& layout, Settings settings, std::string_view name);
  static std::unique_ptr<Communicator> set_up(Exchange& exchange, const Settings& settings, std::string_view name,
                                              const Patience& patience, const std::function<Assembly()>& assemble);
  void greet() const;
  Path* prepare(Call& call, Route& chosen);
  void stage_ahead(Call& call, Path* path, const Route& chosen);
  void run_over_supplied_transport(Call& call);
  void add(Call& call, Path* path, const Route& chosen, Request& request);
  void finish_gpu_work();
  bool wait_for_gpu(Seconds limit);

  void inspect() override;
  void hear(const NoteHeader& header, std::string_view text) override;
  void tick() override;
  void end_with(const Error& error) override { membership_.failure.report(error); }

  decltype(Settings::transports) allowed_transports_;  // By the user. These ranks may have to do with fewer.
  Settings settings_;
  std::string name_;
  std::atomic<int> subsets_under_way_ = 0;
  mutable std::mutex lineage_mutex_;  // For changing it, and for other threads.
  Lineage lineage_;
  Membership membership_;
  Log log_;
  Topology topology_;
  Policy policy_;
  Counters counters_;
  std::unique_ptr<Tracer> tracer_;
  Scheduler scheduler_;
  PathWiring wiring_;
  Lockstep lockstep_;
  HostPaths host_;
  GpuJoining gpu_joining_;
  GpuDispatch gpu_;
  std::atomic<const std::function<void()>*> window_watch_ = nullptr;
  LatestRoute latest_;
  std::shared_ptr<Request> staged_ahead_;  // The host's half of the latest call that was staged ahead.
};

// What all ranks must agree on, in one spelling.
std::string shared_settings(const Settings& settings);

// Whether the call is for the GPU, by its options and its buffers.
[[gnu::always_inline]] inline bool wants_gpu(const Call& call) {
  if (call.stream != nullptr) return true;
  const bool has_data = call.block_bytes() != 0 || info(call.collective).lengths != Lengths::equal;
  if (!has_data || call.memory != UNISONO_MEMORY_DETECT) return has_data && call.memory == UNISONO_MEMORY_CUDA;
  return cuda_is_loaded() && (is_gpu_memory(call.in) || (call.out != call.in && is_gpu_memory(call.out)));
}

}  // namespace unisono::impl
