/* Unisono: collective operations on host and CUDA memory.
 *
 * Every rank of a communicator makes the same collective calls in the same order. Counts are in elements, and
 * buffers need only the alignment of their element type. A function that fails returns a status other than
 * UNISONO_OK and leaves a message in unisono_last_error(). */
#ifndef UNISONO_UNISONO_H
#define UNISONO_UNISONO_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define UNISONO_VERSION_MAJOR 0
#define UNISONO_VERSION_MINOR 1
#define UNISONO_VERSION_PATCH 0

#define UNISONO_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define UNISONO_ENUM_BASE : int /* Any int is a value, as in C. */
extern "C" {
#else
#define UNISONO_ENUM_BASE
#endif

/* Errors */

typedef enum unisono_status UNISONO_ENUM_BASE {
  UNISONO_OK = 0,
  UNISONO_INVALID_ARGUMENT = 1, /* The call did nothing, and the communicator is still usable. */
  UNISONO_INVALID_SETTING = 2,  /* An environment variable is malformed, or differs between ranks. */
  UNISONO_UNSUPPORTED = 3,      /* No available path can run the call. */
  UNISONO_OUT_OF_MEMORY = 4,
  UNISONO_SYSTEM_ERROR = 5,
  UNISONO_CUDA_ERROR = 6,
  UNISONO_MISMATCH = 7,  /* Ranks made different calls. */
  UNISONO_RANK_LOST = 8, /* A rank died, or left while another needed it. */
  UNISONO_TIMED_OUT = 9,
  UNISONO_ABORTED = 10,
  UNISONO_INTERNAL_ERROR = 11
} unisono_status;

/* The message of this thread's latest failed call; valid until its next one. */
UNISONO_API const char* unisono_last_error(void);

/* Types and operators */

typedef enum unisono_type UNISONO_ENUM_BASE {
  UNISONO_INT8 = 0,
  UNISONO_UINT8 = 1,
  UNISONO_INT16 = 2,
  UNISONO_UINT16 = 3,
  UNISONO_INT32 = 4,
  UNISONO_UINT32 = 5,
  UNISONO_INT64 = 6,
  UNISONO_UINT64 = 7,
  UNISONO_FLOAT16 = 8,
  UNISONO_BFLOAT16 = 9,
  UNISONO_FLOAT32 = 10,
  UNISONO_FLOAT64 = 11,
  UNISONO_FLOAT8_E4M3 = 12, /* Has no infinity: a result that is too large becomes NaN. */
  UNISONO_FLOAT8_E5M2 = 13,
  UNISONO_BOOL = 14,       /* One byte. */
  UNISONO_COMPLEX64 = 15,  /* Two float32: real, imaginary. */
  UNISONO_COMPLEX128 = 16, /* Two float64. */
  /* For minloc and maxloc: `struct { T value; int32_t index; }`. */
  UNISONO_FLOAT32_INDEXED = 17,
  UNISONO_FLOAT64_INDEXED = 18,
  UNISONO_INT32_INDEXED = 19,
  UNISONO_INT64_INDEXED = 20
} unisono_type;

typedef enum unisono_op UNISONO_ENUM_BASE {
  UNISONO_SUM = 0,
  UNISONO_PRODUCT = 1,
  UNISONO_MIN = 2,
  UNISONO_MAX = 3,
  UNISONO_AVERAGE = 4,
  UNISONO_LOGICAL_AND = 5,
  UNISONO_LOGICAL_OR = 6,
  UNISONO_LOGICAL_XOR = 7,
  UNISONO_BITWISE_AND = 8,
  UNISONO_BITWISE_OR = 9,
  UNISONO_BITWISE_XOR = 10,
  UNISONO_MINLOC = 11, /* Of equal values, the lowest index wins. */
  UNISONO_MAXLOC = 12
} unisono_op;

/* Bytes per element, or 0 if `type` is not a type. */
UNISONO_API size_t unisono_type_size(unisono_type type);

/* "float32", "sum" and so on, or NULL for a value that is not listed above. */
UNISONO_API const char* unisono_type_name(unisono_type type);
UNISONO_API const char* unisono_op_name(unisono_op op);

/* Communicators */

typedef struct unisono_comm unisono_comm;

/* Names one future communicator and holds its secret. Copy it to every rank by any private means. */
typedef struct unisono_id {
  unsigned char bytes[128];
} unisono_id;

typedef enum unisono_reach UNISONO_ENUM_BASE { UNISONO_THIS_HOST = 0 } unisono_reach;

UNISONO_API unisono_status unisono_id_create(unisono_reach reach, unisono_id* id);

/* In every options struct, set `size` to the struct's sizeof and leave zero whatever should keep its default. */
typedef struct unisono_comm_options {
  size_t size;
  const char* name; /* For messages. Default: "world". */
  double timeout;   /* Seconds without progress before a call fails; INFINITY for never. Default: UNISONO_TIMEOUT. */
  int rank;         /* With `id`: this rank, */
  int rank_count;   /* and how many there are. */
  const unisono_id* id; /* Default: the ranks are those that the launcher started. */
} unisono_comm_options;

/* Collective. `options` may be NULL. A program that no launcher started gets one rank. */
UNISONO_API unisono_status unisono_comm_create(const unisono_comm_options* options, unisono_comm** comm);

/* Frees the communicator, whatever it returns. GPU work that is already enqueued still completes. Accepts NULL. */
UNISONO_API unisono_status unisono_comm_destroy(unisono_comm* comm);

/* Both return -1 for NULL. */
UNISONO_API int unisono_comm_rank(const unisono_comm* comm);
UNISONO_API int unisono_comm_size(const unisono_comm* comm);

/* UNISONO_OK, or the failure that ended the communicator. A failure releases waiting streams, so ask this after
 * synchronizing a stream and before trusting its results. Any thread may call it. */
UNISONO_API unisono_status unisono_comm_check(const unisono_comm* comm);

/* Collectives */

typedef enum unisono_memory UNISONO_ENUM_BASE {
  UNISONO_MEMORY_DETECT = 0,
  UNISONO_MEMORY_HOST = 1, /* Promises that the CPU can use the buffers, which saves asking CUDA. */
  UNISONO_MEMORY_CUDA = 2  /* Requires that the GPU does the work, also for pinned host buffers. */
} unisono_memory;

/* The last argument of every call. NULL blocks until the result is there. */
typedef struct unisono_options {
  size_t size;
  /* A cudaStream_t: the call enqueues its work there and does not wait for the GPU. NULL is no stream; the default
   * stream is cudaStreamLegacy or cudaStreamPerThread. */
  void* stream;
  double timeout; /* Default: the communicator's. */
  unisono_memory memory;
} unisono_options;

/* out[i] = op over all ranks' in[i]. In place: in == out. */
UNISONO_API unisono_status unisono_all_reduce(unisono_comm* comm, const void* in, void* out, size_t count,
                                              unisono_type type, unisono_op op, const unisono_options* options);

/* `in` has a block per rank; rank r gets the reduction of everyone's block r.
 * In place: out == in + rank * count_per_rank. */
UNISONO_API unisono_status unisono_reduce_scatter(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                                  unisono_type type, unisono_op op, const unisono_options* options);

/* Block r of `out` is rank r's `in`. In place: in == out + rank * count_per_rank. */
UNISONO_API unisono_status unisono_all_gather(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                              unisono_type type, const unisono_options* options);

/* Block r of `out` is this rank's block of rank r's `in`. In place: in == out. */
UNISONO_API unisono_status unisono_all_to_all(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                              unisono_type type, const unisono_options* options);

UNISONO_API unisono_status unisono_broadcast(unisono_comm* comm, void* data, size_t count, unisono_type type, int root,
                                             const unisono_options* options);

/* With a stream, it is the ranks' streams that wait for each other. */
UNISONO_API unisono_status unisono_barrier(unisono_comm* comm, const unisono_options* options);

/* The library */

/* The loaded library's version, such as "0.1.0". */
UNISONO_API const char* unisono_version(void);

/* What `unisono info` prints, for people to read; valid until this thread asks again. It loads the CUDA driver. A bad
 * setting is an error, and the text is there all the same. */
UNISONO_API unisono_status unisono_info(const char** text);

#ifdef __cplusplus
}
#endif
#undef UNISONO_ENUM_BASE
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
