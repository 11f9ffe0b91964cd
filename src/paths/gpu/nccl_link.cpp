#include "paths/gpu/nccl_link.h"

namespace unisono::impl {

Steps NcclLink::connect(GpuResources& resources, Rendezvous& rendezvous) {
  const bool sends = rendezvous.is_sender();
  NcclId id{};
  if (sends) {
    id = resources.nccl.create_id();
    co_await rendezvous.send(&id, sizeof id);
  } else {
    co_await rendezvous.receive(&id, sizeof id);
  }
  resources.watch.note_nccl();
  Nccl::Attempt attempt;
  co_await resources.nccl.create(id, sends ? 0 : 1, 2, attempt, stream.get());
  const bool is_connected = attempt.comm != nullptr;
  bool other_is_connected = false;
  co_await rendezvous.trade(is_connected, other_is_connected);
  if (is_connected && other_is_connected) comm = attempt.comm;
  if (is_connected) co_return;
  resources.log.warn("GPU messages with rank {} on {} are staged through host memory: {}",
                     rendezvous.operation.call.peer, resources.roster.quoted_name, attempt.refusal);
}

void submit_transfers(Nccl& nccl, bool captured, std::span<const NcclTransfer> transfers) {
  nccl.submit(captured, [&](const NcclApi& api) {
    int result = 0;
    for (const NcclTransfer& one : transfers) {
      const auto function = one.sends ? api.send : api.receive;
      result = first_failure(result, function(one.address, one.bytes, NcclType::uint8, one.peer, one.comm, one.stream));
    }
    return result;
  });
}

}  // namespace unisono::impl
