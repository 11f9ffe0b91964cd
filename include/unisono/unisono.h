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

/* Sets right[i] = left[i] op right[i] for `count` items; `left` stands for the lower ranks. It is applied in the
 * reduction order, so it need not commute. It may run on a thread of the library, and must not call Unisono. Ranks
 * that give different functions are not told. */
typedef void (*unisono_op_function)(const void* left, void* right, size_t count, unisono_type type, void* context);

/* `item_size` is the bytes that the function treats as one item, such as a struct's. 0 is one element of the call. */
UNISONO_API unisono_status unisono_op_create(unisono_op_function function, void* context, size_t item_size,
                                             unisono_op* op);

/* A sum for which this rank first multiplies its input by `*factor`, one element of `type` in host memory. */
UNISONO_API unisono_status unisono_op_create_scaled_sum(const void* factor, unisono_type type, unisono_op* op);

/* Calls that were made with it are not affected. */
UNISONO_API unisono_status unisono_op_destroy(unisono_op op);

/* Memory */

/* Zeroed host memory, aligned to a page and on huge pages where allowed, that the other ranks of this host can map.
 * Where all of them pass such buffers, all_reduce, reduce_scatter, all_gather, all_to_all and broadcast copy nothing in
 * between. Neither function is collective. A forked child shares the memory with its parent. */
UNISONO_API unisono_status unisono_alloc(size_t bytes, void** memory);
/* Accepts NULL. */
UNISONO_API unisono_status unisono_free(void* memory);

/* Communicators */

typedef struct unisono_comm unisono_comm;

/* Names one future communicator and holds its secret. Copy it to every rank by any private means. */
typedef struct unisono_id {
  unsigned char bytes[128];
} unisono_id;

typedef enum unisono_reach UNISONO_ENUM_BASE {
  UNISONO_THIS_HOST = 0,
  UNISONO_ANY_HOST = 1 /* The caller's process listens on the network, and must live, until the ranks have met. */
} unisono_reach;

UNISONO_API unisono_status unisono_id_create(unisono_reach reach, unisono_id* id);

/* The caller's own ways for ranks to meet. Each returns 0 on success, and is called only during creation. They carry
 * the communicator's secret. */

/* Block r of `all` becomes rank r's `mine`. */
typedef int (*unisono_all_gather_function)(const void* mine, void* all, size_t bytes_per_rank, void* context);
/* Each key is set once. Give every communicator a store, or a prefix, of its own. */
typedef int (*unisono_store_set_function)(const char* key, const void* value, size_t size, void* context);
/* `*size` comes as the room in `value`. Set it to the value's size, and copy the value if it fits. If the key is not
 * set yet, wait for it or set `*size` to 0. */
typedef int (*unisono_store_get_function)(const char* key, void* value, size_t* size, void* context);

/* Runs several times a millisecond, by default, on a thread that has been waiting for a while: in a call, in set-up, or
 * in split, duplicate, subset or shrink. It must not call Unisono. Returning nonzero ends the wait with
 * UNISONO_ABORTED, and aborts the communicator. */
typedef int (*unisono_idle_function)(void* context);

/* The caller's own way between hosts, such as an MPI's messages. The library then opens no network connection, and
 * calls these functions only inside a blocking collective or unisono_comm_destroy, on that thread. So where such a
 * communicator spans hosts, all else (requests, streams, groups, messages, new communicators) is UNISONO_UNSUPPORTED.
 *
 * A message has at most 1 GiB, and fits the room of its receive. Messages from one rank to another on one channel,
 * which is 0 or 1, meet receives in the order of posting. No function may wait for another rank. */
typedef struct unisono_transport {
  /* These three return 0 on success. A receive's `peer` may be -1, for any. */
  int (*post_send)(const void* data, size_t bytes, int peer, int channel, void** transfer, void* context);
  int (*post_receive)(void* room, size_t bytes, int peer, int channel, void** transfer, void* context);
  /* Advances all transfers. One that is done, or has failed, is not passed again. */
  int (*test)(void* transfer, int* done, void* context);
  /* Gives up one that is not done. Returns nonzero for a send whose bytes may yet be read. */
  int (*cancel)(void* transfer, void* context);
  void* context;
} unisono_transport;

/* In every options struct, set `size` to the struct's sizeof and leave zero whatever should keep its default. */
typedef struct unisono_comm_options {
  size_t size;
  const char* name; /* For messages. Default: "world", or a name made from the parent's. */
  double timeout;   /* Seconds without progress before a call fails; INFINITY for never. Default: UNISONO_TIMEOUT. */
  /* By default the ranks are those that the launcher started. Otherwise give these two, and one of the ways to meet. */
  int rank;
  int rank_count;
  const unisono_id* id;
  unisono_all_gather_function all_gather;
  unisono_store_set_function store_set;
  unisono_store_get_function store_get;
  void* context; /* For the functions above. */
  /* Nonzero, on all ranks: in one collective, some ranks may pass host memory and others GPU memory. */
  int mixed_placement;
  unisono_idle_function idle;
  void* idle_context;
  const unisono_transport* transport; /* On all ranks or none. It is copied, and ignored with encryption. */
  /* Nonzero, on all ranks: a receiver's count may exceed the sender's, and the rest of its block is left as it is. This
   * holds on host memory for gatherv, scatterv and all_to_allv, and on one host for broadcasts into at most 4 KiB. */
  int accepts_shorter;
  /* Nonzero, on all ranks: newcomers may wait to be admitted. See unisono_comm_join. */
  int joinable;
  /* Seconds for which a thread may sleep between two runs of `idle`. A longer time lets a waiting rank use less CPU. */
  double idle_interval;
  /* Nonzero, on all ranks: a call with a stream returns without waiting for the other ranks, as NCCL's do. */
  int enqueue_ahead;
  /* Nonzero: no stream gets past a call that has failed, until the program has learnt of that. If it has not within two
   * seconds, its CUDA context is ended. UNISONO_GPU_FAILURE overrides this. */
  int stops_streams;
} unisono_comm_options;

/* Collective. `options` may be NULL. A program that no launcher started gets one rank. */
UNISONO_API unisono_status unisono_comm_create(const unisono_comm_options* options, unisono_comm** comm);

/* All `rank_count` ranks of a new communicator, for the threads of this process. One thread can drive them in groups.
 */
UNISONO_API unisono_status unisono_comm_create_all(int rank_count, const unisono_comm_options* options,
                                                   unisono_comm** comms);

/* Where a communicator comes from another, the options may give its name and its timeout. It inherits the rest. */

#define UNISONO_NO_COLOR (-1)

/* Collective. Ranks of one color form a communicator, ordered by key and then by rank. UNISONO_NO_COLOR gets NULL. */
UNISONO_API unisono_status unisono_comm_split(unisono_comm* comm, int color, int key,
                                              const unisono_comm_options* options, unisono_comm** part);

/* Collective. */
UNISONO_API unisono_status unisono_comm_duplicate(unisono_comm* comm, const unisono_comm_options* options,
                                                  unisono_comm** copy);

/* ranks[i] becomes rank i. Only the listed ranks need call, all with the same list; any other gets NULL. Ranks that
 * list each other must make their subsets in one order, since different lists are a mismatch. */
UNISONO_API unisono_status unisono_comm_subset(unisono_comm* comm, const int* ranks, int rank_count,
                                               const unisono_comm_options* options, unisono_comm** subset);

/* Ends the communicator on all ranks: their calls, present and future, fail with UNISONO_ABORTED and `reason`, which
 * may be NULL. It waits for nobody, and any thread may call it. */
UNISONO_API unisono_status unisono_comm_abort(unisono_comm* comm, const char* reason);

/* Ends `comm`, which has usually failed already, and makes a communicator of the ranks that call this, in their old
 * order. They must be a majority of the ranks of `comm` that are not known to be dead, or half with the lowest. It
 * waits 5 seconds for a rank that does not respond, and `patience` seconds (0: the communicator's timeout) for one that
 * is alive. `finished_by_all`, which may be NULL, gets the least unisono_comm_finished_calls(comm) of the survivors.
 * `comm` must still be destroyed. */
UNISONO_API unisono_status unisono_comm_shrink(unisono_comm* comm, double patience, const unisono_comm_options* options,
                                               unisono_comm** survivors, uint64_t* finished_by_all);

#define UNISONO_ANY_RANK (-1)

/* Waits until the members of a running, joinable job admit this process with unisono_comm_grow. It finds them by the
 * options' id, which is the one that they were created with or one from unisono_comm_id, or else at UNISONO_ADDRESS.
 * `rank` is the number of the lost rank that it replaces: it takes that one's place in the order. With
 * UNISONO_ANY_RANK, or a number that is in use, it follows the members. `finished_by_all` may be NULL.
 *
 * With UNISONO_JOIN=1, unisono_comm_create does this for a joinable communicator, with the rank that it would have had.
 */
UNISONO_API unisono_status unisono_comm_join(const unisono_comm_options* options, int rank, unisono_comm** comm,
                                             uint64_t* finished_by_all);

/* An id for unisono_comm_join that leads to the present hosts of a joinable communicator. Any thread may call it. */
UNISONO_API unisono_status unisono_comm_id(const unisono_comm* comm, unisono_id* id);

/* Collective. How many newcomers wait; the same on all ranks. It costs one short all_reduce. */
UNISONO_API unisono_status unisono_comm_newcomers(unisono_comm* comm, int* count);

/* Collective. Admits the newcomers that wait, up to `most_ranks` in all (0: no limit). `*grown` gets NULL if none
 * waits, which costs one short all_reduce, or if one of them fails on the way; `comm` then goes on. Otherwise `*grown`
 * takes its place, and `comm` can neither shrink nor grow again, and must still be destroyed. `finished_by_all`, which
 * may be NULL, gets unisono_comm_finished_calls(comm) before this call, as does that of the newcomers. */
UNISONO_API unisono_status unisono_comm_grow(unisono_comm* comm, int most_ranks, const unisono_comm_options* options,
                                             unisono_comm** grown, uint64_t* finished_by_all);

/* How many collective calls have succeeded on this rank. A split, a duplication or a grow counts as one. */
UNISONO_API uint64_t unisono_comm_finished_calls(const unisono_comm* comm);

/* Frees the communicator, whatever it returns. GPU work that is already enqueued still completes, but a call that
 * is still in flight aborts the communicator: a thread that is in it, or waits for its request, gets UNISONO_ABORTED.
 * Accepts NULL. */
UNISONO_API unisono_status unisono_comm_destroy(unisono_comm* comm);

/* Both return -1 for NULL. */
UNISONO_API int unisono_comm_rank(const unisono_comm* comm);
UNISONO_API int unisono_comm_size(const unisono_comm* comm);

/* UNISONO_OK, or the failure that ended the communicator. A failure releases waiting streams, so ask this after
 * synchronizing a stream and before trusting its results. Any thread may call it. */
UNISONO_API unisono_status unisono_comm_check(const unisono_comm* comm);

typedef enum unisono_counter UNISONO_ENUM_BASE {
  UNISONO_CALLS = 0, /* Collectives and messages. */
  /* The bytes of this rank's larger buffer, added up over the calls that took each path. */
  UNISONO_SHARED_MEMORY_BYTES = 1,
  UNISONO_PLANNED_BYTES = 2, /* Also messages between host buffers. */
  UNISONO_MULTICAST_BYTES = 3,
  UNISONO_SHARED_GPU_BYTES = 4,
  UNISONO_NCCL_BYTES = 5,
  UNISONO_STAGED_BYTES = 6,
  /* The bytes that staging has copied. */
  UNISONO_HOST_TO_DEVICE_BYTES = 7,
  UNISONO_DEVICE_TO_HOST_BYTES = 8
} unisono_counter;

/* This rank's count since creation, or 0 for a value that is not listed above. Any thread may call it. */
UNISONO_API uint64_t unisono_comm_counter(const unisono_comm* comm, unisono_counter counter);

/* Options of a call */

typedef struct unisono_request unisono_request;

/* Runs once per completion, on a thread of the library or inside a call to it. If `status` is a failure,
 * unisono_last_error() has the message. It must not wait for Unisono, nor destroy a communicator. */
typedef void (*unisono_callback)(unisono_status status, void* context);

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
  /* Default: the communicator's. For a nonblocking message, that default counts from the first wait or test, unless it
   * has only a callback. */
  double timeout;
  unisono_memory memory;
  int persistent; /* Nonzero: only prepares the call, for unisono_request_start. Needs `request`. */
  /* With either of these the call does not block, and advances while the caller computes. Its buffers must stay until
   * it is complete; arrays of counts and offsets need not. With a stream, it is complete once it is enqueued. If
   * the library cannot start its thread, the call fails with UNISONO_SYSTEM_ERROR and does nothing. */
  unisono_request** request;
  unisono_callback callback;
  void* context; /* For `callback`. */
} unisono_options;

/* Collectives */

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

/* The root's data is only read. */
UNISONO_API unisono_status unisono_broadcast(unisono_comm* comm, void* data, size_t count, unisono_type type, int root,
                                             const unisono_options* options);

/* With a stream, it is the ranks' streams that wait for each other. */
UNISONO_API unisono_status unisono_barrier(unisono_comm* comm, const unisono_options* options);

/* In the rooted calls, a buffer that only the root uses may be NULL on the other ranks. In place is as for all_reduce,
 * all_gather and reduce_scatter, in this order. */
UNISONO_API unisono_status unisono_reduce(unisono_comm* comm, const void* in, void* out, size_t count,
                                          unisono_type type, unisono_op op, int root, const unisono_options* options);
UNISONO_API unisono_status unisono_gather(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                          unisono_type type, int root, const unisono_options* options);
UNISONO_API unisono_status unisono_scatter(unisono_comm* comm, const void* in, void* out, size_t count_per_rank,
                                           unisono_type type, int root, const unisono_options* options);

/* Rank r gets the reduction over ranks 0 to r. */
UNISONO_API unisono_status unisono_scan(unisono_comm* comm, const void* in, void* out, size_t count, unisono_type type,
                                        unisono_op op, const unisono_options* options);
/* Over ranks 0 to r - 1. Rank 0's output is left as it is. */
UNISONO_API unisono_status unisono_exscan(unisono_comm* comm, const void* in, void* out, size_t count,
                                          unisono_type type, unisono_op op, const unisono_options* options);

/* The halves of a barrier: the root returns once all have called; all return once the root has called. */
UNISONO_API unisono_status unisono_fan_in(unisono_comm* comm, int root, const unisono_options* options);
UNISONO_API unisono_status unisono_fan_out(unisono_comm* comm, int root, const unisono_options* options);

/* Blocks of varying length. Block r has counts[r] elements and begins at element offsets[r]; with NULL offsets the
 * blocks follow each other. The arrays are in host memory. In place, the single block is this rank's block of the other
 * buffer. */

/* Only the root uses `out`, `counts` and `offsets`. */
UNISONO_API unisono_status unisono_gatherv(unisono_comm* comm, const void* in, size_t in_count, void* out,
                                           const size_t* counts, const size_t* offsets, unisono_type type, int root,
                                           const unisono_options* options);
/* Only the root uses `in`, `counts` and `offsets`. */
UNISONO_API unisono_status unisono_scatterv(unisono_comm* comm, const void* in, const size_t* counts,
                                            const size_t* offsets, void* out, size_t out_count, unisono_type type,
                                            int root, const unisono_options* options);
UNISONO_API unisono_status unisono_all_gatherv(unisono_comm* comm, const void* in, void* out, const size_t* counts,
                                               const size_t* offsets, unisono_type type,
                                               const unisono_options* options);
UNISONO_API unisono_status unisono_reduce_scatterv(unisono_comm* comm, const void* in, const size_t* counts,
                                                   const size_t* offsets, void* out, unisono_type type, unisono_op op,
                                                   const unisono_options* options);
/* In place: the same buffer, counts and offsets on both sides. Blocks that lie apart may share a base pointer. */
UNISONO_API unisono_status unisono_all_to_allv(unisono_comm* comm, const void* in, const size_t* in_counts,
                                               const size_t* in_offsets, void* out, const size_t* out_counts,
                                               const size_t* out_offsets, unisono_type type,
                                               const unisono_options* options);

/* right[i] = left[i] op right[i], as two ranks would compute it. The thread that starts it does the work. */
UNISONO_API unisono_status unisono_reduce_local(const void* left, void* right, size_t count, unisono_type type,
                                                unisono_op op, const unisono_options* options);

/* Reductions over parts
 *
 * Each rank holds a run of parts, of any length, perhaps none, and the runs follow each other in rank order. The result
 * is the reduction order's tree over all parts. So its bits depend neither on the number of ranks nor on where their
 * runs meet. An average divides by the number of parts. A scaled sum is refused. */

/* Takes a run of parts one at a time, in host memory, and keeps at most 2 log2(n) + 1 partial results of n parts. */
typedef struct unisono_accumulator unisono_accumulator;

/* Each part has `count` elements. `first` is how many parts the lower ranks hold. */
UNISONO_API unisono_status unisono_accumulator_create(size_t count, unisono_type type, unisono_op op, size_t first,
                                                      unisono_accumulator** accumulator);
/* The part is not needed afterwards. */
UNISONO_API unisono_status unisono_accumulator_add(unisono_accumulator* accumulator, const void* part);
/* Forgets the parts and keeps the memory, for a run that begins at `first`. */
UNISONO_API unisono_status unisono_accumulator_reset(unisono_accumulator* accumulator, size_t first);
/* Accepts NULL. */
UNISONO_API unisono_status unisono_accumulator_destroy(unisono_accumulator* accumulator);

/* A rank's parts, given in one of three ways. What it points to must stay as it is until the call is complete. */
typedef struct unisono_parts {
  size_t size;
  unisono_type type;
  size_t held;                            /* How many parts `data` or `pointers` has. */
  const void* data;                       /* One part after the other. */
  const void* const* pointers;            /* One for each part. The array is in host memory. */
  const unisono_accumulator* accumulator; /* It knows the type and the number itself. */
  /* Of all ranks together, below 2^24. If they hold more or fewer, that is a mismatch. Default: any number. */
  size_t total;
} unisono_parts;

/* Each part has `count` elements. `out_type` is the parts' type, or another real float type of at most 32 bits if
 * they are real floats; the result is rounded to it once. In place: `out` is one of the parts, and has their type. */
UNISONO_API unisono_status unisono_all_reduce_parts(unisono_comm* comm, const unisono_parts* parts, void* out,
                                                    size_t count, unisono_type out_type, unisono_op op,
                                                    const unisono_options* options);

/* Each part has a block per rank; rank r gets the reduction of block r. In place: `out` is that block of a part. */
UNISONO_API unisono_status unisono_reduce_scatter_parts(unisono_comm* comm, const unisono_parts* parts, void* out,
                                                        size_t count_per_rank, unisono_type out_type, unisono_op op,
                                                        const unisono_options* options);

/* Messages
 *
 * A receive takes the earliest message from `peer` with its tag, which is 0 or more. Count and type must be the
 * sender's. A send may wait for its receive, but not one of up to 16 KiB while less than 64 KiB to that peer is
 * unreceived; an empty message counts as one byte. A rank may be its own peer. Messages are not ordered with
 * collectives, and any number of threads may send and receive at once. */

UNISONO_API unisono_status unisono_send(unisono_comm* comm, const void* data, size_t count, unisono_type type, int peer,
                                        int tag, const unisono_options* options);
UNISONO_API unisono_status unisono_receive(unisono_comm* comm, void* data, size_t count, unisono_type type, int peer,
                                           int tag, const unisono_options* options);

/* As the peer of a receive on host memory: whichever rank sends with its tag, this one included. Senders take turns,
 * and a message goes to the earliest receive that can take it. Waiting for one fails with UNISONO_RANK_LOST once all
 * other ranks have left. */
#define UNISONO_ANY_SOURCE INT32_MIN

/* A receive that reports on its message. `*source` gets the sender's rank. With `received`, the message may be shorter
 * than `count`: `*received` gets its count, and the rest of the buffer, which must be host memory, stays as it is.
 * Either may be NULL. Like the buffer, both must stay until the call is complete, and are valid from then on. */
UNISONO_API unisono_status unisono_receive_from(unisono_comm* comm, void* data, size_t count, unisono_type type,
                                                int peer, int tag, int* source, size_t* received,
                                                const unisono_options* options);

/* Requests
 *
 * In a forked child, all of these refuse a request that the parent has in flight with UNISONO_INVALID_ARGUMENT, and do
 * no harm. */

/* Begins a persistent request that is not in flight. */
UNISONO_API unisono_status unisono_request_start(unisono_request* request);

/* Once the request is complete, both return its status, as often as they are asked. */
UNISONO_API unisono_status unisono_request_test(unisono_request* request, int* complete);
UNISONO_API unisono_status unisono_request_wait(unisono_request* request);

/* Takes back the request's receives on host memory that no message has reached yet. If there are any, it completes
 * with UNISONO_ABORTED once its other calls are done, but the communicator goes on and no message is lost. */
UNISONO_API unisono_status unisono_request_cancel(unisono_request* request);

/* Frees the handle. A call in flight goes on. Accepts NULL. */
UNISONO_API unisono_status unisono_request_destroy(unisono_request* request);

/* Groups
 *
 * Between begin and end, this thread's collectives and messages are only checked and noted. The end runs them all at
 * once, on any number of communicators, so their order cannot cause a deadlock. Its options make the whole group
 * nonblocking or persistent. Groups nest; the outermost end counts. */

UNISONO_API unisono_status unisono_group_begin(void);
UNISONO_API unisono_status unisono_group_end(const unisono_options* options);
/* Ends the innermost group and forgets its calls. */
UNISONO_API unisono_status unisono_group_cancel(void);
/* How many groups this thread has open. */
UNISONO_API int unisono_group_depth(void);

/* The library */

/* The loaded library's version, such as "0.1.0". */
UNISONO_API const char* unisono_version(void);

/* What `unisono info` prints, for people to read; valid until this thread asks again. It loads the CUDA driver. A bad
 * setting is an error, and the text is there all the same. */
UNISONO_API unisono_status unisono_info(const char** text);

/* A call in a job that need not exist. The ranks fill the hosts evenly and in order. */
typedef struct unisono_scenario {
  size_t size;
  const char* collective; /* Such as "all_reduce". */
  size_t bytes;           /* Of a rank's larger buffer. Reductions are float32 sums. */
  int rank_count;
  int host_count;         /* Default: 1. */
  int gpus_per_host;      /* Default: none, and the buffers are in host memory. */
  double latency;         /* Seconds one way between hosts. Default: 25 microseconds. */
  double bits_per_second; /* Of each host's link. Default: 10 Gbit/s. */
} unisono_scenario;

/* What `unisono plan` prints: the call's path, algorithm and predicted time under the present settings. The text is for
 * people to read, and valid until this thread asks again. */
UNISONO_API unisono_status unisono_plan(const unisono_scenario* scenario, const char** text);

#ifdef __cplusplus
}
#endif
#undef UNISONO_ENUM_BASE
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#include <unisono/reshard.h> /* NOLINT(misc-header-include-cycle): either may be included first. */
#include <unisono/windows.h> /* NOLINT(misc-header-include-cycle) */

#endif
