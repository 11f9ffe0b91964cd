// The Unisono communicator that stands beside an MPI one, and the way from its errors to MPI's.
#pragma once

#include <mpi.h>

#include <unisono/unisono.hpp>

namespace unisono::dropin {

// An error of the MPI underneath, whose handler has run already.
struct MpiError : std::exception {
  explicit MpiError(int error_code) : code(error_code) {}
  int code;
};

inline void require(int code) {
  if (code != MPI_SUCCESS) throw MpiError(code);
}

// Hands the exception to the communicator's error handler, and returns its code.
int raise(MPI_Comm comm, const std::exception_ptr& failure) noexcept;

struct Peers : std::enable_shared_from_this<Peers> {
  int rank = 0;
  int size = 0;
  int remote_size = 0;  // Zero unless it is an intercommunicator.
  Communicator unisono = Communicator::adopt(nullptr);
};

// Set-up is collective and blocks, so only a blocking call `may_set_up`.
Peers& peers_of(MPI_Comm comm, bool may_set_up);

}  // namespace unisono::dropin
