#pragma once

#include "paths/gpu/resources.h"

namespace unisono::impl {

// An NCCL communicator for the messages from one rank to another, which only those two are there to make.
struct NcclLink : SideStream {
  // Both ends call it. `comm` stays null if either cannot.
  Steps connect(GpuResources& resources, Rendezvous& rendezvous);

  NcclComm* comm = nullptr;
};

struct NcclTransfer {
  NcclComm* comm;
  CUstream stream;
  CUdeviceptr address;
  size_t bytes;
  int peer;  // In `comm`.
  bool sends;
};

// As one group.
void submit_transfers(Nccl& nccl, bool captured, std::span<const NcclTransfer> transfers);

}  // namespace unisono::impl
