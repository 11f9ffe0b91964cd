// The members' side of growing. Both are collective.
#pragma once

#include "comm/derive.h"

namespace unisono::impl {

int count_newcomers(Communicator& members);

// There is no communicator if nobody waits, or if a newcomer fails; `members` then goes on as it was.
Successor grow(Communicator& members, int most_ranks, const Offspring& offspring);

}  // namespace unisono::impl
