/* Prints the nanoseconds of MPI calls that the drop-in hands down. Run it on two ranks, with and without the preload.
 */
#include <mpi.h>
#include <stdio.h>

/* The least of many short rounds, so that noise drops out. */
#define TIME(name, call)                                    \
  do {                                                      \
    double least = 1;                                       \
    for (int round = 0; round < 100; ++round) {             \
      const double start = MPI_Wtime();                     \
      for (int turn = 0; turn < 500; ++turn) call;          \
      const double seconds = (MPI_Wtime() - start) / 500;   \
      if (seconds < least) least = seconds;                 \
    }                                                       \
    if (rank == 0) printf("%s: %.0f\n", name, 1e9 * least); \
  } while (0)

int main(int argc, char** argv) {  // NOLINT(readability-function-cognitive-complexity)
  int rank = 0;
  int done = 0;
  long double in = 1;
  long double out = 0;
  MPI_Request none = MPI_REQUEST_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  TIME("Allreduce of no long double", MPI_Allreduce(&in, &out, 0, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
  TIME("Allreduce of one long double", MPI_Allreduce(&in, &out, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
  TIME("Allreduce on MPI_COMM_SELF", MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_SELF));
  TIME("Test of a null request", MPI_Test(&none, &done, MPI_STATUS_IGNORE));
  TIME("Send to no rank", MPI_Send(&in, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD));
  MPI_Finalize();
  return 0;
}
