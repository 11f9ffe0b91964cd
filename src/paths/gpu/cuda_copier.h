#pragma once

#include "paths/staged/copier.h"

namespace unisono::impl {

// In the current context, which its functions make current again.
std::shared_ptr<Copier> make_cuda_copier(size_t slot_bytes, bool for_peers);

}  // namespace unisono::impl
