#pragma once

#include "base/call.h"
#include "paths/cuda/nccl.h"

namespace unisono::impl {

// Whether NCCL has such a call, and it gives the bits that the settings ask for.
bool nccl_can_do(const Call& call, const Settings& settings);

// For one rank per GPU, with the buffers as the GPU sees them.
int enqueue_nccl_collective(const NcclApi& api, const Call& call, CUdeviceptr in, CUdeviceptr out, NcclComm* comm,
                            CUstream stream);

}  // namespace unisono::impl
