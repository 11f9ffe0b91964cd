#pragma once

#include "base/call.h"

namespace unisono::impl {

// Throws UNISONO_INVALID_ARGUMENT if rank `rank` of `ranks` may not make `call`. Otherwise clears the arguments that
// this rank does not use, and fills in the signature. It reads no buffer.
void admit(Call& call, int rank, int ranks);

}  // namespace unisono::impl
