/* Resharding: named tensors move from the ranks that have them to the ranks that want them, however each side has cut
 * them. unisono.h includes this header. */
#ifndef UNISONO_RESHARD_H
#define UNISONO_RESHARD_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <unisono/unisono.h> /* NOLINT(misc-header-include-cycle): either may be included first. */

#ifdef __cplusplus
extern "C" {
#endif

/* A box of a named tensor. Each array has `dimensions` entries, outermost first, and counts in elements. */
typedef struct unisono_shard {
  const char* name;
  void* data; /* The element at the corner. */
  unisono_type type;
  int dimensions;
  const size_t* shape;
  const size_t* whole_shape; /* NULL: the same as `shape`. */
  const size_t* corner;      /* Where the box begins in the whole tensor. NULL: at zero. */
  const ptrdiff_t* strides;  /* NULL: row-major, without gaps. */
} unisono_shard;

typedef struct unisono_reshard unisono_reshard;

/* Collective. Plans how to fill every rank's `want` from all ranks' `have`. Either list may be empty, and may name a
 * tensor several times. Ranks that have the same element must hold the same value there. What is had as float32 may be
 * wanted as bfloat16 or float16.
 *
 * A wanted element that nobody has, or shapes or types that disagree, give every rank UNISONO_INVALID_ARGUMENT with the
 * tensor's name. The plan keeps only the `data` pointers. Wanted memory must not overlap other shards, except where
 * they hold the same values.
 *
 * Each shard may be in host memory, or on the rank's GPU. Here and in a run, the options may give a timeout and a
 * stream. Capture, a request, a callback and a group are UNISONO_UNSUPPORTED. */
UNISONO_API unisono_status unisono_reshard_create(unisono_comm* comm, const unisono_shard* have, size_t have_count,
                                                  const unisono_shard* want, size_t want_count,
                                                  const unisono_options* options, unisono_reshard** plan);

/* Collective, with the same `changes_only` on all ranks. If that is nonzero, only the elements whose bits differ from
 * the last run's are sent, and the result is the same. The first such run sends everything, and from then on each rank
 * keeps a copy of what it sends.
 *
 * It begins after the work of the stream, or else of the legacy stream, and returns when the result is there. */
UNISONO_API unisono_status unisono_reshard_run(unisono_reshard* plan, int changes_only, const unisono_options* options);

/* What this rank sent to others in the last run, with what it passed on. Copies within a GPU do not count. 0 for NULL.
 */
UNISONO_API uint64_t unisono_reshard_sent_bytes(const unisono_reshard* plan);

/* Not collective, and may follow the communicator's destruction. Accepts NULL. */
UNISONO_API unisono_status unisono_reshard_destroy(unisono_reshard* plan);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
