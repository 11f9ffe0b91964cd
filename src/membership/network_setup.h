#pragma once

#include "membership/assembly.h"

namespace unisono::impl {

// Collective, for a new job on several hosts: chooses the network and the transport, and gives each member on another
// host its peer. Nothing is connected yet.
void join_network(Assembly& assembly, std::vector<Member>& members, Exchange& exchange, const Settings& settings);

}  // namespace unisono::impl
