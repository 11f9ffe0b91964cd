#include "paths/gpu/nccl_messages.h"
#include <set>

#include "cuda/memory/allocation.h"

namespace unisono::impl {

struct NcclMessages::PairComm {
  Stream own_stream = create_stream();  // For calls without one.
  NcclComm* comm = nullptr;
  uint64_t turns_given = 0;
  uint64_t turns_launched = 0;
  size_t unsettled = 0;
};

NcclMessages::Message::Message(NcclMessages& owner, Rendezvous& rendezvous)
    : owner_(owner), rendezvous_(rendezvous), call_(rendezvous.operation.call) {
  owner.messages_.push_back(this);
}

// A message stays behind while another of its group does, or an earlier one on its pair.
void NcclMessages::launch_what_can_go() {
  std::vector<Message*> batch;
  std::set<const Request*> held;
  for (size_t held_before = SIZE_MAX; held_before != held.size();) {
    held_before = held.size();
    batch = messages_;
    std::ranges::sort(batch, {}, &Message::turn_);
    std::map<const PairComm*, uint64_t> taken;
    std::erase_if(batch, [&](const Message* message) {
      const Request* const group = message->rendezvous_.operation.request;
      const PairComm* const pair = message->pair_;
      if (!message->ready_ || held.contains(group) || pair->unsettled != 0 ||
          message->turn_ != pair->turns_launched + taken[pair]) {
        held.insert(group);
        return true;
      }
      ++taken[pair];
      return false;
    });
  }
  if (batch.empty()) return;
  const auto is_captured = [](const Message* message) { return message->call_.placement == Placement::cuda_graph; };
  nccl_.submit(std::ranges::any_of(batch, is_captured), [&](const NcclApi& api) {
    int result = 0;
    for (Message* message : batch) {
      const Call& call = message->call_;
      const bool sends = message->rendezvous_.is_sender();
      const auto transfer = sends ? api.send : api.receive;
      result = first_failure(result, transfer(find_allocation(sends ? call.in : call.out).address, call.block_bytes(),
                                              NcclType::uint8, sends ? 1 : 0, message->pair_->comm, message->stream_));
      ++message->pair_->turns_launched;
      ++message->pair_->unsettled;
      message->launched_ = true;
      message->withdraw();
    }
    return result;
  });
}

Steps NcclMessages::Message::carry(std::shared_ptr<Workspace> workspace) {
  const bool sends = rendezvous_.is_sender();
  Nccl& nccl = owner_.nccl_;
  std::shared_ptr<PairComm>& pair = owner_.pairs_[{call_.peer, sends}];
  if (!pair) pair = make_in_context<PairComm>();
  pair_ = pair.get();

  struct {
    uint64_t turn;
    NcclId id;
  } notice{};
  if (sends) {
    notice.turn = pair_->turns_given++;
    if (notice.turn == 0) notice.id = nccl.create_id();
    co_await rendezvous_.send(&notice, sizeof notice);
  } else {
    co_await rendezvous_.receive(&notice, sizeof notice);
  }
  turn_ = notice.turn;
  if (turn_ == 0) pair_->comm = nccl.create(notice.id, sends ? 0 : 1, 2);
  while (pair_->comm == nullptr || !nccl.has_settled(pair_->comm)) co_yield Progress::stuck;

  stream_ = call_.stream != nullptr ? static_cast<CUstream>(call_.stream) : pair_->own_stream.get();
  if (call_.stream == nullptr) workspace->messages.join(stream_, CU_STREAM_LEGACY);
  ready_ = true;
  for (owner_.launch_what_can_go(); !launched_; owner_.launch_what_can_go()) co_yield Progress::stuck;
  co_await nccl.settle(pair_->comm);
  --pair_->unsettled;
  owner_.wiring_.message_counters.add(UNISONO_NCCL_BYTES, call_.block_bytes());
  if (call_.stream != nullptr) co_return;
  const Event end = create_event();
  record(end.get(), stream_);
  co_await completion_of(end.get());
  owner_.wiring_.membership.failure.throw_if_set();
}

}  // namespace unisono::impl
