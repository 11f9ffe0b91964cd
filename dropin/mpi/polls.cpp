#include "mpi/polls.h"

namespace unisono::dropin {

int entry::Iprobe(int peer, int tag, MPI_Comm comm, int* found, MPI_Status* status) {
  return poll_up_to_date(found, [&] { return underneath.Iprobe(peer, tag, comm, found, status); });
}

int entry::Improbe(int peer, int tag, MPI_Comm comm, int* found, MPI_Message* message, MPI_Status* status) {
  return poll_up_to_date(found, [&] { return underneath.Improbe(peer, tag, comm, found, message, status); });
}

int entry::Win_test(MPI_Win window, int* done) {
  return poll_up_to_date(done, [&] { return underneath.Win_test(window, done); });
}

}  // namespace unisono::dropin
