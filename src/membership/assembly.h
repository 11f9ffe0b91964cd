// Set-up: from an exchange among the ranks to a roster, and to memory that the ranks of each host share.
#pragma once

#include "base/settings.h"
#include "bootstrap/exchange.h"
#include "membership/roster.h"
#include "runtime/context.h"

namespace unisono::impl {

struct Assembly {
  std::shared_ptr<Context> context;  // First, since all else may refer to it.
  std::shared_ptr<LivenessTable> liveness;
  std::shared_ptr<const Region> memory;  // Zeroed, and mapped by all local ranks.
  Network* network = nullptr;            // None on one host.
  NetworkTransport transport = NetworkTransport::tcp;
  Roster roster;
  std::optional<unisono_transport> supplied_transport;  // In place of the network.
};

// The size of a host's memory, from its rank count.
using MemorySize = size_t (*)(int local_ranks);

// Collective. Throws unless all ranks give the same `settings`.
void require_agreement(Exchange& exchange, const std::string& settings);

// Both are collective. The second is for the listed ranks of `parent`, which know each other already.
Assembly assemble(std::shared_ptr<Context> context, Exchange& exchange, const Settings& settings,
                  MemorySize memory_size);
Assembly assemble_from(const Assembly& parent, std::span<const int> ranks, Exchange& exchange, MemorySize memory_size);

}  // namespace unisono::impl
