// What the drop-in knows of each MPI communicator.
#pragma once

#include <atomic>

#include "mpi/counterpart.h"
#include "mpi/report.h"

namespace unisono::dropin {

struct Peers {
  Peers() = default;
  explicit Peers(MPI_Comm comm);

  // Collective, and it blocks. Afterwards the verdict is final.
  void set_up(MPI_Comm comm);

  int rank = 0;
  int size = 0;
  int remote_size = 0;  // Zero unless it is an intercommunicator.
  Verdict verdict = Verdict::not_set_up;
  int persistent_calls = 0;
  std::shared_ptr<Counterpart> counterpart;
  std::shared_ptr<Counterpart> unused;  // Made for a persistent call that has yet to take it.
};

// Unless this says `served`, every call is handed down.
inline constinit std::atomic<Verdict> job_verdict = Verdict::no_world;
inline constinit Peers* world_peers = nullptr;

// Once, before any call is served. It sets up MPI_COMM_WORLD, so that a program whose collectives are all nonblocking
// gains too.
void begin_tracking_communicators();

Peers& peers_of_other(MPI_Comm comm);
inline Peers& peers_of(MPI_Comm comm) { return comm == MPI_COMM_WORLD ? *world_peers : peers_of_other(comm); }

// Any other invalid handle is as fatal here as in the MPI.
inline bool is_null(MPI_Comm comm) { return comm == MPI_COMM_NULL || comm == MPI_Comm{}; }

}  // namespace unisono::dropin
