#pragma once

#include "base/call.h"

namespace unisono::impl {

// Throws UNISONO_INVALID_ARGUMENT if rank `rank` of `ranks` may not make `call`. Otherwise clears the arguments that
// this rank does not use, and fills in the signature. It reads no buffer.
void admit(Call& call, int rank, int ranks);

// The same for an accumulator's type, operator and length, and for a part at `call.in` that it is given.
void admit_accumulator(const Call& call);
void admit_part(const Call& call);

}  // namespace unisono::impl
