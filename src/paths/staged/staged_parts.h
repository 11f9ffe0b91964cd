#pragma once

#include "paths/staged/pipeline.h"

namespace unisono::impl {

// Runs a reduction over parts that has buffers on the device: copies all parts to the host, lets `host_call` reduce
// them there, and copies the result back. The other ranks see only a call on host memory.
Steps stage_parts(const Call& call, int ranks, std::shared_ptr<Copier> copier,
                  std::function<Steps(const Call& on_host)> host_call, Counters& counters);

}  // namespace unisono::impl
