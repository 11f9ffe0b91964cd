#include "paths/gpu/message_dispatch.h"

namespace unisono::impl {

// The two ranks meet, and each tries to map memory of the other's.
Steps MessageDispatch::try_sharing(Rendezvous& rendezvous, Workspace& workspace) {
  PeerMemory& peers = resources_.peers;
  const int peer = rendezvous.operation.call.peer;
  const PeerMemory::Label own_label = peers.label();
  PeerMemory::Label label{};
  co_await rendezvous.trade(own_label, label);
  peers.introduce(peer, label);
  while (!peers.exchange() || !peers.has_met(peer)) co_yield Progress::stuck;

  const BufferHandle own_probe = share_probe(resources_, workspace, peer);
  BufferHandle probe{};
  co_await rendezvous.trade(own_probe, probe);
  std::string refusal = probe.kind == BufferHandle::Kind::address && probe.offset == 0 ? "CUDA exports no memory" : "";
  co_await peers.probe(probe, peer, refusal);
  const bool works = refusal.empty();
  bool works_there = false;
  co_await rendezvous.trade(works, works_there);
  if (can_share_.emplace(peer, works && works_there).second && !works) {
    resources_.log.warn("GPU messages with rank {} on {} are staged through host memory: {}", peer,
                        resources_.roster.quoted_name, refusal);
  }
}

Steps MessageDispatch::choose(Rendezvous& rendezvous, std::optional<NcclMessages::Message>& waiting, bool& carried) {
  const Roster& roster = resources_.roster;
  const Call& call = rendezvous.operation.call;
  const std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
  Situation own{GpuCard(workspace->device_uuid), call.placement, call.residence.reachable,
                call.enqueueing == nullptr || !call.enqueueing->levels};
  if (!waiting) co_await AheadMessages::find_terms(call, own.ahead);
  if (rendezvous.peer_note == 0) co_return ahead_.withdraw(call, nullptr);
  own.has_tried_peer = can_share_.contains(call.peer);
  Situation other = own;
  co_await rendezvous.trade(own, other);
  if (own.placement != other.placement) {
    fail(UNISONO_MISMATCH, "only one of ranks {} and {} captures their message with tag {} on {} in a CUDA graph",
         roster.rank, call.peer, call.tag, roster.quoted_name);
  }

  const bool is_reached = own.reachable && other.reachable;
  const bool is_one_gpu = can_share(roster, resources_.settings, roster.rank, own.card, call.peer, other.card);
  bool shares_gpu = is_reached && is_one_gpu && resources_.has_flags();
  if (shares_gpu && !(own.has_tried_peer && other.has_tried_peer)) co_await try_sharing(rendezvous, *workspace);
  shares_gpu = shares_gpu && can_share_.at(call.peer);
  bool can_use_nccl = is_reached && !is_one_gpu && resources_.settings.allows(TransportKind::nccl) &&
                      !collide_in_nccl(roster, roster.rank, own.card, call.peer, other.card);
  if (can_use_nccl) {
    const bool is_ready = resources_.nccl.obstacle(workspace->device).empty();
    co_await rendezvous.trade(is_ready, can_use_nccl);
    can_use_nccl &= is_ready;
  }

  MessageWay way = MessageWay::unknown;
  if (own.ahead.is_able && other.ahead.is_able)
    co_await ahead_.find_way(rendezvous, shares_gpu, can_use_nccl, own.ahead, other.ahead, way);
  carried = way != MessageWay::unknown || call.count == 0 || shares_gpu;
  if (way != MessageWay::unknown) {
    co_await ahead_.finish(rendezvous, way);
    co_return;
  }
  ahead_.withdraw(call, &other.ahead);
  if (call.count == 0 || (!shares_gpu && !can_use_nccl)) co_return;
  if (!own.is_alone && !other.is_alone && call.stream != nullptr) co_await call.enqueueing->wait_for_turn();
  if (shares_gpu) {
    waiting.reset();
    co_await local_.carry(rendezvous, workspace);
  } else if (!(own.ahead.is_able && other.ahead.is_able)) {
    if (!waiting) waiting.emplace(nccl_, rendezvous);
    co_await waiting->carry(workspace, carried);
  }
}

// Thousands may wait for their match, and so do that without the driver.
Steps MessageDispatch::carry(Rendezvous& rendezvous, bool& carried) {
  const Call& call = rendezvous.operation.call;
  MessageLaunch* const launch = AheadMessages::launch_of(call);
  std::optional<NcclMessages::Message> waiting;
  if (launch == nullptr) waiting.emplace(nccl_, rendezvous);
  for (; !rendezvous.is_matched(); co_yield Progress::stuck) {
    if (launch != nullptr && rendezvous.is_sender()) launch->advance_if_postponed();
  }
  carried = launch != nullptr && AheadMessages::both_are_planned(rendezvous);
  Steps rest = in_context(call.residence.context, carried ? ahead_.finish(rendezvous, MessageWay::unknown)
                                                          : choose(rendezvous, waiting, carried));
  co_await std::move(rest);
}

}  // namespace unisono::impl
