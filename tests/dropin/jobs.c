/* Small MPI jobs for tests/python/test_mpi_jobs.py. The first argument names one. A wrong result ends it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? 0 : (fprintf(stderr, "wrong: %s\n", #condition), exit(1), 0))

static int rank;
static int size;
static int searches_for_cuda;

void* dlopen(const char* name, int flags) {
  void* (*const next)(const char*, int) = dlsym(RTLD_NEXT, "dlopen");
  searches_for_cuda += name != NULL && strstr(name, "libcuda") != NULL;
  return next(name, flags);
}

static void count_ranks(MPI_Comm comm) {
  int sum = 1;
  int ranks = 0;
  MPI_Comm_size(comm, &ranks);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  REQUIRE(sum == ranks);
}

static void hand_down(void) {
  long double sum = 0;
  int data[3] = {rank, rank, rank};
  MPI_Datatype ends;
  MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
  MPI_Type_commit(&ends);
  const int before = searches_for_cuda;
  for (int round = 0; round < 50; ++round) {
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(data, 1, ends, 0, MPI_COMM_WORLD);
    count_ranks(MPI_COMM_SELF);
  }
  REQUIRE(searches_for_cuda - before < 10);
  MPI_Type_free(&ends);
}

static void merge(char* program) {
  char* arguments[] = {"-u", "LD_PRELOAD", program, "merge", NULL};
  MPI_Comm inter;
  MPI_Comm merged;
  MPI_Comm_get_parent(&inter);
  const int is_child = inter != MPI_COMM_NULL;
  if (!is_child) MPI_Comm_spawn("env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
  MPI_Intercomm_merge(inter, is_child, &merged);
  count_ranks(merged);
  MPI_Comm_free(&merged);
  MPI_Comm_disconnect(&inter);
}

static void many_communicators(void) {
  for (int made = 0; made < 100; ++made) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    count_ranks(comm);
  }
}

static int count_at_finalize(MPI_Comm self, int key, void* value, void* comm) {
  count_ranks(*(MPI_Comm*)comm);
  return MPI_SUCCESS;
}

/* The root is in MPI_Finalize long before the other takes its data, on a communicator that is never freed. */
static void late_receiver(void) {
  static int data[100000];
  static MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  count_ranks(comm);
  data[99999] = rank + 7;
  if (rank != 0) sleep(1);
  MPI_Bcast(data, 100000, MPI_INT, 0, comm);
  REQUIRE(data[99999] == 7);
}

static void collective_in_finalize(void) {
  static MPI_Comm comm;
  int key = 0;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_at_finalize, &key, &comm);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

static void print_errors(int code) {
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  if (code != MPI_SUCCESS) printf("error: %s\n", text);
}

static void differ(void) {
  int data[8] = {0};
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  print_errors(MPI_Allreduce(MPI_IN_PLACE, data, rank + 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
}

static void dawdle(void) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (rank == 0) sleep(2);
  print_errors(MPI_Barrier(MPI_COMM_WORLD));
}

/* The last rank goes to MPI_Finalize instead. */
static void skip(void) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (rank != size - 1) print_errors(MPI_Barrier(MPI_COMM_WORLD));
}

/* Prints a digest of sums whose bits depend on their order. */
static void bits(void) {
  static float data[300000];
  unsigned digest = 0;
  for (int count = 3; count <= 300000; count *= 10) {
    for (int i = 0; i < count; ++i) data[i] = 1.0F / (float)(3 + i + 7 * rank);
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Scan(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(data, count, MPI_FLOAT, size - 1, MPI_COMM_WORLD);
    for (size_t i = 0; i < count * sizeof(float); ++i) digest = digest * 31 + ((unsigned char*)data)[i];
  }
  printf("digest %x\n", digest);
}

/* Columns of a grid of 2 by 4, in the memory of fake_cuda.c, which the MPI cannot touch. */
static void halo(const char* library) {
  void* const cuda = dlopen(library, RTLD_NOW);
  int* const grid = ((void* (*)(void))dlsym(cuda, "device_memory"))();
  int (*const copy)(void*, const void*, size_t) = dlsym(cuda, "cuMemcpy");
  const int other = 1 - rank;
  MPI_Datatype column;
  MPI_Request requests[4];
  MPI_Status statuses[4];
  MPI_Type_vector(2, 1, 4, MPI_INT, &column);
  MPI_Type_commit(&column);
  for (int way = 0; way < 5; ++way) {
    int cells[8];
    for (int i = 0; i < 8; ++i) cells[i] = 100 * way + 10 * rank + i;
    copy(grid, cells, sizeof cells);
    if (way == 0) {
      MPI_Sendrecv(grid + 2, 1, column, other, 0, grid, 1, column, other, 0, MPI_COMM_WORLD, statuses);
      if (rank == 0) MPI_Ssend(grid + 1, 1, column, other, 1, MPI_COMM_WORLD);
      MPI_Recv(grid + 3, 1, column, other, 1, MPI_COMM_WORLD, statuses + 1);
      if (rank == 1) MPI_Send(grid + 1, 1, column, other, 1, MPI_COMM_WORLD);
    } else if (way <= 2) {
      (way == 1 ? MPI_Irecv : MPI_Recv_init)(grid, 1, column, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests);
      (way == 1 ? MPI_Irecv : MPI_Recv_init)(grid + 3, 1, column, other, 1, MPI_COMM_WORLD, requests + 1);
      (way == 1 ? MPI_Isend : MPI_Send_init)(grid + 2, 1, column, other, 0, MPI_COMM_WORLD, requests + 2);
      (way == 1 ? MPI_Isend : MPI_Send_init)(grid + 1, 1, column, other, 1, MPI_COMM_WORLD, requests + 3);
    }
    if (way >= 2) MPI_Startall(4, requests);
    if (way >= 1) MPI_Waitall(4, requests, statuses);
    copy(cells, grid, sizeof cells);
    REQUIRE(statuses[0].MPI_SOURCE == other && statuses[1].MPI_TAG == 1);
    REQUIRE(cells[4] == 100 * way + 10 * other + 6 && cells[3] == 100 * way + 10 * other + 1);
    REQUIRE(cells[5] == 100 * way + 10 * rank + 5);
  }
  for (int i = 0; i < 4; ++i) MPI_Request_free(requests + i);
  int cancelled = 0;
  MPI_Irecv(grid, 1, MPI_INT, other, 9, MPI_COMM_WORLD, requests);
  MPI_Cancel(requests);
  MPI_Wait(requests, statuses);
  MPI_Test_cancelled(statuses, &cancelled);
  REQUIRE(cancelled);
  MPI_Type_free(&column);
}

/* The data is on the device by its address, by its type, or by a displacement from an address that is not. */
static void places(const char* library) {
  void* const cuda = dlopen(library, RTLD_NOW);
  int* const cell = ((void* (*)(void))dlsym(cuda, "device_memory"))();
  int (*const copy)(void*, const void*, size_t) = dlsym(cuda, "cuMemcpy");
  const int other = 1 - rank;
  const int one = 1;
  const MPI_Aint address = (MPI_Aint)cell;
  MPI_Datatype absolute;
  MPI_Type_create_hindexed(1, &one, &address, MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  for (int way = 0; way < 4; ++way) {
    const int given = 10 * way + rank;
    int got = -1;
    if (way == 0)
      MPI_Sendrecv(&given, 1, MPI_INT, other, 0, cell, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (way == 1)
      MPI_Sendrecv(&given, 1, MPI_INT, other, 0, MPI_BOTTOM, 1, absolute, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (way == 2) MPI_Allreduce(&given, cell, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    if (way == 3) MPI_Gatherv(&given, 1, MPI_INT, cell - 1, &one, &one, MPI_INT, 0, MPI_COMM_SELF);
    copy(&got, cell, sizeof got);
    REQUIRE(got == 10 * way + (way < 2 ? other : rank));
  }
  MPI_Type_free(&absolute);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(argv[1], "hand_down") == 0) {
    hand_down();
  } else if (strcmp(argv[1], "merge") == 0) {
    merge(argv[0]);
  } else if (strcmp(argv[1], "many_communicators") == 0) {
    many_communicators();
  } else if (strcmp(argv[1], "late_receiver") == 0) {
    late_receiver();
  } else if (strcmp(argv[1], "collective_in_finalize") == 0) {
    collective_in_finalize();
  } else if (strcmp(argv[1], "differ") == 0) {
    differ();
  } else if (strcmp(argv[1], "dawdle") == 0) {
    dawdle();
  } else if (strcmp(argv[1], "skip") == 0) {
    skip();
  } else if (strcmp(argv[1], "bits") == 0) {
    bits();
  } else if (strcmp(argv[1], "halo") == 0) {
    halo(argv[2]);
    places(argv[2]);
  } else {
    count_ranks(MPI_COMM_WORLD);
  }
  MPI_Finalize();
  puts("finished");
  return 0;
}
