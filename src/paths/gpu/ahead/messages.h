#pragma once

#include "paths/gpu/ahead/message_launch.h"

namespace unisono::impl {

// What one end of a message tells the other of going ahead.
struct AheadTerms {
  bool is_able = false;
  bool is_bound = false;
  bool is_single = false;
  MessageWay way = MessageWay::unknown;
};

// Messages that are enqueued before their peers have made them: the ways of their links, and their host halves.
//
// The first message between two ranks waits for its match, as NCCL's does for its connection, and finds the way. Later
// ones take that at once, and their host halves only check them and open their gates.
class AheadMessages {
 public:
  using Message = MessageLaunch::Message;

  AheadMessages(GpuResources& resources, LaunchQueue& queue) : resources_(resources), queue_(queue) {}

  void trust() { is_trusted_ = true; }
  void prepare(std::span<Call* const> calls, bool may_be_direct);

  // Null for a call that cannot go ahead. The rest is for host halves, and in the call's context.
  static MessageLaunch* launch_of(const Call& call) {
    return call.enqueueing != nullptr ? static_cast<MessageLaunch*>(call.enqueueing->launch.get()) : nullptr;
  }
  static bool both_are_planned(const Rendezvous& rendezvous);
  // Once the earlier messages of its link have their ways.
  static Steps find_terms(const Call& call, AheadTerms& terms);
  // For two ends that are able. Between GPUs, `can_use_nccl` is the same on both. The way may stay unknown.
  Steps find_way(Rendezvous& rendezvous, bool shares_gpu, bool can_use_nccl, AheadTerms own, AheadTerms other,
                 MessageWay& way);
  // Throws if an end is bound to go ahead. `other` is null if the peer's buffer is on the host.
  void withdraw(const Call& call, const AheadTerms* other) const;
  Steps finish(Rendezvous& rendezvous, MessageWay way) const;

  // Any thread may call these.
  [[nodiscard]] bool has_delivered();
  [[nodiscard]] size_t device_bytes();
  void trim();

 private:
  MessageLink& link_to(int peer, bool sends);
  [[nodiscard]] bool can_go_ahead(const Call& call) const;
  [[nodiscard]] MessageWay known_way(const Call& call, MessageLink& link);
  Steps try_common_nccl(Rendezvous& rendezvous, bool& is_usable) const;
  [[noreturn]] void reject(const Call& call, std::string_view reason) const;

  GpuResources& resources_;
  LaunchQueue& queue_;
  QueueBudget budget_{resources_.watch.has_few_queues()};
  std::atomic<bool> is_trusted_ = false;
  bool is_alone_in_process_ = resources_.roster.ranks_in_this_process() == 1;
  std::mutex mutex_;
  std::map<int, MessageLink> links_;  // By twice the peer, plus one for sending.
};

}  // namespace unisono::impl
