#pragma once

#include "paths/gpu/ahead/launch_queue.h"
#include "paths/gpu/ahead/message_link.h"
#include "paths/gpu/ahead/queue_budget.h"
#include "paths/gpu/message_wait.h"

namespace unisono::impl {

// The messages of one request on one communicator, as one step of a stream. As in NCCL, none of them waits for another.
//
// On a shared GPU the stream first says of every send that its data is there, then takes what it receives, and at last
// waits until its long sends have been taken. A short send is copied into a ring in host memory, and a lone one of
// middle length into one on the GPU, and so needs no receive to go on.
class MessageLaunch final : public LaunchQueue::Entry {
 public:
  // The bits of Enqueueing::note. The rest hold a place in the host ring, or else the way.
  static constexpr uint16_t kIsPlanned = 2;
  static constexpr uint16_t kIsInHostRing = 4;
  static constexpr int kNoteShift = 3;

  enum class Stage : uint8_t { postponed, planned, enqueued };

  struct Message {
    Call* call;  // The caller's, which lives until the launch is enqueued.
    MessageLink* link;
    int peer;
    bool sends;
    size_t bytes;
    std::atomic<MessageWay> way;
    bool is_bound = way != MessageWay::unknown;  // It had its way from the start, and cannot leave it.
    uint64_t question = 0;
    bool is_matched = !is_bound;  // Only for a launch that is not direct. A way is found after the match.

    // From its plan.
    uint16_t note = 1;
    uint64_t number = 0;
    CUdeviceptr own = 0;
    CUdeviceptr copy = 0;  // In device memory, where a send's data goes first.
    std::byte* ring_place = nullptr;
    uint64_t previous = 0;  // See RingCursor.
    BufferHandle handle{};
    bool waits_until_taken = false;
    bool is_relayed = false;
    size_t gate = 0;

    // From the host half of a receive.
    CUdeviceptr source = 0;
    std::atomic<bool> has_source = false;
  };

  MessageLaunch(GpuResources& resources, LaunchQueue& queue, QueueBudget& budget, std::shared_ptr<Workspace> workspace,
                bool is_captured)
      : Entry(queue),
        resources_(resources),
        budget_(budget),
        workspace_(std::move(workspace)),
        is_captured_(is_captured) {}

  // Whether it must keep its stream from waiting, and whether it must not give it any work yet. See QueueBudget.
  [[nodiscard]] bool needs_patience() const;
  [[nodiscard]] bool lacks_queue() const;
  // The rest is in the workspace's context. It needs every message's way, and to be first.
  void plan();
  Steps enqueue() override;
  void end_call() override;

  // For the host halves. The first moves a launch that is not direct as far as it can go.
  void advance_if_postponed();
  void note_ways();
  // For a receive whose peer has agreed. On a shared GPU, `note` and `handle` are the send's.
  Steps open_gate(Message& message, uint16_t note, BufferHandle handle);
  [[nodiscard]] bool is_over() const { return !wait_ || wait_->is_over(); }

  std::deque<Message> messages;
  std::atomic<Stage> stage = Stage::postponed;

 private:
  static constexpr size_t kLongestShortMessage = 64 * kKiB;
  // Each receive has one: a gate, and the table of its kernel.
  static constexpr size_t kGateBytes = sizeof(Counter) + TableLayout(1, false, Pattern::copies).end;

  [[nodiscard]] std::byte* gate_at(size_t gate) const {
    return wait_->slot.data() + StreamWatch::kCounterBytes + gate * kGateBytes;
  }
  [[nodiscard]] Counter& gate_of(size_t gate) const { return *reinterpret_cast<Counter*>(gate_at(gate)); }
  [[nodiscard]] const MappedPages& pages_of(const Message& message) const {
    return workspace_->pages_of(*message.link->area);
  }
  [[nodiscard]] bool has_work() const { return sends_.size() + receives_.size() + by_nccl_.size() != 0; }
  static KernelArguments copy_for(const Message& message);

  [[nodiscard]] bool is_single() const;
  [[nodiscard]] bool is_single_that_waits() const;
  // Stands for its stream in the budget. A call without one borrows its own.
  [[nodiscard]] const void* stream_key() const {
    const void* const stream = messages.front().call->stream;
    return stream != nullptr ? stream : this;
  }
  void take_queue();
  void plan_send(Message& message, size_t& short_bytes, std::map<MessageLink*, size_t>& bounced);
  void plan_bounces(const std::map<MessageLink*, size_t>& bounced);
  void plan_receives();
  void plan_on_shared_gpu(Message& message);
  void plan_wait(const std::map<MessageLink*, size_t>& bounced);

  Steps enqueue_in_context();
  Steps enqueue_work();
  void join(CUstream waiter, CUstream awaited) const;
  CUstream join_streams();
  void follow_other_streams(StreamFlags& flags, CUstream stream) const;
  [[nodiscard]] bool must_fork() const;
  void wait_for_the_rest(StreamFlags& flags, CUstream stream) const;
  NcclTransfer transfer_for(const Message& message, CUstream stream, bool forks);
  void enqueue_sends(StreamFlags& flags, CUstream stream);
  Steps enqueue_receives(StreamFlags& flags, CUstream stream);
  void enqueue_receive(const Message& message, StreamFlags& flags, CUstream stream);
  void take_by_table(size_t gate, size_t bytes, StreamFlags& flags, CUstream stream);
  Steps wait_in_host_half(StreamFlags& flags, CUstream stream);
  Steps call_nccl(StreamFlags& flags, CUstream stream, bool forks);

  GpuResources& resources_;
  QueueBudget& budget_;
  std::shared_ptr<Workspace> workspace_;
  bool is_captured_;
  bool is_patient_ = false;
  std::vector<Message*> sends_;     // These two are on a shared GPU,
  std::vector<Message*> receives_;  // and in the order of the stream.
  std::vector<Message*> by_nccl_;
  size_t relayed_ = 0;
  size_t next_relay_ = 0;
  std::shared_ptr<StreamWait> wait_;
  std::vector<CUstream> streams_;
  std::vector<SideStream*> forked_;
  std::shared_ptr<SideStream> own_stream_;
  Steps postponed_;
};

}  // namespace unisono::impl
