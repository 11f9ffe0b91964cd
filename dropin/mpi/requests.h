#pragma once

#include <functional>

#include "mpi/peers.h"

namespace unisono::dropin {

// What must happen once a call is complete, and what it keeps alive until then.
using Epilogue = std::vector<std::function<void()>>;

// Returns a request that completes once the call has, and the epilogue has run. Both run inside MPI's wait
// and test calls, so that no thread of ours ever calls MPI.
MPI_Request track(MPI_Comm comm, std::shared_ptr<Peers> peers, Request call, Epilogue epilogue);
// The same for a call of the MPI underneath.
MPI_Request track(MPI_Comm comm, MPI_Request underneath, Epilogue epilogue);

// Lets the MPI underneath work on its own pending traffic.
void advance_mpi();

}  // namespace unisono::dropin
