#pragma once

#include "bootstrap/client.h"

namespace unisono::impl {

// Where UNISONO_ADDRESS, or MASTER_ADDR and MASTER_PORT, lead; nothing if neither is set. While a name is not found,
// the place has no addresses. It starts no server.
std::optional<BootstrapPlace> place_by_hand(const Environment& environment, const Settings& settings);

}  // namespace unisono::impl
