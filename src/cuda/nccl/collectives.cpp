#include "cuda/nccl/collectives.h"

namespace unisono::impl {

int enqueue_nccl_collective(const NcclApi& api, const Call& call, CUdeviceptr in, CUdeviceptr out, NcclComm* comm,
                            CUstream stream) {
  if (call.collective == Collective::broadcast) {
    return api.broadcast(in | out, in | out, call.block_bytes(), NcclType::uint8, call.root, comm, stream);
  }
  if (call.collective == Collective::all_gather)
    return api.all_gather(in, out, call.block_bytes(), NcclType::uint8, comm, stream);
  const auto [type, op, parts, exact] =
      nccl_reduction(call.type, call.op).value();  // NOLINT(bugprone-unchecked-optional-access)
  if (call.collective == Collective::reduce)
    return api.reduce(in, out, call.count * parts, type, op, call.root, comm, stream);
  const auto function = call.collective == Collective::all_reduce ? api.all_reduce : api.reduce_scatter;
  return function(in, out, call.count * parts, type, op, comm, stream);
}

}  // namespace unisono::impl
