#include "paths/gpu/nccl_messages.h"

#include <set>

namespace unisono::impl {

struct NcclMessages::Link : NcclLink {
  bool has_tried = false;
  uint64_t turns_given = 0;
  uint64_t turns_launched = 0;
  size_t unsettled = 0;
};

NcclMessages::Message::Message(NcclMessages& owner, Rendezvous& rendezvous)
    : owner_(owner), rendezvous_(rendezvous), call_(rendezvous.operation.call) {
  owner.messages_.push_back(this);
}

// A message stays behind while another of its group does, or an earlier one on its link.
std::vector<NcclMessages::Message*> NcclMessages::find_what_can_go() const {
  std::vector<Message*> batch;
  std::set<const Request*> held;
  for (size_t held_before = SIZE_MAX; held_before != held.size();) {
    held_before = held.size();
    batch = messages_;
    std::ranges::sort(batch, {}, &Message::turn_);
    std::map<const Link*, uint64_t> taken;
    std::erase_if(batch, [&](const Message* message) {
      const Request* const group = message->rendezvous_.operation.request;
      const Link* const link = message->link_;
      if (!message->workspace_ || held.contains(group) || link->unsettled != 0 ||
          message->turn_ != link->turns_launched + taken[link]) {
        held.insert(group);
        return true;
      }
      ++taken[link];
      return false;
    });
  }
  return batch;
}

// With one hardware queue, nothing that waits for a transfer may come before the last of them.
void NcclMessages::launch_what_can_go() {
  const std::vector<Message*> batch = find_what_can_go();
  if (batch.empty()) return;
  std::vector<NcclTransfer> transfers;
  bool is_captured = false;
  for (Message* message : batch) {
    const Call& call = message->call_;
    const bool sends = message->rendezvous_.is_sender();
    Link& link = *message->link_;
    const ContextScope scope(call.residence.context);
    record(link.event.get(), message->callers_stream());
    wait_on(link.stream.get(), link.event.get());
    StreamFlags flags(message->workspace_->flag_pages());
    message->wait_.emplace(resources_, message->workspace_, call).begin(flags).enqueue(link.stream.get());
    transfers.push_back({link.comm, link.stream.get(), find_allocation(sends ? call.in : call.out).address,
                         call.block_bytes(), sends ? 1 : 0, sends});
    is_captured |= call.placement == Placement::cuda_graph;
    ++link.turns_launched;
    ++link.unsettled;
    message->withdraw();
  }
  submit_transfers(resources_.nccl, is_captured, transfers);
}

Steps NcclMessages::Message::carry(std::shared_ptr<Workspace> workspace, bool& carried) {
  GpuResources& resources = owner_.resources_;
  std::shared_ptr<Link>& link = owner_.links_[{call_.peer, rendezvous_.is_sender()}];
  if (!link) link = make_in_context<Link>();
  link_ = link.get();
  if (rendezvous_.is_sender()) {
    turn_ = link_->turns_given++;
    co_await rendezvous_.send(&turn_, sizeof turn_);
  } else {
    co_await rendezvous_.receive(&turn_, sizeof turn_);
  }
  if (turn_ == 0) {
    co_await link_->connect(resources, rendezvous_);
    link_->has_tried = true;
  }
  while (!link_->has_tried) co_yield Progress::stuck;
  carried = link_->comm != nullptr;
  if (!carried) co_return;

  workspace_ = workspace;
  for (owner_.launch_what_can_go(); !wait_; owner_.launch_what_can_go()) co_yield Progress::stuck;
  co_await resources.nccl.settle(link_->comm);
  --link_->unsettled;
  StreamFlags flags(workspace->flag_pages());
  wait_->end(flags, link_->stream.get());
  resources.message_counters.add(UNISONO_NCCL_BYTES, call_.block_bytes());
  const std::shared_ptr<Event> end = workspace->spares.borrow_event();
  record(end->get(), link_->stream.get());
  if (call_.stream != nullptr) co_return wait_on(callers_stream(), end->get());
  co_await completion_of(end->get());
  resources.membership.failure.throw_if_set();
}

}  // namespace unisono::impl
