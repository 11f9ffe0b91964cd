#pragma once

#include "cuda/memory/allocation.h"

namespace unisono::impl {

void require_cuda();
// That of the stream, or else of a buffer, or else of this thread.
CUcontext context_for(CUstream stream, const Allocation& in, const Allocation& out);
void validate_buffer(const char* name, const Allocation& allocation, size_t bytes, CUdevice device);

}  // namespace unisono::impl
