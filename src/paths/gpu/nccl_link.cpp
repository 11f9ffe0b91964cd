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
    for (const auto& [comm, stream, address, bytes, peer, sends] : transfers)
      result =
          first_failure(result, (sends ? api.send : api.receive)(address, bytes, NcclType::uint8, peer, comm, stream));
    return result;
  });
}

}  // namespace unisono::impl
