/* Prints the nanoseconds of MPI calls that the drop-in hands down, without and with it. Run it on two preloaded ranks.
 * The two take turns in one process, since the time between cores changes from run to run. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming): for dladdr. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRounds = 301, kCalls = 200 };

/* The drop-in leaves MPI_Wtime alone, so that leads to the MPI's own library. */
static void* own_function(const char* name) {
  Dl_info library;
  dladdr(dlsym(RTLD_DEFAULT, "PMPI_Wtime"), &library);
  return dlsym(dlopen(library.dli_fname, RTLD_LAZY), name);
}

static int compare(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static double median(double* values) {
  qsort(values, kRounds, sizeof *values, compare);
  return values[kRounds / 2];
}

#define TIME(title, name, ...)                                                                                 \
  do {                                                                                                         \
    __typeof__(&MPI_##name) const ways[] = {(__typeof__(&MPI_##name))own_function("PMPI_" #name), MPI_##name}; \
    double without[kRounds];                                                                                   \
    double added[kRounds];                                                                                     \
    for (int round = 0; round < 2 * kRounds; ++round) {                                                        \
      const double start = MPI_Wtime();                                                                        \
      for (int call = 0; call < kCalls; ++call) ways[round % 2](__VA_ARGS__);                                  \
      const double each = 1e9 * (MPI_Wtime() - start) / kCalls;                                                \
      if (round % 2 == 0) without[round / 2] = each;                                                           \
      added[round / 2] = each - without[round / 2];                                                            \
    }                                                                                                          \
    if (rank == 0) printf("%s: %.0f %.0f\n", title, median(without), median(added));                           \
  } while (0)

int main(int argc, char** argv) {  // NOLINT(readability-function-cognitive-complexity)
  int rank = 0;
  int done = 0;
  long double in = 1;
  long double out = 0;
  MPI_Request none = MPI_REQUEST_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  TIME("Allreduce of no long double", Allreduce, &in, &out, 0, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  TIME("Allreduce of one long double", Allreduce, &in, &out, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  TIME("Allreduce on MPI_COMM_SELF", Allreduce, &in, &out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_SELF);
  TIME("Sendrecv with itself", Sendrecv, &in, 1, MPI_DOUBLE, rank, 0, &out, 1, MPI_DOUBLE, rank, 0, MPI_COMM_WORLD,
       MPI_STATUS_IGNORE);
  TIME("Test of a null request", Test, &none, &done, MPI_STATUS_IGNORE);
  TIME("Send to no rank", Send, &in, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
