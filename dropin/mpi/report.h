// What the drop-in tells the user: warnings, errors, and at the end which calls went where.
#pragma once

#include <cstdint>
#include <string>

#include "mpi/underneath.h"
#include "settings.h"

namespace unisono::dropin {

// Who runs a collective. All but the first are reasons to hand it down, and all but the last hold on every rank or on
// none.
enum class Verdict : uint8_t {
  served,
  no_world,
  not_everywhere,
  one_rank,
  intercommunicator,
  other_job,
  set_up_failed,
  not_set_up,
  request_between_hosts,
  many_persistent,
  type_or_operator,
  no_such_collective,
  bad_argument,
};

#define AS_ENUMERATOR(name, ...) name,
enum class Function : uint8_t { COLLECTIVES(AS_ENUMERATOR) none };  // NOLINT(readability-identifier-naming)

void warn(const std::string& text);

// Hands the exception to the communicator's error handler, and returns its code.
int raise(MPI_Comm comm, const std::exception_ptr& failure) noexcept;

// Both are collective over `comm`, which has the whole job, or else is MPI_COMM_SELF.
void begin_report(MPI_Comm comm);
void end_report(MPI_Comm comm);

inline constinit bool is_reporting = false;
void add_to_report(Function function, Verdict verdict);
inline void count_call(Function function, Verdict verdict) {
  if (is_reporting) [[unlikely]]
    add_to_report(function, verdict);
}

}  // namespace unisono::dropin
