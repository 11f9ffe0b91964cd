/* Windows: memory that other ranks write and read without its owner's threads taking part. unisono.h includes this
 * header.
 *
 * Counts and offsets are in elements. Any number of threads may use a window at once. Windows and buffers may be in
 * host or GPU memory. The options may give a timeout and a stream. A call with a stream takes effect in that stream's
 * order: it is enqueued if the peer shares this rank's GPU, and otherwise it may block. Capture, a request, a callback
 * and a group are UNISONO_UNSUPPORTED. A failure of a window ends its communicator, and the other way round. */
#ifndef UNISONO_WINDOWS_H
#define UNISONO_WINDOWS_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <unisono/unisono.h> /* NOLINT(misc-header-include-cycle): either may be included first. */

#ifdef __cplusplus
extern "C" {
#endif

typedef struct unisono_window unisono_window;

/* Collective. The ranks' counts may differ, and be 0, but their type is the same. The memory must stay until the window
 * is destroyed. Within a host, that from unisono_alloc is the quickest. A timeout here is the default of all its calls.
 */
UNISONO_API unisono_status unisono_window_create(unisono_comm* comm, void* memory, size_t count, unisono_type type,
                                                 const unisono_options* options, unisono_window** window);

/* Returns once `data` may be used again, which can be before it has arrived. A rank's puts, gets and signals to one
 * peer take effect in their order. An access outside the peer's window is UNISONO_INVALID_ARGUMENT, and does nothing.
 */
UNISONO_API unisono_status unisono_window_put(unisono_window* window, const void* data, size_t count, unisono_type type,
                                              int peer, size_t offset, const unisono_options* options);

/* Returns once `out` is filled. So a get, even of no elements, proves that the earlier puts to `peer` have arrived. */
UNISONO_API unisono_status unisono_window_get(unisono_window* window, void* out, size_t count, unisono_type type,
                                              int peer, size_t offset, const unisono_options* options);

/* Signals are counted, and each wait takes one of those from `peer`. It then sees what that rank put before it. */
UNISONO_API unisono_status unisono_window_signal(unisono_window* window, int peer, const unisono_options* options);
UNISONO_API unisono_status unisono_window_wait(unisono_window* window, int peer, const unisono_options* options);

/* The length of the peer's window, and its address here: NULL unless the peer is in this process, on this host with
 * memory from unisono_alloc, or on this rank's GPU with memory that CUDA can share. The address is valid until either
 * rank destroys its window. Either result may be NULL. */
UNISONO_API unisono_status unisono_window_peer(unisono_window* window, int peer, void** memory, size_t* count);
/* Whether the peer's window is UNISONO_MEMORY_HOST or UNISONO_MEMORY_CUDA. */
UNISONO_API unisono_status unisono_window_memory(unisono_window* window, int peer, unisono_memory* where);

/* Frees the window, whatever it returns. Afterwards no put or get touches the memory, and this rank's puts and signals
 * have arrived. It waits for what is on streams already, but for no other rank's call: one that still needs this window
 * gets UNISONO_RANK_LOST. It may follow the communicator's destruction, but no other thread may be in a call of the
 * window. Accepts NULL. */
UNISONO_API unisono_status unisono_window_destroy(unisono_window* window);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
