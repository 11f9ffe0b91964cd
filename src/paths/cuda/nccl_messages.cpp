#include "paths/cuda/nccl_messages.h"
#include <set>

#include "paths/cuda/allocation.h"

namespace unisono::impl {

struct NcclMessages::Link {
  Stream own_stream = create_stream();  // For calls without one.
  NcclComm* comm = nullptr;
  uint64_t turns_given = 0;
  uint64_t turns_launched = 0;
  size_t unsettled = 0;
};

NcclMessages::Parcel::Parcel(NcclMessages& owner, Conversation& conversation)
    : owner_(owner), conversation_(conversation), call_(conversation.operation.call) {
  owner.parcels_.push_back(this);
}

// A parcel stays behind while another of its group does, or an earlier one on its link.
void NcclMessages::launch_what_can_go() {
  std::vector<Parcel*> batch;
  std::set<const Request*> held;
  for (size_t held_before = SIZE_MAX; held_before != held.size();) {
    held_before = held.size();
    batch = parcels_;
    std::ranges::sort(batch, {}, &Parcel::turn_);
    std::map<const Link*, uint64_t> taken;
    std::erase_if(batch, [&](const Parcel* parcel) {
      const Request* const group = parcel->conversation_.operation.request;
      const Link* const link = parcel->link_;
      if (!parcel->ready_ || held.contains(group) || link->unsettled != 0 ||
          parcel->turn_ != link->turns_launched + taken[link]) {
        held.insert(group);
        return true;
      }
      ++taken[link];
      return false;
    });
  }
  if (batch.empty()) return;
  const auto is_captured = [](const Parcel* parcel) { return parcel->call_.placement == Placement::cuda_graph; };
  nccl_.submit(std::ranges::any_of(batch, is_captured), [&](const NcclApi& api) {
    int result = 0;
    for (Parcel* parcel : batch) {
      const Call& call = parcel->call_;
      const bool sends = parcel->conversation_.is_sender();
      const auto transfer = sends ? api.send : api.receive;
      result = first_failure(result, transfer(find_allocation(sends ? call.in : call.out).address, call.block_bytes(),
                                              NcclType::uint8, sends ? 1 : 0, parcel->link_->comm, parcel->stream_));
      ++parcel->link_->turns_launched;
      ++parcel->link_->unsettled;
      parcel->launched_ = true;
      parcel->withdraw();
    }
    return result;
  });
}

Steps NcclMessages::Parcel::carry(std::shared_ptr<Workspace> workspace) {
  const bool sends = conversation_.is_sender();
  Nccl& nccl = owner_.nccl_;
  std::shared_ptr<Link>& link = owner_.links_[{call_.root, sends}];
  if (!link) link = make_in_context<Link>();
  link_ = link.get();

  struct {
    uint64_t turn;
    NcclId id;
  } notice{};
  if (sends) {
    notice.turn = link_->turns_given++;
    if (notice.turn == 0) notice.id = nccl.create_id();
    co_await conversation_.send(&notice, sizeof notice);
  } else {
    co_await conversation_.receive(&notice, sizeof notice);
  }
  turn_ = notice.turn;
  if (turn_ == 0) link_->comm = nccl.create(notice.id, sends ? 0 : 1, 2);
  while (link_->comm == nullptr || !nccl.has_settled(link_->comm)) co_yield Progress::stuck;

  stream_ = call_.stream != nullptr ? static_cast<CUstream>(call_.stream) : link_->own_stream.get();
  if (call_.stream == nullptr) workspace->messages.join(stream_, CU_STREAM_LEGACY);
  ready_ = true;
  for (owner_.launch_what_can_go(); !launched_; owner_.launch_what_can_go()) co_yield Progress::stuck;
  co_await nccl.settle(link_->comm);
  --link_->unsettled;
  owner_.wiring_.message_counters.add(UNISONO_NCCL_BYTES, call_.block_bytes());
  if (call_.stream != nullptr) co_return;
  const Event end = create_event();
  record(end.get(), stream_);
  co_await completion_of(end.get());
  owner_.wiring_.health.throw_if_failed();
}

}  // namespace unisono::impl
