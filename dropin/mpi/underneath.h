// The two sides of each function that the drop-in stands in for. Its PMPI_ name leads back here, so the MPI's own is
// called through `underneath`.
#pragma once

#include <mpi.h>
#include <sched.h>

#include <exception>

#include "mpi/functions.h"

namespace unisono::dropin {

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define AS_MEMBER(name, parameters, arguments) int(*name) parameters;
#define AS_DECLARATION(name, parameters, arguments) int name parameters;

// Null where the MPI lacks it. That is known only at run time, since one build serves many versions.
struct Underneath {
  ALL_FUNCTIONS(AS_MEMBER)
  int (*Type_get_envelope_c)(MPI_Datatype, MPI_Count*, MPI_Count*, MPI_Count*, MPI_Count*, int*);
  int (*Query_cuda_support)();
};
inline constinit Underneath underneath{};

namespace entry {
ALL_FUNCTIONS(AS_DECLARATION)
}
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

// An error with one of MPI's codes. If the MPI underneath has returned it, its handler has run already.
struct MpiError : std::exception {
  explicit MpiError(int error_code, bool handled = false) : code(error_code), is_handled(handled) {}
  int code;
  bool is_handled;
};

inline void require(int code) {
  if (code != MPI_SUCCESS) throw MpiError(code, true);
}

// Makes a nonblocking call of the MPI underneath, and waits. MPI's own waits spin, and so would lose a time slice in
// each step of a set-up where ranks outnumber cores.
template <class Nonblocking, class... Arguments>
void call_and_yield(Nonblocking* nonblocking, Arguments... arguments) {
  MPI_Request request = MPI_REQUEST_NULL;
  require(nonblocking(arguments..., &request));
  for (int done = 0; require(underneath.Test(&request, &done, MPI_STATUS_IGNORE)), done == 0;) sched_yield();
}

bool machine_has_gpu();
// Whether this process may come to pass GPU buffers to an MPI that cannot take them.
bool messages_need_staging();

}  // namespace unisono::dropin
