#pragma once

#include "comm/derive.h"

namespace unisono::impl {

// Ends `old`, and makes a communicator of the ranks that do the same.
Successor shrink(Communicator& old, Seconds patience, const Offspring& offspring);

}  // namespace unisono::impl
