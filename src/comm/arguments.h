#pragma once

#include "base/call.h"

namespace unisono::impl {

// Throws UNISONO_INVALID_ARGUMENT if rank `rank` of `ranks` may not make `call`. It reads no buffer.
void validate_arguments(const Call& call, int rank, int ranks);

}  // namespace unisono::impl
