#pragma once

#include "gpu/model/device.h"

namespace unisono::gpu_model {

enum class Kind { plain, pool, managed, pinned, mapping };

void* allocate(size_t bytes, Kind kind);
void forget_memory_of(CUcontext context);
// The device memory that this process has allocated or imported.
size_t mapped_bytes();

}  // namespace unisono::gpu_model
