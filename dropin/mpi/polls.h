#pragma once

#include <atomic>

#include "mpi/requests.h"

namespace unisono::dropin {

// MPI's own blocking collectives take in what the other ranks had sent before them. The standard does not promise that,
// but programs make a barrier, and then expect a single test to succeed.
inline constinit std::atomic<bool> is_mpi_behind = false;

// `found` is where `poll` leaves zero if nothing was there.
template <class Poll>
int poll_up_to_date(const int* found, const Poll& poll) {
  constexpr int kTurns = 16;  // An MPI may take in one message at each.
  const int code = poll();
  if (code != MPI_SUCCESS || *found != 0 || !is_mpi_behind.load(std::memory_order_relaxed)) return code;
  is_mpi_behind.store(false, std::memory_order_relaxed);
  try {
    for (int turn = 0; turn < kTurns; ++turn) advance_mpi();
  } catch (const std::exception&) {
    return code;
  }
  return poll();
}

}  // namespace unisono::dropin
