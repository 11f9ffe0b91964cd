// What the program's own MPI library is doing. It talks to the launcher by the same means, and must not be disturbed.
#pragma once

namespace unisono::impl {

// MPI_Init has been called.
bool mpi_has_started();
// It has opened the launcher's socket with version 2 of PMI's protocol.
bool mpi_speaks_pmi2();
bool has_open_mpi_5();

}  // namespace unisono::impl
