#pragma once

#include "base/call.h"
#include "cuda/nccl/nccl.h"

namespace unisono::impl {

// For one rank per GPU, with the buffers as the GPU sees them.
int enqueue_nccl_collective(const NcclApi& api, const Call& call, CUdeviceptr in, CUdeviceptr out, NcclComm* comm,
                            CUstream stream);

}  // namespace unisono::impl
