#pragma once

#include "base/log.h"

namespace unisono::impl {

inline constexpr const char* kPmiAdvice =
    "Use srun --mpi=pmix, or call MPI_Init first and give the communicator MPI_Allgather as its all_gather.";

// Slurm answers only a process's first PMI "init", so an MPI_Init after ours would wait for ever. This puts a socket
// of its own in the place of `descriptor`. A thread answers "init" there, and passes all else on until it is closed.
void relay_pmi(int descriptor, Log log);

}  // namespace unisono::impl
