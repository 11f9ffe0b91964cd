#pragma once

#include <deque>

#include "cuda/driver/waiting_streams.h"
#include "cuda/memory/virtual_memory.h"
#include "paths/gpu/gpu.h"
#include "paths/gpu/workspace.h"

namespace unisono::impl {

// A stretch of a stream in which it waits for other ranks, and what must stay until it is past that.
struct StreamWait {
  StreamWait(std::shared_ptr<Workspace> own, const Call& call, const Counter* first = nullptr,
             const Counter* last = nullptr)
      : workspace(std::move(own)), signature(call.signature), timeout(call.timeout), begun(first), ended(last) {}

  // For one that has no counters but these. Both return `flags`.
  StreamFlags& begin(StreamFlags& flags) const;
  StreamFlags& end(StreamFlags& flags) const;
  [[nodiscard]] bool is_over() const { return ended->lets_pass(mark); }

  std::shared_ptr<Workspace> workspace;
  Signature signature;
  Seconds timeout;
  std::vector<std::pair<int, bool>> messages{};  // Each one's peer, and whether it is a send.
  std::atomic<uint64_t> number = 0;              // Of a collective, once it has one.
  const Counter* begun;
  const Counter* ended;
  uint64_t mark = 1;  // What they count to.

  PinnedSlots::Slot slot{};
  std::vector<Counter*> gates{};  // In that.
  std::vector<std::shared_ptr<ExportableMemory>> bounces{};
  std::shared_ptr<const uint32_t> lane{};

  std::optional<Stopwatch> stalled{};
  bool has_warned = false;
};

// Keeps the time of a rank's streams, as the watchdog does that of its threads. Any thread may use it.
class StreamWatch {
 public:
  explicit StreamWatch(const GpuWiring& wiring);

  // A wait with its own counters, and `more_bytes` behind them in its slot.
  static constexpr size_t kCounterBytes = 2 * sizeof(Counter);
  static std::shared_ptr<StreamWait> make_wait(std::shared_ptr<Workspace> workspace, const Call& call,
                                               size_t more_bytes = 0);
  // Before it is enqueued.
  void add(std::shared_ptr<StreamWait> wait);
  void note_capture() { has_graphs_ = true; }
  [[nodiscard]] bool has_graphs() const { return has_graphs_; }

  // The end of every call. If streams stop at a failure, this is where. It may enqueue `flags`.
  void guard(Workspace& workspace, StreamFlags& flags, CUstream stream) const;
  [[nodiscard]] bool stops_streams() const { return wiring_.settings.gpu_failure == GpuFailure::stop; }
  // Whether a kernel on another stream may be unable to pass one that waits.
  [[nodiscard]] bool has_few_queues() const { return has_few_queues_; }
  // NCCL's abort waits for the whole GPU, and until then no other thread can launch a trap.
  void note_nccl() { has_nccl_ = true; }
  [[nodiscard]] bool guards_have_traps() const { return has_few_queues_ || has_nccl_; }

  // For the monitor thread. Throws if a stream has waited too long.
  void examine();
  [[nodiscard]] bool has_waits();
  [[nodiscard]] bool has_collectives();
  // Those of this host whose streams have not reached a round of collectives.
  [[nodiscard]] std::vector<int> late_ranks(uint64_t mark) const;
  // After a failure, before which so many rounds of collectives were finished.
  [[nodiscard]] std::string describe_position(uint64_t finished);
  // The first collective that has a later mark.
  [[nodiscard]] std::optional<uint64_t> first_number_after(uint64_t mark);
  void open_gates();

  [[nodiscard]] std::string name_token(uint32_t token) const;

 private:
  using Waits = std::deque<std::shared_ptr<StreamWait>>;

  [[nodiscard]] bool has_open_waits() const;
  [[nodiscard]] bool can_forget(const StreamWait& wait) const;
  [[nodiscard]] std::string name(const StreamWait& wait) const;
  [[nodiscard]] std::string survey(const StreamWait& wait) const;
  void examine(StreamWait& wait) const;
  void examine_replay();

  GpuWiring wiring_;
  const Roster& roster_;
  bool has_few_queues_;
  std::atomic<bool> has_nccl_ = false;
  std::atomic<bool> has_graphs_ = false;
  std::mutex mutex_;
  Waits collectives_;
  Waits messages_;
  Stopwatch since_replay_moved_;
  // It must not wait for the mutex, under which a forgotten wait may take the last of a copier with it.
  WaitingStreams waiting_streams_{[this] {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return !lock || has_open_waits();
  }};
};

}  // namespace unisono::impl
